"""ops.resize, with the coordinate conventions of ONNX's Resize."""

from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.resize.op import COORDINATES, ROUNDINGS, Resize, as_written, place
from ckw_py.ops import calling
from ckw_py.runtime.device import Device


def resize(
    x: Any,
    size: Any = None,
    *,
    scale: Any = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """NHWC feature maps at a new `size`, or at floor(size * `scale`). Each is one number or (height, width).

    `mode` is "nearest" or "bilinear". `coordinates` and `rounding` take the values of ONNX's
    coordinate_transformation_mode and nearest_mode.
    """
    arrays = calling.as_arrays({"x": x}, {})
    shape = arrays["x"].shape
    if len(shape) != 4:
        raise ArgumentError(f"'x' has shape {shape}, but must be (batch, height, width, channels)")
    if (size is None) == (scale is None):
        raise ArgumentError("give either 'size' or 'scale'")
    calling.check_choice("mode", mode, ("nearest", "bilinear"))
    calling.check_choice("coordinates", coordinates, COORDINATES)
    calling.check_choice("rounding", rounding, ROUNDINGS)
    name, given, read = ("size", size, calling.as_integer) if scale is None else ("scale", scale, _as_scale)
    pair = tuple([read(name, each) for each in (given if isinstance(given, list | tuple) else (given, given))])
    if len(pair) != 2 or not all(0 <= each < 2**31 for each in pair):
        raise ArgumentError(f"{name!r} is {given!r}, but must be one number or two, finite and not negative")
    rows, columns = (place(shape[1 + n], pair[n], scale is not None, coordinates) for n in (0, 1))
    return calling.call(Resize, arrays, out, device, rows, columns, rounding if mode == "nearest" else None)


def _as_scale(name: str, given: Any) -> float:
    return calling.as_float(name, as_written(given))
