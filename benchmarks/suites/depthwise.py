"""A depthwise convolution of MobileNetV2."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import convolutions
from benchmarks.harness import Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    if convolutions.has_peer(bench):
        layer = convolutions.Layer(56, 144, 144, 3, groups=144)
        for dtype in (ckw.f16, ckw.f32) if bench.on_gpu else (ckw.f32,):
            yield convolutions.compare(bench, layer, dtype, "1.0" if bench.on_gpu else "")
