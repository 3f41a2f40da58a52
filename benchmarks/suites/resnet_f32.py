"""ResNet-50's convolutions in f32: at batch 64 on a GPU, and at batch 1 on a CPU."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import convolutions
from benchmarks.harness import Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    if convolutions.has_peer(bench):
        yield from convolutions.resnet_50(bench, ckw.f32, "0.8" if bench.on_gpu else "0.6")
