"""ops.softmax, ops.layer_norm and ops.rms_norm."""

from collections.abc import Callable, Sequence
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library import limits, tilings
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.library.normalisation.kernels import Normalisation, normalise
from ckw_py.library.planning import Array, Planner, as_lines, common_type, inputs_of, recorded, source_of
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.writer.tile import Tile

# Of a softmax that takes its maximum and its sum in one pass, with no compensation.
_MOST_PLAIN_STEPS = 1024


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


def plan_normalisation(
    target: Target, arrays: dict[str, Array], kind: str, axis: int, eps: float, fusion: Fusion | None = None
) -> Plan:
    """`kind` is the operator's name. The arrays are "x", "weight" and "bias" if any, and the epilogue's operands."""
    planner = Planner(kind, target)
    x, *extras = inputs_of(arrays)
    planner.inputs(x, *extras)
    fusion = fusion or Fusion(_result_type({name: each.dtype for name, each in arrays.items()}))
    out = planner.output(arrays.get("out"), fusion.dtype, x.shape)
    extras = [each.broadcast_to(x.shape) for each in extras]
    if 0 in x.shape:
        return planner.finish()
    along, (x, out, *extras) = as_lines([x, out, *extras], axis)
    sources, extras = [source_of(each)[0] for each in extras], [source_of(each)[1] for each in extras]
    run = tilings.run_length(max(x.dtype.itemsize, out.dtype.itemsize), x.moves_in_vectors and out.moves_in_vectors)
    walk = tilings.for_lines(target, along, x.shape[-2:], run, x.dtype, is_reduction=False)
    is_long = kind == "softmax" and x.shape[walk.axis - 2] > _MOST_PLAIN_STEPS * walk.step
    what = Normalisation(kind, fusion, "weight" in arrays, "bias" in arrays, is_long)
    kernel = recorded(normalise, target, what, x.dtype, tuple(sources), len(x.shape), walk)
    scalars = {} if kind == "softmax" else {"eps": eps}
    planner.run(kernel, x=x, out=out, **{f"extra{n}": each for n, each in enumerate(extras)}, **scalars)
    return planner.finish()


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
        limits.check_operands(len(operands))
        types = {name: calling.dtype_of(name, each) for name, each in arrays.items()}
        fusion = fuse("epilogue", epilogue, [_result_type(types), *list(types.values())[own:]])
    return calling.call(plan_normalisation, arrays, out, device, kind, axes[0], eps, fusion)


def _result_type(types: dict[str, DType]) -> DType:
    dtype = types["x"] if types["x"].kind == "f" else dtypes.f32
    return common_type({"x": dtype} | {name: types[name] for name in ("weight", "bias") if name in types})
