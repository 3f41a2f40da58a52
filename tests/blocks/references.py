"""What the kernels of benchmarks/block_kernels.py compute, in NumPy, with arguments to try them on."""

import runpy

import numpy as np

import ckw_py as ckw
from benchmarks import block_kernels as kernels
from benchmarks.samples import SAMPLES

attention = runpy.run_path(str(SAMPLES / "block_attention.py"))["reference"]
layer_norm = runpy.run_path(str(SAMPLES / "block_layer_norm.py"))["reference"]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def cross_entropy(x, labels):
    return -np.log(softmax(x)[np.arange(len(x)), labels])


def gated_mlp(x, gate, up):
    return (x @ gate) * (0.5 + 0.5 * np.tanh(x @ gate / 2)) * (x @ up)


def dequantised_matmul(x, weights, scales):
    return x @ (weights * np.repeat(scales, 128, axis=0)[: len(weights)])


def stencil(x):
    wide = np.pad(x, 1, mode="edge")
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * x


# A factory of a type, the reference, and the shapes of the inputs for the dims M, N and K.
CASES = {
    "matmul": (kernels.matmul, np.matmul, lambda m, n, k: [(m, k), (k, n)]),
    "matmul of transposes": (
        lambda dtype: kernels.matmul(dtype, True, True, ["B"], lambda acc: ckw.maximum(acc, 0)),
        lambda a, b: np.maximum(a.swapaxes(1, 2) @ b.swapaxes(1, 2), 0),
        lambda m, n, k: [(2, k, m), (2, n, k)],
    ),
    "softmax": (kernels.softmax, softmax, lambda m, n, k: [(m, n)]),
    "layer norm": (kernels.layer_norm, layer_norm, lambda m, n, k: [(m, n), (n,), (n,)]),
    "cross-entropy": (kernels.cross_entropy, cross_entropy, lambda m, n, k: [(m, n), (m,)]),
    "attention": (
        lambda dtype: kernels.attention(dtype, 32),
        attention,
        lambda m, n, k: [(1, 2, m, 32), *[(1, 2, n, 32)] * 2],
    ),
    "causal attention": (
        lambda dtype: kernels.attention(dtype, 24, causal=True),
        lambda *qkv: attention(*qkv, causal=True),
        lambda m, n, k: [(2, 1, m, 24), *[(2, 1, n, 24)] * 2],
    ),
    "gated MLP": (kernels.gated_mlp, gated_mlp, lambda m, n, k: [(m, k), (k, n), (k, n)]),
    "dequantised": (
        kernels.dequantised_matmul,
        dequantised_matmul,
        lambda m, n, k: [(m, k), (k, n), (-(-k // 128), n)],
    ),
    "elementwise": (kernels.elementwise, lambda x: np.maximum(2 * x + 1, 0), lambda m, n, k: [(m, n)]),
    "transpose": (kernels.transpose, np.transpose, lambda m, n, k: [(m, n)]),
    "column sums": (kernels.column_sums, lambda x: x.sum(0), lambda m, n, k: [(m, n)]),
    "column sums in a loop": (kernels.column_sums_in_a_loop, lambda x: x.sum(0), lambda m, n, k: [(m, n)]),
    "stencil": (kernels.stencil, stencil, lambda m, n, k: [(m, n)]),
}


def inputs_for(kernel, shapes, sizes):
    """Integers are valid labels."""
    rng = np.random.default_rng(0)
    return [
        (rng.standard_normal(shape) if each.dtype.kind == "f" else rng.integers(0, min(sizes[1], 100), shape)).astype(
            each.dtype.dtype
        )
        for each, shape in zip(kernel.arguments, shapes(*sizes), strict=False)
    ]


def error_of(result, reference, inputs):
    exact = reference(*(each.astype(np.float64) if each.dtype.kind == "f" else each for each in inputs))
    assert result.shape == exact.shape
    return np.abs(result.astype(np.float64) - exact).max() / max(np.abs(exact).max(), 1e-30)
