"""Fused attention beside PyTorch's on a GPU, and beside NumPy on a CPU."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.timing import Contender


def run(bench: Bench) -> Iterator[Row]:
    shape, dtype = ((4, 32, 4096, 128), ckw.f16) if bench.on_gpu else ((1, 8, 1024, 64), ckw.f32)
    ours, theirs = zip(*(bench.random(shape, dtype) for _ in "qkv"), strict=True)
    for causal in (False, True):
        yield _compare(bench, ours, theirs, dtype, causal)


def _compare(bench: Bench, ours: Any, theirs: Any, dtype: ckw.DType, causal: bool) -> Row:
    shape = ours[0].shape
    if bench.on_gpu:
        import torch

        def attend(*arrays: Any) -> Any:
            return torch.nn.functional.scaled_dot_product_attention(*arrays, is_causal=causal)

        exact = torch.cat([attend(*(each[b : b + 1].double() for each in theirs)) for b in range(shape[0])])
        peers = {"scaled_dot_product_attention": Contender(bench.cuda, lambda _: attend(*theirs))}
    else:
        hidden = np.triu(np.full((shape[2], shape[2]), -np.inf, np.float32), 1) if causal else None
        exact = _with_numpy(*(each.astype(np.float64) for each in theirs), hidden=hidden)
        peers = {"NumPy": Contender(bench.host, lambda _: _with_numpy(*theirs, hidden=hidden))}
    out = bench.poisoned(shape, dtype)
    return bench.compare(
        f"attention {dtype} {'x'.join(map(str, shape))}{', causal' * causal}",
        lambda _: ckw.ops.attention(*ours, causal=causal, out=out, device=bench.device),
        peers,
        exact,
        goal="0.95" if bench.on_gpu else "",
        amount=4 * math.prod(shape) * shape[2] / (1 + causal),
    )


def _with_numpy(q: Any, k: Any, v: Any, hidden: Any) -> Any:
    scores = (q / math.sqrt(q.shape[-1])) @ k.swapaxes(-1, -2)
    if hidden is not None:
        scores += hidden
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    return scores @ v / scores.sum(-1, keepdims=True)
