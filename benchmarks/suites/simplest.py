"""A clamped stencil with `.sampler()` and `w.grid`, beside the naive OpenCL C for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.timing import Contender

_NAIVE = """
#define AT(z, i, j) x[(clamp(z, 0, n - 1) * n + clamp(i, 0, n - 1)) * n + clamp(j, 0, n - 1)]
__kernel void stencil(__global const float *restrict x, __global float *restrict y, int n) {
    const int j = get_global_id(0), i = get_global_id(1), z = get_global_id(2);
    y[(z * n + i) * n + j] = AT(z - 1, i, j) + AT(z + 1, i, j) + AT(z, i - 1, j) + AT(z, i + 1, j)
        + AT(z, i, j - 1) + AT(z, i, j + 1) - 6 * AT(z, i, j);
}
"""


def _stencil() -> ckw.Kernel:
    w = ckw.KernelWriter("stencil")
    x = w.input("x", ckw.f32, ("D", "H", "W")).sampler(edges=ckw.Edge.CLAMP)
    y = w.output("y", ckw.f32, ("D", "H", "W")).sampler()
    z, i, j = at = w.grid(y)
    around = (z - 1, i, j), (z + 1, i, j), (z, i - 1, j), (z, i + 1, j), (z, i, j - 1), (z, i, j + 1)
    y.store(at, sum(x.load(each) for each in around) - 6 * x.load(at))
    return w.finish()


def run(bench: Bench) -> Iterator[Row]:
    for side in (384, 381) if bench.on_gpu else (128, 131):
        yield _compare(bench, side)


def _compare(bench: Bench, side: int) -> Row:
    queue, shape = bench.device.queue, (side,) * 3
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    wide, inner = np.pad(values.astype(np.float64), 1, mode="edge"), (slice(1, -1),) * 3
    exact = sum(np.roll(wide, step, axis)[inner] for axis in range(3) for step in (-1, 1)) - 6 * wide[inner]
    x, ours, theirs = (pyopencl.array.to_device(queue, each) for each in (values, *[values * np.nan] * 2))
    launch = bench.device.compile(_stencil()).bind(x, ours)
    naive = cl.Kernel(cl.Program(queue.context, _NAIVE).build(), "stencil")

    def by_hand(_: int) -> Any:
        naive(queue, shape, None, x.data, theirs.data, np.int32(side))
        return theirs

    peers, work = {"naive OpenCL C": Contender(bench.opencl, by_hand)}, f"clamped stencil f32 {side}x{side}x{side}"
    return bench.compare(work, lambda _: (launch(), ours)[1], peers, exact, goal="1", amount=2 * x.nbytes, unit="B")
