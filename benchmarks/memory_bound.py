"""The memory-bound operators and their peers, for the suites that time them. As a program, it warms torch.compile."""

import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

import ckw_py as ckw
from benchmarks import onnx_peer
from benchmarks.harness import Bench, Row, against
from benchmarks.timing import Contender
from ckw_py import ops

HAS_TORCH = find_spec("torch") is not None
if HAS_TORCH:
    import torch
    from torch.nn import functional


class Work(NamedTuple):
    """Each function takes a matrix, a weight and a bias."""

    ours: Callable[..., Any]
    pytorch: Callable[..., Any]
    numpy: Callable[..., Any] | None = None
    # ONNX's operator, and how many of the three it takes.
    onnx: tuple[str, int] | None = None


class Case(NamedTuple):
    work: str
    dtype: ckw.DType
    shape: tuple[int, int]
    goal: str


def _softmax(x: Any, *_: Any) -> Any:
    powers = x - x.max(-1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(-1, keepdims=True)
    return powers


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def _rms_norm(x: Any, weight: Any, _: Any) -> Any:
    return x / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[-1] + 1e-5) * weight


def _bias_gelu(x: Any, _: Any, bias: Any) -> Any:
    """NumPy has no erf, so it gets the cheaper form with tanh, except as the reference."""
    x = x + bias
    if x.dtype == np.float64:
        return np.stack([row * np.fromiter(map(math.erfc, -row / math.sqrt(2)), float) / 2 for row in x])
    y = x * x
    y *= 0.044715 * math.sqrt(2 / math.pi)
    y += math.sqrt(2 / math.pi)
    y *= x
    np.tanh(y, out=y)
    y += 1
    y *= x
    y *= 0.5
    return y


WORKS = {
    "bias + GELU": Work(
        lambda x, _, b, **options: ops.elementwise(lambda x, b: ops.gelu(x + b), x, b, **options),
        lambda x, _, b: functional.gelu(x + b),
        _bias_gelu,
    ),
    "softmax": Work(
        lambda x, *_, **options: ops.softmax(x, **options), lambda x, *_: x.softmax(-1), _softmax, ("Softmax", 1)
    ),
    "layer norm": Work(
        ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), _layer_norm, ("LayerNormalization", 3)
    ),
    "RMS norm": Work(
        lambda x, w, _, **options: ops.rms_norm(x, w, **options),
        lambda x, w, _: functional.rms_norm(x, w.shape, w, 1e-5),
        _rms_norm,
        ("RMSNormalization", 2),
    ),
    "row sums": Work(lambda x, *_, **options: ops.sum(x, 1, **options), lambda x, *_: x.sum(1)),
    "column sums": Work(lambda x, *_, **options: ops.sum(x, 0, **options), lambda x, *_: x.sum(0)),
    "transpose": Work(lambda x, *_, **options: ops.transpose(x, **options), lambda x, *_: x.T.contiguous()),
}


def compare(bench: Bench, cases: Sequence[Case], compiled: bool = False) -> Iterator[Row]:
    """On a GPU the first peer is a copy that moves as many bytes, and on a CPU the fastest."""
    if not HAS_TORCH:
        print("PyTorch is not installed, and is left out")
    if compiled := compiled and bench.compiled_peers:
        _warm_up(cases)
    for (dtype, shape), alike in groupby(cases, key=lambda case: (case.dtype, case.shape)):
        ours, theirs = zip(*(bench.random(each, dtype) for each in (shape, shape[1:], shape[1:])), strict=True)
        for case in alike:
            yield _compare(bench, case, ours, theirs, compiled)


def _compare(bench: Bench, case: Case, ours: Any, theirs: Any, compiled: bool) -> Row:
    work = WORKS[case.work]
    if bench.on_gpu:
        exact = work.pytorch(*(each.double() for each in theirs))
        source = theirs[0].flatten()[: (theirs[0].numel() + exact.numel()) // 2]
        spare = torch.empty_like(source)

        def copy(_: int) -> None:
            spare.copy_(source)

        peers = {"copy": Contender(bench.cuda, copy), "PyTorch": Contender(bench.cuda, lambda _: work.pytorch(*theirs))}
        if compiled:
            function = _compiled(work)
            peers["torch.compile"] = Contender(bench.cuda, lambda _: function(*theirs))
    else:
        exact = work.numpy(*(each.astype(np.float64) for each in theirs))
        peers = {"NumPy": Contender(bench.host, lambda _: work.numpy(*theirs))}
        if work.onnx:
            peers["onnxruntime"] = onnx_peer.of_node(bench, work.onnx[0], *theirs[: work.onnx[1]])
        if HAS_TORCH:
            tensors = [torch.from_numpy(each) for each in theirs]
            peers["PyTorch"] = Contender(bench.host, lambda _: work.pytorch(*tensors).numpy())
    out = bench.poisoned(tuple(exact.shape), case.dtype)
    row = bench.compare(
        f"{case.work} {case.dtype} {'x'.join(map(str, case.shape))}",
        lambda _: work.ours(*ours, out=out, device=bench.device),
        peers,
        exact,
        goal=case.goal,
        amount=(math.prod(case.shape) + math.prod(exact.shape)) * case.dtype.itemsize,
        unit="B",
    )
    return row if bench.on_gpu else against(row, peers)


def _compiled(work: Work) -> Any:
    torch.compiler.reset()  # Or it would give up on a function after a few shapes.
    return torch.compile(work.pytorch, dynamic=False)


def _warm_up(cases: Sequence[Case]) -> None:
    """torch.compile takes seconds for each case, so processes fill its cache on disk side by side."""
    commands = [[sys.executable, "-m", __name__, x.work, x.dtype.dtype.name, *map(str, x.shape)] for x in cases]
    # Their autotuning would be disturbed by the others, so its results are not kept.
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE": "0"}
    for process in [subprocess.Popen(command, env=environment) for command in commands]:
        process.wait()


if __name__ == "__main__":
    name, type_name, rows, columns = sys.argv[1:]
    shapes = [(int(rows), int(columns)), (int(columns),), (int(columns),)]
    _compiled(WORKS[name])(*(torch.randn(shape, device="cuda").to(getattr(torch, type_name)) for shape in shapes))
