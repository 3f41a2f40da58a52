"""An H100 that runs the f16 code of an A100, beside PyTorch with all that the H100 has."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import convolutions
from benchmarks.census import cases, racing
from benchmarks.harness import Bench, Row, with_limits

_CASES = [
    cases.matmul(4096, 4096, 4096),
    cases.attention(4, 32, 32, 2048, 2048, 64, False),
    cases.attention(4, 32, 32, 2048, 2048, 128, False),
]


def run(bench: Bench) -> Iterator[Row]:
    if bench.device.target.cuda_arch > 80:
        older = Bench(with_limits(bench.device, "as sm_80", cuda_arch=80, local_memory_bytes=48 * 1024), bench.rounds)
        yield from (racing.race(older, case, ckw.f16, "0.55") for case in _CASES)
        yield [*convolutions.resnet_50(older, ckw.f16, "0.55")][-1]
