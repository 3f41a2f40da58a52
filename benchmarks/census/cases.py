"""Each operator at one shape: our call, and the same work for each peer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ckw_py import ops

Shape = tuple[int, ...]
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


class OnnxNode(NamedTuple):
    operator: str
    attributes: dict[str, Any]
    # Whether it takes NCHW feature maps. They are transposed outside the timing, and its weights are constants.
    is_nchw: bool = False


class Case(NamedTuple):
    work: str
    shapes: tuple[Shape, ...]
    ours: Callable[..., Any]
    pytorch: Callable[..., Any]
    numpy: Callable[..., Any] | None = None
    onnx: OnnxNode | None = None
    multiply_adds: int = 0
    # If set, the last input holds indices below this.
    index_limit: int = 0


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _in_nchw(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The memory stays NHWC."""
    return lambda *arrays: function(*(each.permute(_TO_NCHW) for each in arrays), **options).permute(_TO_NHWC)


def matmul(m: int, n: int, k: int, batch: Shape = (), weights: bool = False) -> Case:
    """With `weights`, b is stored N x K, as a linear layer keeps it."""
    order = (*range(len(batch)), *(len(batch) + axis for axis in ((1, 0) if weights else (0, 1))))
    return Case(
        f"matmul {_size((*batch, m, n, k))}{', b stored NxK' * weights}",
        ((*batch, m, k), (*batch, n, k) if weights else (*batch, k, n)),
        lambda a, b, **options: ops.matmul(a, b.transpose(order), **options),
        lambda a, b: a @ b.permute(order),
        lambda a, b: a @ b.transpose(order),
        OnnxNode("MatMul", {}) if not weights else None if batch else OnnxNode("Gemm", {"transB": 1}),
        math.prod(batch) * m * n * k,
    )


def attention(batch: int, heads: int, key_heads: int, queries: int, keys: int, depth: int, causal: bool) -> Case:
    """With `causal` there are as many queries as keys."""
    return Case(
        f"attention {batch}x{heads}/{key_heads} heads, {queries}x{keys}x{depth}{', causal' * causal}",
        ((batch, heads, queries, depth), *[(batch, key_heads, keys, depth)] * 2),
        partial(ops.attention, causal=causal),
        partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=heads != key_heads),
        multiply_adds=2 * batch * heads * queries * keys * depth // (1 + causal),
    )


def convolution(x: Shape, outputs: int, size: Shape, stride: Shape = (1, 1), groups: int = 1) -> Case:
    w, padding = (outputs, *size, x[3] // groups), tuple(each // 2 for each in size)
    pixels = x[0] * math.prod(-(-side // step) for side, step in zip(x[1:3], stride, strict=True))
    settings = {"stride": stride, "padding": padding, "groups": groups}
    return Case(
        f"convolution {_size(x)} to {outputs}, {_size(size)}/{stride[1]}{f', {groups} groups' * (groups > 1)}",
        (x, w),
        partial(ops.conv2d, **settings),
        _in_nchw(torch.conv2d, **settings),
        onnx=OnnxNode("Conv", {"strides": stride, "pads": padding * 2, "group": groups}, is_nchw=True),
        multiply_adds=pixels * math.prod(w),
    )


def transposed_convolution(x: Shape, outputs: int, size: int) -> Case:
    """It doubles the sides. Each side takes the weights as they lie, with its own order of their axes."""
    settings = {"stride": 2, "padding": size // 2 - 1}
    return Case(
        f"transposed convolution {_size(x)} to {outputs}, {size}x{size}/2",
        (x, (x[3], size, size, outputs)),
        lambda x, w, **options: ops.conv_transpose2d(x, w.transpose((3, 1, 2, 0)), **settings, **options),
        _in_nchw(torch.conv_transpose2d, **settings),
        multiply_adds=math.prod(x) * size * size * outputs,
    )


def normalisation(kind: str, rows: int, length: int) -> Case:
    vectors, pytorch, onnx = {
        "softmax": (0, lambda x: x.softmax(-1), "Softmax"),
        "layer_norm": (2, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), "LayerNormalization"),
        "rms_norm": (1, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), "RMSNormalization"),
    }[kind]
    shapes = (rows, length), *[(length,)] * vectors
    return Case(f"{kind} {rows}x{length}", shapes, getattr(ops, kind), pytorch, onnx=OnnxNode(onnx, {}))


def reduction(kind: str, shape: Shape, axis: int) -> Case:
    return Case(
        f"{kind} of {_size(shape)} along {axis}",
        (shape,),
        partial(getattr(ops, kind), axis=axis),
        partial(getattr(torch, {"max": "amax", "min": "amin"}.get(kind, kind)), dim=axis),
        partial(getattr(np, kind), axis=axis),
    )


def activation(kind: str, shape: Shape) -> Case:
    pytorch = getattr(functional, kind.replace("hard_", "hard"))
    return Case(f"{kind} {_size(shape)}", (shape,), getattr(ops, kind), pytorch)


def addition(shape: Shape, other: Shape) -> Case:
    ours = partial(ops.elementwise, lambda x, y: x + y)
    return Case(f"{_size(shape)} + {_size(other)}", (shape, other), ours, torch.add, np.add, OnnxNode("Add", {}))


def transposition(shape: Shape, axes: Shape) -> Case:
    return Case(
        f"transpose {_size(shape)} to {''.join(map(str, axes))}",
        (shape,),
        partial(ops.transpose, axes=axes),
        lambda x: x.permute(axes).contiguous(),
        onnx=OnnxNode("Transpose", {"perm": axes}),
    )


def pooling(kind: str, x: Shape, size: int, stride: int) -> Case:
    settings = {"stride": stride, "padding": (size - 1) // 2}
    counting = {"count_include_pad": False} if kind == "avg_pool2d" else {}
    return Case(
        f"{kind} {_size(x)}, {size}x{size}/{stride}",
        (x,),
        partial(getattr(ops, kind), size=size, **settings),
        _in_nchw(getattr(functional, kind), kernel_size=size, **settings, **counting),
    )


def resizing(mode: str, x: Shape) -> Case:
    pytorch = _in_nchw(functional.interpolate, scale_factor=2, mode=mode)
    return Case(f"{mode} resize {_size(x)} by 2", (x,), partial(ops.resize, scale=2, mode=mode), pytorch)


def gathering(shape: Shape, count: int, axis: int) -> Case:
    """`fill` spares our call the wait for its check of the indices."""
    return Case(
        f"gather {count} from {_size(shape)} along {axis}",
        (shape, (count,)),
        partial(ops.gather, axis=axis, fill=0),
        lambda x, indices: x.index_select(axis, indices),
        partial(np.take, axis=axis),
        index_limit=shape[axis],
    )


def concatenation(shape: Shape, axis: int) -> Case:
    return Case(
        f"concat of two {_size(shape)} along {axis}",
        (shape, shape),
        lambda *arrays, **options: ops.concat(arrays, axis, **options),
        lambda *arrays: torch.cat(arrays, axis),
        lambda *arrays: np.concatenate(arrays, axis),
    )


def padding(x: Shape, width: int) -> Case:
    widths = (0, 0), (width, width), (width, width), (0, 0)
    pytorch = partial(functional.pad, pad=(0, 0, *[width] * 4))
    return Case(f"pad {_size(x)} by {width}", (x,), partial(ops.pad, widths=widths), pytorch)
