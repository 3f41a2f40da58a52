"""Other libraries' arrays. They are launched as NumPy views of their memory, and results go back in kind."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.runtime import dlpack
from ckw_py.runtime.arguments import ARRAY_TYPES, DeviceArray

# The usual arguments, which need no `adopt`.
NATIVE_TYPES = frozenset({*ARRAY_TYPES, int, float})


class _View(np.ndarray[Any, Any]):
    # What the caller passed. A view or a copy of this view has none.
    original: Any = None


class _TensorView(_View):
    """Of a PyTorch tensor."""


_VIEW_TYPES = frozenset({_View, _TensorView})


def adopt(name: str, given: Any) -> Any:
    """A view of another library's array. Anything else is returned as it is."""
    if isinstance(given, np.ndarray | np.generic | DeviceArray):
        return given
    view: _View
    try:
        # Whoever holds a tensor has imported PyTorch.
        if isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ())):
            view = _tensor_memory(name, given).view(_TensorView)
        elif (memory := _memory(name, given)) is not None:
            view = memory.view(_View)
        else:
            return given
    except ArgumentError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name!r} cannot share its memory: {error}") from None
    view.original = given
    return view


def adopt_all(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: adopt(name, given) for name, given in arguments.items()}


def as_returned(values: list[Any], allocated: Iterable[int]) -> list[Any]:
    """A launch's arguments as the caller gets them back. Those at the places `allocated` were not passed."""
    if _VIEW_TYPES.isdisjoint(map(type, values)):
        return values
    as_tensors = {*allocated} if _TensorView in map(type, values) else ()
    return [
        x.original if isinstance(x, _View) else _as_tensor(x) if slot in as_tensors else x
        for slot, x in enumerate(values)
    ]


def _memory(name: str, given: Any) -> NDArray[Any] | None:
    # The buffer protocol comes first, since an older DLPack cannot say that an array is read-only.
    try:
        return np.asarray(memoryview(given))
    except (BufferError, TypeError, ValueError):
        return dlpack.view(name, given) if hasattr(given, "__dlpack__") else None


def _tensor_memory(name: str, tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ArgumentError(f"{name!r} is on another device ({tensor.device}); move it to the CPU with .cpu()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name!r} requires a gradient, which a kernel does not give; pass its .detach(), or use torch.no_grad()"
        )
    is_bf16 = tensor.dtype == torch.bfloat16
    memory: NDArray[Any] = (tensor.view(torch.int16) if is_bf16 else tensor).numpy()
    return memory.view(dtypes.bf16.dtype) if is_bf16 else memory


def _as_tensor(array: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(array, np.ndarray):
        return array
    if array.dtype == dtypes.bf16.dtype:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
