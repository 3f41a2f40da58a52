"""Every operator on shapes that are drawn with a seed, beside the fastest peer. The worst come first."""

from collections.abc import Iterator
from statistics import geometric_mean

import ckw_py as ckw
from benchmarks.census import drawing, racing
from benchmarks.harness import Bench, Row

_SHAPES = 240
# Without tensor cores, only f32 has a peer that does the same work.
_WITH_TENSOR_CORES = [*[ckw.f16] * 10, *[ckw.bf16] * 3, *[ckw.f32] * 5, ckw.f64]


def run(bench: Bench) -> Iterator[Row]:
    types = _WITH_TENSOR_CORES if bench.on_gpu and not bench.is_plain else [ckw.f32]
    drawn = drawing.draw(bench.seed, _SHAPES, drawing.ON_GPU if bench.on_gpu else drawing.ON_CPU, types)
    rows = [racing.race(bench, case, dtype) for case, dtype in drawn if bench.only in f"{case.work}, {dtype}"]
    yield from sorted(rows, key=lambda row: row.ratio)
    work = f"geometric mean of {len(rows)} shapes, from seed {bench.seed}"
    yield Row(work, {}, ratio=geometric_mean(row.ratio for row in rows), goal="1.1")
