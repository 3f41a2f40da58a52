"""The work that a survey covers: each operator at the sizes of real models, with its meaning in NumPy."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ckw_py import ops

Shape = tuple[int, ...]
Floats = NDArray[np.float64]
_BLOCK = 32


class Example(NamedTuple):
    """One size of a workload. Nothing is allocated until `make` is called."""

    shapes: tuple[Shape, ...]
    # In any unit, since only the ratio between two sizes is used.
    effort: int
    # From random arrays of those shapes: a function, its arguments, and the right result.
    make: Callable[..., tuple[Callable[..., Any], list[Any], Floats]]

    @property
    def label(self) -> str:
        return " ".join("x".join(map(str, shape)) for shape in self.shapes)


class Workload(NamedTuple):
    name: str
    dtype: type[np.floating[Any]]
    # Smallest first.
    examples: list[Example]


def _direct(
    function: Callable[..., Any], reference: Callable[..., Floats], *arrays: NDArray[Any]
) -> tuple[Callable[..., Any], list[Any], Floats]:
    return function, list(arrays), reference(*(each.astype(np.float64) for each in arrays))


def _product(rows: int, inner: int, columns: int) -> Example:
    return Example(((rows, inner), (inner, columns)), rows * inner * columns, partial(_direct, ops.matmul, np.matmul))


def _quantised(a: NDArray[Any], b: NDArray[Any]) -> tuple[Callable[..., Any], list[Any], Floats]:
    levels, scales = np.clip(np.rint(3 * b) + 8, 0, 15), np.abs(b[::_BLOCK]) / 8
    weights = ops.QuantisedWeights.from_integers(levels.astype(np.uint8), scales, block_size=_BLOCK)
    unpacked = (levels.astype(np.float64) - 8) * np.repeat(scales, _BLOCK, axis=0)
    return ops.quantised_matmul, [a, weights], a.astype(np.float64) @ unpacked


def _convolve(x: Floats, w: Floats) -> Floats:
    """3x3 with a padding of 1. Weights of one channel are depthwise."""
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
    multiply = np.multiply if w.shape[3] == 1 else np.matmul
    return np.asarray(sum(multiply(windows[..., i, j], w[:, i, j].T) for i, j in np.ndindex(3, 3)))


def _convolution(batch: int, side: int, channels: int, is_depthwise: bool = False) -> Example:
    groups = channels if is_depthwise else 1
    x, w = (batch, side, side, channels), (channels, 3, 3, channels // groups)
    return Example((x, w), prod(x) * w[3], partial(_direct, partial(ops.conv2d, padding=1, groups=groups), _convolve))


def _softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _attend(q: Floats, k: Floats, v: Floats) -> Floats:
    # A head at a time, so that the scores stay small.
    heads = [_softmax(q[0, n] @ k[0, n].T / np.sqrt(q.shape[3])) @ v[0, n] for n in range(q.shape[1])]
    return np.stack(heads)[None]


def _attention(heads: int, length: int, head_dimension: int) -> Example:
    shape = (1, heads, length, head_dimension)
    return Example((shape,) * 3, prod(shape) * length, partial(_direct, ops.attention, _attend))


def _normalise(x: Floats, weight: Floats, bias: Floats) -> Floats:
    return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias)


def _pool(x: Floats) -> Floats:
    return np.asarray(x.mean(axis=(1, 2)))


def _streaming(function: Callable[..., Any], reference: Callable[..., Floats], *shapes: Shape) -> Example:
    return Example(shapes, prod(shapes[0]), partial(_direct, function, reference))


# The feed-forward layers of MiniLM, BERT and a language model of 7 billion weights.
_PRODUCTS = [_product(128, 384, 1536), _product(512, 768, 3072), _product(2048, 4096, 4096)]
_ONE_ROW = [_product(1, 768, 3072), _product(1, 2048, 5632), _product(1, 4096, 11008)]
# Layers of ResNet-50 and MobileNetV2.
_CONVOLUTIONS = [_convolution(1, 56, 64), _convolution(1, 14, 256), _convolution(32, 28, 128)]
_DEPTHWISE = [_convolution(1, 14, 384, True), _convolution(1, 56, 144, True), _convolution(32, 56, 144, True)]
_ATTENTION = [_attention(12, 128, 32), _attention(12, 512, 64), _attention(32, 2048, 128)]
_TOKENS = [(128, 384), (512, 768), (4096, 4096)]
_SCORES = [(1536, 128), (6144, 512), (512, 32000)]
_POOLED = [(1, 7, 7, 1280), (32, 7, 7, 2048), (32, 56, 56, 144)]
_POOL = partial(ops.mean, axis=(1, 2))

WORKLOADS = [
    Workload("matmul-f32", np.float32, _PRODUCTS),
    Workload("matmul-f16", np.float16, _PRODUCTS),
    Workload("matvec-f32", np.float32, _ONE_ROW),
    Workload("matvec-f16", np.float16, _ONE_ROW),
    Workload("matvec-4bit", np.float16, [each._replace(make=_quantised) for each in _ONE_ROW]),
    Workload("matmul-4bit", np.float16, [each._replace(make=_quantised) for each in _PRODUCTS]),
    Workload("conv-f32", np.float32, _CONVOLUTIONS),
    Workload("conv-f16", np.float16, _CONVOLUTIONS),
    Workload("depthwise", np.float32, _DEPTHWISE),
    Workload("attention-f32", np.float32, _ATTENTION),
    Workload("attention-f16", np.float16, _ATTENTION),
    Workload("softmax", np.float32, [_streaming(ops.softmax, _softmax, shape) for shape in _SCORES]),
    Workload("layer-norm", np.float32, [_streaming(ops.layer_norm, _normalise, x, x[1:], x[1:]) for x in _TOKENS]),
    Workload("mean", np.float32, [_streaming(_POOL, _pool, shape) for shape in _POOLED]),
]
