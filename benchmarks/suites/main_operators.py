"""On the plain profile: f32 beside PyTorch's, and f16 beside our own f32."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import convolutions, products
from benchmarks.census import cases, racing
from benchmarks.harness import OURS, Bench, Row, against

_ATTENTION = [
    cases.attention(1, 16, 16, 2048, 2048, 64, False),
    cases.attention(1, 16, 16, 2048, 2048, 128, False),
    cases.attention(8, 32, 32, 1, 4096, 128, False),
]


def run(bench: Bench) -> Iterator[Row]:
    if not bench.is_plain:
        return
    for shape in (4096, 4096, 4096), (4095, 4097, 4093):
        yield (single := products.compare(bench, ckw.f32, shape, "0.9"))
        yield _beside(single, products.compare(bench, ckw.f16, shape))
    for case in _ATTENTION:
        yield (single := racing.race(bench, case, ckw.f32, "0.7"))
        yield _beside(single, racing.race(bench, case, ckw.f16))
    single, half = ([*convolutions.resnet_50(bench, dtype, "0.7")][-1] for dtype in (ckw.f32, ckw.f16))
    yield from (single, _beside(single, half))
    for weights in (False, True):
        yield products.compare(bench, ckw.f32, (1, 8192, 8192), "0.7", weights=weights)


def _beside(single: Row, half: Row) -> Row:
    seconds = {OURS: half.seconds[OURS], "ours in f32": single.seconds[OURS]}
    return against(Row(half.work, seconds, goal="0.9"), ["ours in f32"])
