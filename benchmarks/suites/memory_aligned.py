"""The memory-bound operators beside a copy on a GPU, with rows that start at aligned addresses."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.memory_bound import WORKS, Case, compare


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        cases = [Case(work, dtype, (32768, 4096), "0.88") for dtype in (ckw.f32, ckw.f16) for work in WORKS]
        yield from compare(bench, cases)
