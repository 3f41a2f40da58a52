"""Block kernels with products, beside the vendor's library and our own."""

from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import block_cases as cases
from benchmarks.harness import Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    size, types = (4096, (ckw.f16, ckw.f32)) if bench.on_gpu else (1536, (ckw.f32,))
    for dtype in types:
        for form in ("", "a", "b"):
            yield cases.matmul(bench, dtype, size, size, size, form)
        yield cases.matmul(bench, dtype, size - 1, size + 1, size - 3)
        yield cases.matmul(bench, dtype, size // 4, size // 4, size // 4, batch=16)
        yield cases.gated_mlp(bench, dtype, size, size, size)
        yield cases.gated_mlp(bench, dtype, size // 2 - 3, size + 5, size - 7)
        yield cases.dequantised(bench, dtype, size, size, size)
        yield cases.dequantised(bench, dtype, 13, 2 * size, size)
    shapes = [(4, 32, 4096, 128), (4, 32, 2001, 64)] if bench.on_gpu else [(1, 8, 1024, 64), (1, 8, 777, 128)]
    for shape in [(1, 16, 2048, 64), (1, 16, 1001, 128)] if bench.is_plain else shapes:
        for causal in (False, True):
            yield cases.attention(bench, types[bench.is_plain], shape, causal)
