"""A user's function of tiles, as part of an operator."""

import inspect
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ckw_py.dtypes import DType, compute_type
from ckw_py.errors import ArgumentError
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.tiles.tile import Tile, record, traced
from ckw_py.tiles.writer import Trace
from ckw_py.writer import arithmetic, values
from ckw_py.writer.operand import as_number
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.registers import RegisterWriter

__all__ = ["Fusion", "constant", "fuse"]


def constant(beside: Tile, dtype: DType, number: Any) -> Tile:
    """For a function that is being fused: a number of its own type, where a plain one would take another tile's."""
    return traced(beside._rec, values.from_number(number, dtype), "constant", beside, dtype, number)


_METHODS: dict[str, Callable[..., Tile]] = {
    "same": lambda tile: tile,
    "astype": lambda tile, dtype, saturate: tile.astype(dtype, saturate=saturate),
    "view": Tile.view,
    "constant": constant,
}


class _Earlier(NamedTuple):
    """One of the function's arguments or, counting on from those, the result of a step."""

    number: int


def fuse(
    name: str, function: Callable[..., Tile], types: Sequence[DType], numbers: dict[int, Any] | None = None
) -> Fusion:
    """Done on every call, so that a function whose captured values have changed gets a new kernel.

    Kernels replay the steps, so they hold exactly what was traced. A replay takes each tile to be of the traced
    type: an f32 accumulator that stands for an f16 product counts as f16, but is not rounded.
    `numbers` are further arguments for the function, by position.
    """
    if not callable(function):
        raise ArgumentError(f"{name!r} must be a function of tiles, not {type(function).__name__}")
    rec = RegisterWriter(None)
    rec.trace = trace = Trace(name)
    tiles = [Tile(rec, values.from_scalar(rec.declare(compute_type(each), 1), each)) for each in types]
    arguments: list[Any] = list(tiles)
    for position, number in (numbers or {}).items():
        arguments.insert(position, number)
    try:
        result = function(*arguments)
    except TypeError:
        _check_arity(name, function, len(arguments))
        raise
    finally:
        rec.root.is_open = False
    places = {id(tile): _Earlier(number) for number, tile in enumerate([*tiles, *(call[2] for call in trace.calls)])}
    if id(result) not in places:
        raise ArgumentError(f"{name!r} must return one tile, made from its arguments, not {type(result).__name__}")
    steps = [
        (step, [each if isinstance(each, DType) else places.get(id(each)) or as_number(each) for each in given])
        for step, given, _ in [*trace.calls, ("same", (result,), None)]
    ]
    # As text, floats would lose a NaN's sign.
    exact = [(step, [struct.pack("d", x) if isinstance(x, float) else x for x in given]) for step, given in steps]
    return Fusion(result.dtype, partial(_replay, tuple(types), steps), repr((tuple(types), exact)))


def _replay(types: Sequence[DType], steps: list[tuple[str, list[Any]]], *given: Tile) -> Tile:
    rec = given[0]._rec
    assert isinstance(rec, Recorder)
    tiles = [Tile(rec, arithmetic.convert(rec, x._read(rec), dtype)) for x, dtype in zip(given, types, strict=True)]
    for name, arguments in steps:
        step = _METHODS.get(name) or partial(record, name)
        tiles.append(step(*(tiles[each.number] if isinstance(each, _Earlier) else each for each in arguments)))
    return tiles[-1]


def _check_arity(name: str, function: Callable[..., Tile], count: int) -> None:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError as error:
        raise ArgumentError(f"{name!r} must take {count} tile{'s' * (count != 1)}: {error}") from None
    except ValueError:  # It has no signature to go by.
        pass
