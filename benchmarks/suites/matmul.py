"""f32 matmul beside cuBLAS on a GPU, and beside the fastest of NumPy, PyTorch and onnxruntime on a CPU."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.products import compare


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        yield compare(bench, ckw.f32, (4096, 4096, 4096), "0.92")
        yield compare(bench, ckw.f32, (4095, 4097, 4093), "0.85")
        return
    yield compare(bench, ckw.f32, (1536, 1536, 1536), "1")
    yield compare(bench, ckw.f32, (1531, 1543, 1537), "1")
    for dtype in (ckw.f16, ckw.i8):
        yield compare(bench, dtype, (1024, 1024, 1024))
