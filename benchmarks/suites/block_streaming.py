"""Block kernels that memory bounds, beside a copy and our own library."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import block_cases as cases
from benchmarks.harness import Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    elements, types = (2**26, (ckw.f16, ckw.f32)) if bench.on_gpu else (2**23, (ckw.f32,))
    for dtype in types:
        for name in ("softmax", "layer norm", "cross-entropy"):
            for length in (17, 1000, 4099, 131072):
                yield cases.streaming(bench, name, dtype, elements // length, length)
        for name in ("elementwise", "transpose", "column sums", "column sums in a loop", "stencil"):
            for length in (4096, 4099):
                yield cases.streaming(bench, name, dtype, 2 * elements // length, length)
