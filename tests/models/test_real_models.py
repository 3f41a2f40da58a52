"""Published weights against onnxruntime. The first run downloads 140 MB."""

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


def test_resnet_18_at_two_shapes(device):
    model, random = networks.resnet(networks.resnet_weights(18)), np.random.default_rng(0)
    prepared = ckw.onnx.prepare(model, device)
    for shape in ((1, 3, 224, 224), (2, 3, 97, 131)):
        inputs = {"pictures": random.standard_normal(shape, np.float32)}
        assert_agree(prepared.run(inputs), reference(model, inputs), tolerance=1e-4)
    assert "elementwise" not in [step.kernel.name for step in network(model, inputs).plan.steps]
