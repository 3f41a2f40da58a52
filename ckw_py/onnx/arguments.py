"""The forms in which a run takes its inputs and returns its outputs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx.backend.base import namedtupledict

from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.ops import calling, copy
from ckw_py.runtime import Device, host
from ckw_py.runtime.arguments import describe_array


def by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(given) != len(names):
        raise ArgumentError(f"the model takes the inputs {list(names)}, but got {len(given)}")
    return dict(zip(names, given, strict=True))


def as_input(device: Device, name: str, given: Any, dtype: DType) -> Any:
    """In C order, at an aligned address. A copy keeps the class, which says what kind of array to return."""
    array = calling.as_arrays({name: given}, {})[name]
    if array.dtype != dtype.dtype:
        raise ArgumentError(f"the input {name!r} has type {array.dtype}, but the model takes {dtype.dtype}")
    # A masked array is left for `describe_array` to refuse.
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        is_fit = array.flags.c_contiguous and array.__array_interface__["data"][0] % ALIGNMENT_BYTES == 0
        return array if is_fit else host.aligned_copy(array).view(type(array))
    described = describe_array(name, array, device.queue.context)[0]
    is_fit = array.flags.c_contiguous and not (described.skew or described.offset % ALIGNMENT_BYTES)
    return array if is_fit and described.kind != "svm" else copy(array, device=device)


def named_outputs(names: tuple[str, ...], arrays: Sequence[Any]) -> tuple[Any, ...]:
    outputs: tuple[Any, ...] = _outputs_type(names)(*arrays)
    return outputs


@lru_cache
def _outputs_type(names: tuple[str, ...]) -> Any:
    kind: Any = namedtupledict("Outputs", names)
    # Pickle cannot find a class that was made at run time.
    kind.__reduce__ = lambda self: (named_outputs, (names, tuple(self)))
    return kind
