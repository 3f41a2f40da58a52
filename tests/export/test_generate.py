"""samples/generate, on a tiny random decoder, against the tokens that onnxruntime picks."""

import json
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from ckw_py import cli
from tests.models.building import Graph, reference

from .harness import build, driver_environment, run

SAMPLE = Path(__file__).parents[2] / "samples" / "generate"
f32, i64 = np.float32, np.int64
# As tokenizer.json spells them, and as they print.
WORDS = {x: x for x in "abcdefghijk"} | {"Ġ": " ", "Ċ": "\n", "ab": "ab", "Ġab": " ab", "Ã©": "é"}
pytestmark = pytest.mark.c_tools


def decoder(attends):
    """One head of attention with no causal mask, whose keys are its values. A sum in its place builds far faster."""
    g = Graph(seed=3)
    ids, positions = (g.input(i64(0), name, [1, "tokens"]) for name in ("input_ids", "position_ids"))
    x = g.Add(g.Gather(g.normal(len(WORDS), 16), ids), g.Gather(g.normal(len(WORDS), 16), positions))
    g.Concat(g.input(f32(0), "past.0", [1, "past", 16]), x, axis=1, outputs=["present.0"])
    mask = g.Cast(g.input(i64(0), "attention_mask", [1, "total"]), to=1)
    if not attends:
        total = g.ReduceSum(g.Mul("present.0", g.Unsqueeze(mask, i64([2]))), i64([1]))
        return g.model(g.Mul(x, total), "present.0")
    scores = g.Mul(g.MatMul(x, g.Transpose("present.0", perm=[0, 2, 1])), g.Mul(mask, -0.1))
    return g.model(g.MatMul(g.MatMul(g.Softmax(scores), "present.0"), g.normal(16, len(WORDS))), "present.0")


def continuation(model, pieces, count):
    past, picked = np.zeros((1, 0, 16), f32), []
    for step in range(len(pieces) + count - 1):
        ids, start = i64([pieces[step] if step < len(pieces) else picked[-1:]]), past.shape[1]
        positions = np.arange(start + ids.size)[None]
        inputs = {"input_ids": ids, "position_ids": positions[:, start:], "attention_mask": 0 * positions + 1}
        logits, past = reference(model, inputs | {"past.0": past})
        picked.append(logits[0, -1].argmax())
    assert len(set(picked)) > 2
    return "".join(list(WORDS.values())[n] for n in picked[-count:]) + "\n"


def prepare(device, folder, model, tokens, *options, carry=("--carry=present*=past*",)):
    """The command that generates, and its environment."""
    onnx.save(model, folder / "decoder.onnx")
    dims = f"--dim=tokens={tokens}", "--dim=past=0..10", "--dim=total=past+tokens"
    target = "cpu" if device.target.kind == "cpu" else "portable"
    settings = *dims, *carry, "--target", target, "-o", str(folder)
    assert cli.main(["export", str(folder / "decoder.onnx"), *settings]) == 0
    vocabulary = {"vocab": {word: n for n, word in enumerate(WORDS)}}
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(json.dumps({"model": vocabulary, "added_tokens": [], "decoder": {"type": "ByteLevel"}}))
    runpy.run_path(str(SAMPLE / "vocabulary.py"))["write_vocabulary"](tokenizer, folder / "vocabulary.txt")
    program = build(folder / "generate", f"-I{folder}", SAMPLE / "generate.c", folder / "decoder.c", *options)
    return (program, folder / "decoder.weights", folder / "vocabulary.txt"), driver_environment(device, folder)


def test_the_sample_picks_the_tokens_that_onnxruntime_does(device, tmp_path):
    command, environment = prepare(device, tmp_path, model := decoder(attends=False), "1..2")
    assert run(*command, "ab abc", 8, env=environment) == continuation(model, [[13, 14], [2]], 8)
    done = subprocess.run([*command, "ab", "20"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "generate: the dim past is 11, but the network was exported for 0 to 10\n",
    )


@pytest.mark.slow
def test_the_sample_refuses_a_decoder_whose_cache_is_not_carried(device, tmp_path):
    command, environment = prepare(device, tmp_path, decoder(attends=False), "1..2", carry=())
    done = subprocess.run([*command, "ab", "3"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "export it with --carry" in done.stderr


@pytest.mark.slow
def test_the_sample_takes_a_prompt_in_pieces_and_is_clean_under_sanitizers(device, tmp_path):
    command, environment = prepare(
        device, tmp_path, model := decoder(attends=True), "1..3", "-g", "-fsanitize=address,undefined"
    )
    # Drivers leak, so only what our own code allocates counts. NVIDIA's needs the shadow gap.
    environment |= {"ASAN_OPTIONS": "protect_shadow_gap=0", "LSAN_OPTIONS": "exitcode=0"}
    for _ in ("from source", "from binaries"):
        arguments = [*command, "ab abcba", "6", tmp_path / "binaries"]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, continuation(model, [[13, 14, 2], [1, 0]], 6)), done.stderr
        assert not re.search(r"runtime error|#1 .*(decoder|generate)\.c", done.stderr), done.stderr
