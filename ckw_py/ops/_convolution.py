"""Convolution and pooling."""

from collections.abc import Callable, Sequence
from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.convolution.op import Conv2d, ConvTranspose2d
from ckw_py.library.convolution.window import PaddingLike, PairLike, Window, is_integer, pair
from ckw_py.library.pooling.kernels import Pooling
from ckw_py.library.pooling.op import Pool2d
from ckw_py.ops import _matmul, calling
from ckw_py.runtime.device import Device
from ckw_py.tiles.tile import Tile


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(x * w + bias, *operands)`, where `*` slides the weights over the feature maps without flipping them.

    `x` is (batch, height, width, channels), and `w` is (outputs, height, width, channels // groups).
    `bias` and `operands` broadcast against the result. Types are those of `matmul`.
    """
    arrays, fusion = _matmul.product_arguments({"x": x, "w": w}, bias, epilogue, operands)
    return calling.call(Conv2d, arrays, out, device, Window.of(stride, padding, dilation), _count(groups), fusion)


def conv_transpose2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = 0,
    output_padding: PairLike = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """Each pixel adds a window of the weights to the result, `stride` apart. The arguments are those of `conv2d`.

    `padding` is cut off the result's edges, and `output_padding` is added to its bottom and right.
    """
    arrays, fusion = _matmul.product_arguments({"x": x, "w": w}, bias, epilogue, operands)
    window, extra = Window.of(stride, padding, dilation), pair("output_padding", output_padding, 0)
    return calling.call(ConvTranspose2d, arrays, out, device, window, extra, _count(groups), fusion)


def _count(groups: Any) -> int:
    if not is_integer(groups) or groups < 1:
        raise ArgumentError(f"'groups' must be a positive integer, not {groups!r}")
    return int(groups)


def max_pool2d(
    x: Any,
    size: PairLike,
    *,
    stride: PairLike | None = None,
    padding: PaddingLike = 0,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """The maximum of each window of NHWC feature maps. `stride` is `size` unless given, and padding never wins."""
    return _pool("max", x, size, stride, padding, out, device)


def avg_pool2d(
    x: Any,
    size: PairLike,
    *,
    stride: PairLike | None = None,
    padding: PaddingLike = 0,
    count_padding: bool = False,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """The mean of each window of NHWC feature maps. With `count_padding`, the padding counts as zeros."""
    return _pool("padded_mean" if count_padding else "mean", x, size, stride, padding, out, device)


def _pool(kind: Pooling, x: Any, size: Any, stride: Any, padding: Any, out: Any, device: Device | None) -> Any:
    size = pair("size", size)
    window = Window.of(size if stride is None else stride, padding)
    if any(max(window.before[axis], window.after[axis]) >= size[axis] for axis in (0, 1)):
        raise ArgumentError(f"'padding' must be less than 'size', which is {size}, or a window would hold no pixel")
    return calling.call(Pool2d, calling.as_arrays({"x": x}, {}), out, device, kind, size, window)
