"""From an operator's call to its plan, and on to a device."""

from collections.abc import Callable, Collection, Hashable
from functools import partial
from operator import index
from typing import Any

import numpy as np

from ckw_py import dtypes, progress
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError, AuthorError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library import limits
from ckw_py.library.arrays import Array
from ckw_py.library.op import Op
from ckw_py.ops import tuned
from ckw_py.runtime import foreign, winners
from ckw_py.runtime.arguments import ARRAY_TYPES, DeviceArray, fingerprint, not_an_array
from ckw_py.runtime.compiled import CompiledKernel, CompiledOperator
from ckw_py.runtime.device import Device, device_of
from ckw_py.runtime.kept import Kept
from ckw_py.tuning import searching

_CALLS_KEPT = 1024
_plans: Kept[CompiledKernel] = Kept(_CALLS_KEPT)
# Calls that have been checked before.
_repeats: Kept[Callable[[dict[str, Any]], Any]] = Kept(_CALLS_KEPT)


def as_arrays(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    arrays = {}
    for name, given in (required | optional).items():
        if given is not None or name in required:
            arrays[name] = given if type(given) in ARRAY_TYPES else _as_array(name, given)
    return arrays


def as_output(given: Any) -> Any:
    if not isinstance(given, ARRAY_TYPES) and not isinstance(given := foreign.adopt("out", given), ARRAY_TYPES):
        raise not_an_array("out", given)
    return given


def with_operands(arrays: dict[str, Any], epilogue: object, operands: Any) -> dict[str, Any]:
    """The arrays, followed by those that an epilogue reads."""
    if not isinstance(operands, (list, tuple)) or (operands and epilogue is None):
        raise ArgumentError("'operands' must be a tuple of arrays, and needs an 'epilogue' that takes their tiles")
    if not operands:
        return arrays
    limits.check_operands(len(operands))
    return arrays | as_arrays({f"operands[{n}]": each for n, each in enumerate(operands)}, {})


def as_axes(name: str, given: Any, rank: int) -> tuple[int, ...]:
    """An axis or a sequence of them, counted from the front."""
    if type(given) is int and -rank <= given < rank:
        return (given % rank,)
    try:
        axes = [index(axis) for axis in (given if isinstance(given, (list, tuple)) else [given])]
    except TypeError:
        raise ArgumentError(f"{name!r} must be an integer or a tuple of them, not {given!r}") from None
    found = tuple([axis % rank for axis in axes if -rank <= axis < rank])
    if len(set(found)) != len(axes):
        raise ArgumentError(f"{name!r} is {given!r}, but must name different axes of an array that has {rank}")
    return found


def as_axis(name: str, given: Any, rank: int) -> int:
    return as_axes(name, as_integer(name, given), rank)[0]


def as_float(name: str, given: Any) -> float:
    if not isinstance(given, (float, int, np.floating, np.integer)):
        raise ArgumentError(f"{name!r} must be a number, not {type(given).__name__}")
    return float(given)


def as_integer(name: str, given: Any) -> int:
    try:
        return index(given)
    except TypeError:
        raise ArgumentError(f"{name!r} must be an integer, not {given!r}") from None


def as_type(name: str, given: Any) -> DType:
    try:
        return dtypes.as_dtype(given)
    except AuthorError as error:
        raise ArgumentError(f"{name!r}: {error.args[0]}") from None


def check_choice(name: str, given: Any, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise ArgumentError(f"{name!r} is {given!r}, but must be one of {', '.join(map(repr, choices))}")


def dtype_of(name: str, array: Any) -> DType:
    return dtypes.BY_NUMPY.get(array.dtype) or describe(name, array.dtype, (), (), 0).dtype


def call(kind: Callable[..., Op], arrays: dict[str, Any], out: Any, device: Device | None, *settings: Hashable) -> Any:
    """Runs the Op `kind(*settings)`, which a repeated call has no time to make."""
    if out is not None:
        arrays["out"] = as_output(out)
    device, search, facts = device_for(arrays, device), searching.active.get(), fingerprint(arrays)
    key = device, kind, settings, facts
    if facts and not search and (repeat := _repeats.get(key)):
        return repeat(arrays)
    # A NumPy array that goes to a GPU lands at the start of a buffer.
    signature = tuple(
        [
            (name, x.dtype, x.shape, x.strides, x.offset % ALIGNMENT_BYTES if isinstance(x, DeviceArray) else 0)
            for name, x in arrays.items()
        ]
    )
    if search:
        tuned.tune(search, device, kind(*settings), {each[0]: describe(*each) for each in signature}, arrays)
    compiled = _compiled(device, kind, signature, settings)
    if not facts:
        return compiled(**arrays)
    return _repeats.add(key, compiled._repeater(arrays), *compiled._weight)(arrays)


def device_for(arrays: dict[str, Any], device: Device | None) -> Device:
    if device is None:
        for each in arrays.values():
            if isinstance(each, DeviceArray) and each.queue is not None:
                return device_of(each.queue)
        return Device.default()
    if not isinstance(device, Device):
        raise ArgumentError(f"'device' must be a ckw.Device, not {type(device).__name__}")
    return device


def describe(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...], skew: int) -> Array:
    if dtype not in dtypes.BY_NUMPY:
        raise ArgumentError(f"{name!r} has type {dtype}, which is not supported; convert it with .astype")
    array = Array.fresh(name, dtypes.BY_NUMPY[dtype], tuple(map(int, shape)))
    # The runtime copies a NumPy array whose strides are not whole elements into C order.
    if 0 in shape or any(stride % dtype.itemsize for n, stride in zip(shape, strides, strict=True) if n > 1):
        return array
    return array._replace(strides=tuple(int(stride) // dtype.itemsize for stride in strides), starts_aligned=not skew)


def _compiled(
    device: Device, kind: Callable[..., Op], signature: tuple[Any, ...], settings: tuple[Hashable, ...]
) -> CompiledKernel:
    key = device, kind, signature, settings
    if (kept := _plans.get(key)) is None:
        arrays = {each[0]: describe(*each) for each in signature}
        op = kind(*settings)
        with progress.waiting("planning", op.name):
            kept = CompiledOperator(device._session, partial(tuned.plan, device, op, arrays))
        _plans.add(key, kept, *kept._weight)
    return kept


winners.on_change.extend([_plans.clear, _repeats.clear])


def _as_array(name: str, given: Any) -> Any:
    if isinstance(given := foreign.adopt(name, given), DeviceArray):
        return given
    try:
        return np.asanyarray(given)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name!r} is not an array: {error}") from None
