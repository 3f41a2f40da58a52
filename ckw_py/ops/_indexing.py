"""ops.pad, ops.concat and ops.gather."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.launching.scalars import read_scalar
from ckw_py.library import limits
from ckw_py.library.convolution.window import is_integer
from ckw_py.library.indexing import kernels
from ckw_py.library.indexing.op import Concat, Gather, Pad
from ckw_py.library.planning import recorded
from ckw_py.ops import calling
from ckw_py.runtime import mirror
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device


def pad(
    x: Any, widths: Any, mode: str = "constant", *, fill: Number = 0, out: Any = None, device: Device | None = None
) -> Any:
    """NumPy's pad, in the mode "constant", "edge", "reflect" or "wrap". A negative width crops first.

    `widths` is one number, one pair (before, after), or a pair for each axis. `fill` is the constant.
    """
    arrays = calling.as_arrays({"x": x}, {})
    rank = len(arrays["x"].shape)
    try:
        pairs = np.broadcast_to(np.array(widths, object), (rank, 2))
    except ValueError:
        pairs = None
    if pairs is None or not all(map(is_integer, pairs.flat)):
        raise ArgumentError(f"'widths' is {widths!r}, but must be an integer, a pair of them, or {rank} pairs")
    calling.check_choice("mode", mode, kernels.PAD_MODES)
    number = _element("fill", fill, arrays["x"])
    return calling.call(Pad, arrays, out, device, tuple((int(a), int(b)) for a, b in pairs), mode, number)


def concat(arrays: Sequence[Any], axis: int = 0, *, out: Any = None, device: Device | None = None) -> Any:
    """The arrays joined along `axis`, in their common type."""
    if not isinstance(arrays, list | tuple) or not arrays:
        raise ArgumentError("'arrays' must be a list or tuple of at least one array")
    limits.check_parts(len(arrays))
    named = calling.as_arrays({f"arrays[{number}]": each for number, each in enumerate(arrays)}, {})
    axis = calling.as_axis("axis", axis, len(named["arrays[0]"].shape))
    return calling.call(Concat, named, out, device, axis)


def gather(
    x: Any, indices: Any, axis: int = 0, *, fill: Number | None = None, out: Any = None, device: Device | None = None
) -> Any:
    """NumPy's take, where a negative index counts from the end.

    An index out of range gives `fill`. With no `fill` it raises OutOfBoundsError before anything is written, for
    which a call with indices on the device has to wait.
    """
    if isinstance(indices, list | tuple) and not indices:
        indices = np.empty(0, np.int64)
    arrays = calling.as_arrays({"x": x, "indices": indices}, {})
    axis = calling.as_axis("axis", axis, len(arrays["x"].shape))
    if calling.dtype_of("indices", arrays["indices"]).kind not in "iu":
        raise ArgumentError(f"'indices' is {arrays['indices'].dtype}, but must be of an integer type")
    if fill is None:
        _check_indices(
            arrays["indices"], arrays["x"].shape[axis], calling.device_for({"indices": arrays["indices"]}, device)
        )
    number = _element("fill", 0 if fill is None else fill, arrays["x"])
    return calling.call(Gather, arrays, out, device, axis, number)


class _Float(float):
    """As a key for plans, it tells the two zeros apart and finds NaN again."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, float) and self.hex() == other.hex()

    def __hash__(self) -> int:
        return hash(self.hex())


def _element(name: str, given: Any, x: Any) -> Number:
    dtype = calling.dtype_of("x", x)
    number = read_scalar(name, dtype, given)
    return _Float(dtypes.round_to(dtype, number)) if dtype.kind == "f" else number


def _check_indices(indices: Any, extent: int, device: Device) -> None:
    if not indices.size:
        return
    if not isinstance(indices, np.ndarray):
        finder = _finder(device, calling.dtype_of("indices", indices), len(indices.shape))
        if not finder(indices, extent=extent).get():
            return
        indices = mirror.to_host(device.queue, indices)
    if not -extent <= int(indices.min()) <= int(indices.max()) < extent:
        place = tuple(np.argwhere((indices < -extent) | (indices >= extent))[0].tolist())
        raise OutOfBoundsError(
            f"'indices' holds {indices[place]} at {place}, which is out of range for an axis of {extent} elements"
        )


@lru_cache(maxsize=64)
def _finder(device: Device, index_type: DType, rank: int) -> CompiledKernel:
    return device.compile(recorded(kernels.find_out_of_range, index_type, rank))
