"""Products with 4-bit weights, beside the same products with those weights unpacked."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ckw_py as ckw
from benchmarks.harness import Bench, Row, against
from benchmarks.timing import Contender

_BLOCK_SIZE = 32


def run(bench: Bench) -> Iterator[Row]:
    # On either device the packed weights alone are larger than the last cache.
    (inner, columns), dtype = ((8192, 28672), ckw.f16) if bench.on_gpu else ((4096, 11008), ckw.f32)
    random = np.random.default_rng(0)
    words = random.integers(0, 2**32, (inner // 8, columns), np.uint32)
    # Scales of eight bits, so that f16 holds the peer's weights exactly.
    scales = (random.integers(128, 256, (inner // _BLOCK_SIZE, columns)) / 2**15).astype(dtype.dtype)
    weights = ckw.ops.QuantisedWeights(words, scales, None, rows=inner, block_size=_BLOCK_SIZE)
    if bench.on_gpu:
        import torch

        weights = weights.to_device(bench.device)
        packed, factors = (torch.from_numpy(each).cuda() for each in (words.view(np.int32), scales))
        levels = torch.stack([(packed >> shift & 15).half() for shift in range(0, 32, 4)], 1)
    else:
        levels, factors = np.stack([(words >> shift & 15).astype(np.float32) for shift in range(0, 32, 4)], 1), scales
    unpacked = ((levels.reshape(-1, _BLOCK_SIZE, columns) - 8) * factors[:, None]).reshape(inner, columns)
    for rows in (1, 16, 1024) if bench.on_gpu else (1, 16):
        yield _compare(bench, rows, dtype, weights, unpacked)


def _compare(bench: Bench, rows: int, dtype: ckw.DType, weights: Any, unpacked: Any) -> Row:
    inner, columns = unpacked.shape
    (ours, theirs), out = bench.random((rows, inner), dtype), bench.poisoned((rows, columns), dtype)
    if bench.on_gpu:
        exact, turned = theirs.double() @ unpacked.double(), unpacked.T.contiguous().T
        peers = {
            "cuBLAS, weights NxK": Contender(bench.cuda, lambda _: theirs @ turned),
            "cuBLAS, weights KxN": Contender(bench.cuda, lambda _: theirs @ unpacked),
        }
    else:
        exact, peers = (
            theirs.astype(np.float64) @ unpacked,
            {"NumPy": Contender(bench.host, lambda _: theirs @ unpacked)},
        )
    row = bench.compare(
        f"4-bit weights in blocks of {_BLOCK_SIZE}, {dtype} {rows}x{inner} times {inner}x{columns}",
        lambda _: ckw.ops.quantised_matmul(ours, weights, out=out, device=bench.device),
        peers,
        exact,
        goal={1: "2.5", 16: "2"}.get(rows, "") if bench.on_gpu else "",
        amount=2 * rows * inner * columns,
    )
    return against(row, peers)
