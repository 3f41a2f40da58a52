"""A user's function of tiles, as part of an operator."""

import inspect
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from ckw_py.blocks.functions import Function
from ckw_py.dtypes import DType, compute_type
from ckw_py.errors import ArgumentError
from ckw_py.library.elementwise.kernels.maps import Fusion, Numbers
from ckw_py.tiles.tile import Tile

__all__ = ["Fusion", "fuse"]


def fuse(
    name: str,
    function: Callable[..., Tile],
    types: Sequence[DType],
    numbers: dict[int, Any] | None = None,
    lifts: bool = True,
) -> Fusion:
    """Done on every call, so that a function whose captured values have changed is seen to, unless it has none.

    `numbers` are further arguments for the function, by position. Unless it `lifts` them, floats are built in.
    """
    if not callable(function):
        raise ArgumentError(f"{name!r} must be a function of tiles, not {type(function).__name__}")
    if not numbers and type(function) is FunctionType and _is_self_contained(function):
        return _traced_once(name, function.__code__, tuple(types), lifts)
    return _traced(name, function, types, numbers, lifts)


def _is_self_contained(function: FunctionType) -> bool:
    """Whether its code alone decides what it does, as that of `lambda x, y: x + y` does."""
    code = function.__code__
    has_values = code.co_freevars or function.__defaults__ or function.__kwdefaults__
    return not (has_values or code.co_names or CodeType in map(type, code.co_consts))


@lru_cache(maxsize=256)
def _traced_once(name: str, code: CodeType, types: tuple[DType, ...], lifts: bool) -> Fusion:
    return _traced(name, FunctionType(code, {}), types, None, lifts)


def _traced(
    name: str, function: Callable[..., Tile], types: Sequence[DType], numbers: dict[int, Any] | None, lifts: bool
) -> Fusion:
    def with_numbers(*tiles: Tile) -> Tile:
        arguments: list[Any] = list(tiles)
        for position, number in (numbers or {}).items():
            arguments.insert(position, number)
        try:
            return function(*arguments)
        except TypeError:
            _check_arity(name, function, len(arguments))
            raise

    traced = Function(name, with_numbers, types, lifts)
    lifted = traced.numbers.values()
    held = Numbers(
        tuple(compute_type(dtype) for dtype, _ in lifted), array("d", [value for _, value in lifted]).tobytes()
    )
    return Fusion(traced.dtype, traced, str(traced), held)


def _check_arity(name: str, function: Callable[..., Tile], count: int) -> None:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError as error:
        raise ArgumentError(f"{name!r} must take {count} tile{'s' * (count != 1)}: {error}") from None
    except ValueError:  # It has no signature to go by.
        pass
