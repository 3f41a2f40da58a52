"""cumsum beside a copy, and sort, argsort and topk beside PyTorch on a GPU and NumPy on a CPU."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.timing import Contender
from ckw_py import ops


def run(bench: Bench) -> Iterator[Row]:
    count = 2**27 if bench.on_gpu else 2**22

    def rows_of(length: int, elements: int = count // 4) -> tuple[int, int]:
        return max(elements // length, 1), length

    for dtype in (ckw.f32, ckw.f16) if bench.on_gpu else (ckw.f32,):
        for length in (count, 131072, 4096, 1000, 32):
            yield _cumsum(bench, rows_of(length, count), dtype, 1)
        yield _cumsum(bench, rows_of(4096, count), dtype, 0)
        for length in (count // 4, 32768, 4096, 1000, 128, 32):
            yield from _sorts(bench, rows_of(length), dtype)
        for length, k in ((count // 4, 1000), (128256, 50), (32000, 2048), (4096, 32), (1000, 5), (64, 8)):
            yield _topk(bench, rows_of(length), dtype, k)
        yield from _sorts(bench, (1, 128256), dtype)
        yield _topk(bench, (1, 128256), dtype, 50)


def _cumsum(bench: Bench, shape: tuple[int, int], dtype: ckw.DType, axis: int) -> Row:
    (x, theirs), out = bench.random(shape, dtype), bench.poisoned(shape, dtype)
    if bench.on_gpu:
        exact, spare = theirs.double().cumsum(axis), theirs.clone()
        peers = {"copy": lambda _: _discard(spare.copy_(theirs)), "PyTorch": lambda _: theirs.cumsum(axis)}
    else:
        exact, spare = theirs.cumsum(axis, np.float64), theirs.copy()
        peers = {"copy": lambda _: np.copyto(spare, theirs), "NumPy": lambda _: theirs.cumsum(axis, out=spare)}
    work = f"cumsum {dtype} {shape[0]}x{shape[1]} along axis {axis}"
    return _compare(bench, work, x, lambda _: ops.cumsum(x, axis, out=out, device=bench.device), peers, exact)


def _sorts(bench: Bench, shape: tuple[int, int], dtype: ckw.DType) -> Iterator[Row]:
    x, theirs = bench.random(shape, dtype)
    if bench.on_gpu:
        peer, calls = "PyTorch", (lambda _: theirs.sort(stable=True).values, lambda _: theirs.argsort(stable=True))
    else:
        peer, calls = "NumPy", (lambda _: np.sort(theirs), lambda _: np.argsort(theirs, kind="stable"))
    for function, call, result in zip((ops.sort, ops.argsort), calls, (dtype, ckw.i64), strict=True):
        out, work = bench.poisoned(shape, result), f"{function.__name__} {dtype} {shape[0]}x{shape[1]}"

        def ours(_: int, function: Any = function, out: Any = out) -> Any:
            return function(x, out=out, device=bench.device)

        yield _compare(bench, work, x, ours, {peer: call}, _in_f64(call(0)))


def _topk(bench: Bench, shape: tuple[int, int], dtype: ckw.DType, k: int) -> Row:
    x, theirs = bench.random(shape, dtype)
    out = [bench.poisoned((shape[0], k), each) for each in (dtype, ckw.i64)]

    def peer(_: int) -> Any:
        if bench.on_gpu:
            return theirs.topk(k).values
        return np.sort(np.take_along_axis(theirs, np.argpartition(theirs, -k)[:, -k:], 1))[:, ::-1]

    work, peers = f"topk {dtype} {k} of {shape[0]}x{shape[1]}", {"PyTorch" if bench.on_gpu else "NumPy": peer}
    return _compare(bench, work, x, lambda _: ops.topk(x, k, out=out, device=bench.device)[0], peers, _in_f64(peer(0)))


def _compare(bench: Bench, work: str, x: Any, ours: Any, peers: dict[str, Any], exact: Any) -> Row:
    contenders = {name: Contender(bench.cuda if bench.on_gpu else bench.host, call) for name, call in peers.items()}
    return bench.compare(work, ours, contenders, exact, goal="0.6" * bench.on_gpu, amount=math.prod(x.shape), unit="el")


def _in_f64(array: Any) -> Any:
    return array.astype(np.float64) if isinstance(array, np.ndarray) else array.double()


def _discard(_: Any) -> None:
    """A peer that gives nothing is timed, but not checked."""
