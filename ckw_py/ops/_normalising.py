"""ops.softmax, ops.layer_norm and ops.rms_norm."""

from collections.abc import Callable, Sequence
from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.fusion import fuse
from ckw_py.library.normalisation.op import Normalise, normalised_type
from ckw_py.ops import calling
from ckw_py.runtime.device import Device
from ckw_py.tiles.tile import Tile


def softmax(
    x: Any,
    axis: int = -1,
    *,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(exp(x) / sum(exp(x), axis), *operands)`, without overflow."""
    return _call("softmax", calling.as_arrays({"x": x}, {}), axis, 0.0, epilogue, operands, out, device)


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue((x - mean) / sqrt(variance + eps) * weight + bias, *operands)`, over the last axis."""
    arrays = calling.as_arrays({"x": x}, {"weight": weight, "bias": bias})
    return _call("layer_norm", arrays, -1, eps, epilogue, operands, out, device)


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-5,
    *,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(x / sqrt(mean(x * x) + eps) * weight, *operands)`, over the last axis."""
    return _call("rms_norm", calling.as_arrays({"x": x}, {"weight": weight}), -1, eps, epilogue, operands, out, device)


def _call(
    kind: str, arrays: dict[str, Any], axis: Any, eps: Any, epilogue: Any, operands: Any, out: Any, device: Any
) -> Any:
    if not (rank := len(arrays["x"].shape)):
        raise ArgumentError("'x' must have at least one axis")
    if len(axes := calling.as_axes("axis", axis, rank)) != 1:
        raise ArgumentError(f"'axis' must be one axis, not {axis!r}")
    if not (eps := calling.as_float("eps", eps)) >= 0:
        raise ArgumentError(f"'eps' must be 0 or more, not {eps}")
    own, fusion = len(arrays), None
    arrays = calling.with_operands(arrays, epilogue, operands)
    if epilogue is not None:
        types = {name: calling.dtype_of(name, each) for name, each in arrays.items()}
        fusion = fuse("epilogue", epilogue, [normalised_type(types), *list(types.values())[own:]])
    return calling.call(Normalise, arrays, out, device, kind, axes[0], eps, fusion)
