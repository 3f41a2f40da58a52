"""From a new process to a model's first result, and the memory that this takes. It runs on a CPU under Linux."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Bench, Row

_FIRST_RESULT = """
import sys, numpy as np, ckw_py.onnx
ckw_py.onnx.run_model(sys.argv[1], dict(np.load(sys.argv[2])))
print(next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""
# The runtime's own memory is what a model with no weights takes.
_EMPTY = '<ir_version: 8, opset_import: ["": 17]> empty (float[1] x) => (float[1] y) { y = Relu(x) }'


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu or not all(map(find_spec, ("onnx", "huggingface_hub", "safetensors"))):
        return
    import onnx.parser

    from benchmarks import networks

    with tempfile.TemporaryDirectory() as scratch:
        resnet, inputs = Path(scratch, "resnet.onnx"), Path(scratch, "inputs.npz")
        resnet.write_bytes(networks.resnet(networks.resnet_weights(18)).SerializeToString())
        onnx.save(onnx.parser.parse_model(_EMPTY), empty := Path(scratch, "empty.onnx"))
        np.savez(inputs, x=np.ones(1, np.float32))
        own = min(_start(scratch, empty, inputs)[1] for _ in range(2))
        for work, model, arrays in (
            ("all-MiniLM-L6-v2, 8x128 tokens", Path(networks.minilm_path()), networks.sentences(8, 128)),
            ("ResNet-18, batch 1", resnet, {"pictures": np.ones((1, 3, 224, 224), np.float32)}),
        ):
            np.savez(inputs, **arrays)
            cache = tempfile.mkdtemp(dir=scratch)
            yield Row(f"first result of {work}, cold", {OURS: _start(cache, model, inputs)[0]}, goal="60 s")
            seconds, peak = sorted(_start(cache, model, inputs) for _ in range(3))[1]
            yield Row(f"first result of {work}, warm", {OURS: seconds}, goal="3 s")
            weights = f"{model.stat().st_size / 1e6:.0f} MB of weights"
            yield Row(f"{work}, with {weights}, peaks {(peak - own) / 1e6:.0f} MB above the runtime's own", {})


def _start(cache: str, *arguments: Path) -> tuple[float, int]:
    """Seconds to the result, and the peak of resident bytes."""
    start, command = time.perf_counter(), [sys.executable, "-c", _FIRST_RESULT, *arguments]
    # An installed package has its bytecode, which here is part of the cache.
    caches = {"CKW_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | caches) as child:
        peak = int(child.stdout.readline())
        return time.perf_counter() - start, peak
