"""Softmax over short, middling and very long rows, beside PyTorch and torch.compile on a GPU."""

from collections.abc import Iterator
from dataclasses import replace

import ckw_py as ckw
from benchmarks.harness import OURS, Bench, Row
from benchmarks.memory_bound import Case, compare

ELEMENTS = 2**27


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        shapes = [(ELEMENTS // length, length) for length in (17, 1000, 131072)]
        cases = [Case("softmax", dtype, shape, "1") for dtype in (ckw.f32, ckw.f16) for shape in shapes]
        for row in compare(bench, cases, compiled=True):
            faster = min(row.seconds.keys() - {OURS, "copy"}, key=row.seconds.__getitem__)
            seconds = {faster: row.seconds[faster]} | row.seconds
            yield replace(row, seconds=seconds, peer=faster, ratio=seconds[faster] / seconds[OURS])
