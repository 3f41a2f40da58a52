"""f16, bf16 and i8 matmul beside PyTorch. It needs a GPU."""

from collections.abc import Iterator
from statistics import geometric_mean

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.products import compare
from benchmarks.timing import Contender

# Linear layers, as M x N x K. M counts tokens.
MODEL_SHAPES = {
    (1, 4096, 4096): "Llama 2 7B, attention output",
    (1, 28672, 8192): "Llama 2 70B, MLP up",
    (16, 11008, 4096): "Llama 2 7B, MLP up",
    (64, 4096, 11008): "Llama 2 7B, MLP down",
    (128, 12288, 4096): "Llama 2 7B, QKV",
    (256, 4096, 4096): "Llama 2 7B, attention output",
    (512, 3072, 768): "BERT base, MLP up",
    (1024, 50257, 768): "GPT-2, logits",
    (2048, 11008, 4096): "Llama 2 7B, MLP up",
    (4096, 768, 3072): "BERT base, MLP down",
    (12608, 2304, 768): "ViT-B/16 at batch 64, QKV",
    (16384, 4096, 4096): "Llama 2 7B, attention output",
}


def run(bench: Bench) -> Iterator[Row]:
    if not bench.on_gpu:
        return
    for dtype in (ckw.f16, ckw.bf16):
        for size in (4096, 8192):
            yield compare(bench, dtype, (size, size, size), "0.97", triton=bench.compiled_peers and dtype is ckw.f16)
    yield compare(bench, ckw.f16, (4095, 4097, 4093), "2.7", triton=bench.compiled_peers)
    yield _linear_with_gelu(bench, 8192, 4096, 1024)
    for weights in (True, False):
        yield compare(bench, ckw.i8, (8192, 8192, 8192), "0.85", weights=weights)
    rows = [compare(bench, ckw.f16, shape, "0.6", weights=True, note=name) for shape, name in MODEL_SHAPES.items()]
    yield from rows
    # cuBLAS is slow at GPT-2's odd width, which would flatter the mean.
    ratios = [row.ratio for row in rows if "GPT-2" not in row.work]
    yield Row("geometric mean of the models' shapes, without GPT-2's", {}, ratio=geometric_mean(ratios), goal="0.97")


def _linear_with_gelu(bench: Bench, m: int, n: int, k: int) -> Row:
    from torch.nn import functional

    (x, weights, bias), theirs = zip(*(bench.random(shape, ckw.f16) for shape in [(m, k), (n, k), (n,)]), strict=True)
    out, b = bench.poisoned((m, n), ckw.f16), weights.T
    return bench.compare(
        f"matmul f16 {m}x{n}x{k} with bias and GELU",
        lambda _: ckw.ops.matmul(x, b, bias=bias, epilogue=ckw.ops.gelu, out=out, device=bench.device),
        {"linear, then gelu": Contender(bench.cuda, lambda _: functional.gelu(functional.linear(*theirs)))},
        functional.gelu(functional.linear(*(each.double() for each in theirs))),
        goal="1.15",
        amount=2 * m * n * k,
    )
