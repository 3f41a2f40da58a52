"""ops.max_pool2d and ops.avg_pool2d."""

from typing import Any

from ckw_py.dtypes import f32
from ckw_py.errors import ArgumentError
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.window import PaddingLike, PairLike, Window, check_pictures, pair
from ckw_py.library.planning import Array, Planner, recorded
from ckw_py.library.pooling import kernels as pooling
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target

# Up to this many taps, walking through the padding costs less than working out where it ends.
_LARGE_WINDOW = 256


def max_pool2d(
    x: Any,
    size: PairLike,
    *,
    stride: PairLike | None = None,
    padding: PaddingLike = 0,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """The maximum of each window of NHWC pictures. `stride` is `size` unless given, and padding never wins."""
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
    """The mean of each window of NHWC pictures. With `count_padding`, the padding counts as zeros."""
    return _pool("padded_mean" if count_padding else "mean", x, size, stride, padding, out, device)


def _pool(kind: pooling.Pooling, x: Any, size: Any, stride: Any, padding: Any, out: Any, device: Device | None) -> Any:
    size = pair("size", size)
    window = Window.of(size if stride is None else stride, padding)
    if any(max(window.before[axis], window.after[axis]) >= size[axis] for axis in (0, 1)):
        raise ArgumentError(f"'padding' must be less than 'size', which is {size}, or a window would hold no pixel")
    return calling.call(plan_pool2d, calling.as_arrays({"x": x}, {}), out, device, kind, size, window)


def plan_pool2d(target: Target, arrays: dict[str, Array], kind: pooling.Pooling, size: Pair, window: Window) -> Plan:
    planner, x = Planner(f"{kind}_pool2d", target), arrays["x"]
    planner.inputs(x)
    check_pictures(x)
    if 0 in x.shape[1:3]:
        raise ArgumentError(f"'x' has shape {x.shape}, so a window would hold no pixel")
    shape = (x.shape[0], *window.positions(x, size, "size"), x.shape[3])
    out = planner.output(arrays.get("out"), x.dtype if kind == "max" or x.dtype.kind == "f" else f32, shape)
    if 0 not in shape:
        tile = (1, 16 if target.kind == "cpu" else min(8, target.vector_bytes // x.dtype.itemsize))
        kernel = recorded(pooling.pool, kind, x.dtype, out.dtype, tile, size[0] * size[1] > _LARGE_WINDOW)
        planner.run(kernel, x=x, out=out, **window.placement, height=size[0], width=size[1], **window.strides)
    return planner.finish()
