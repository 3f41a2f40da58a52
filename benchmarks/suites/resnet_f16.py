"""ResNet-50's convolutions in f16, on a GPU."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import convolutions
from benchmarks.harness import Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        yield from convolutions.resnet_50(bench, ckw.f16, "1")
