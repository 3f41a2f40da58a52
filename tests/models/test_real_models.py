"""Published weights against onnxruntime. The first run downloads 200 MB."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from benchmarks import networks
from tests.models.building import assert_agree, network, reference

pytestmark = [pytest.mark.download, pytest.mark.slow]


def test_minilm_at_two_shapes_and_in_the_sample(device, capsys):
    path = networks.minilm_path()
    prepared = ckw.onnx.prepare(path, device)
    for inputs in (networks.sentences(8, 128), networks.sentences(3, 13)):
        assert_agree(prepared.run(inputs), reference(path, inputs), tolerance=1e-4)
        assert sum(each.launches for each in prepared.profile(inputs)) <= 100

    sample = runpy.run_path(str(Path(__file__).parents[2] / "samples" / "rank_sentences.py"))
    sample["main"]("What does the cat eat?", "Stocks fell on Monday.", "Kittens like fish.", "A dog barks.")
    ranked = [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert ranked == ["Kittens", "A", "Stocks"]


def test_minilm_in_int8(device):
    from huggingface_hub import hf_hub_download

    path, inputs = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), networks.sentences(8, 128)
    prepared = ckw.onnx.prepare(path, device)
    (found,), (wanted,), (exact,) = (
        prepared.run(inputs),
        *(reference(x, inputs) for x in (path, networks.minilm_path())),
    )
    # A last bit can move an activation by a level, so the measure is the quantisation's own error.
    assert np.linalg.norm(found - wanted) < 0.8 * np.linalg.norm(exact - wanted)
    assert sum(each.launches for each in prepared.profile(inputs)) <= 120


def test_resnet_18_at_two_shapes(device):
    model, random = networks.resnet(networks.resnet_weights(18)), np.random.default_rng(0)
    prepared = ckw.onnx.prepare(model, device)
    for shape in ((1, 3, 224, 224), (2, 3, 97, 131)):
        inputs = {"pictures": random.standard_normal(shape, np.float32)}
        assert_agree(prepared.run(inputs), reference(model, inputs), tolerance=1e-4)
    assert "elementwise" not in [step.kernel.name for step in network(model, inputs).plan.steps]


def test_piper_speaks_as_in_onnxruntime_and_with_new_noise_each_time(device):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    prepared = ckw.onnx.prepare(path, device)
    phonemes = np.int64([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {"input": phonemes, "input_lengths": np.int64([phonemes.size]), "scales": np.float32([0, 1, 0])}
    assert_agree(prepared.run(inputs), reference(path, inputs), tolerance=1e-4)
    first, second = (prepared.run(inputs | {"scales": np.float32([0.667, 1, 0])})[0] for _ in range(2))
    assert abs(first - second).max() > 0.01
