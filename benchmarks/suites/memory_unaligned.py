"""The memory-bound operators on rows of 4099: beside a copy and PyTorch on a GPU, or else the fastest peer."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.memory_bound import WORKS, Case, compare


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        cases = [Case(work, dtype, (32768, 4099), "0.80") for dtype in (ckw.f32, ckw.f16) for work in WORKS]
    else:
        cases = [Case(name, ckw.f32, (4096, 4099), "1") for name, work in WORKS.items() if work.numpy]
    yield from compare(bench, cases, compiled=bench.on_gpu)
