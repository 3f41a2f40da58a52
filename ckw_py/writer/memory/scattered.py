"""Gathers and scatters, in which each element has coordinates of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

from ckw_py.dtypes import bool_, i64, round_to
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.static.layout import private_layout
from ckw_py.tiles.shapes import check_broadcasts_into
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.types import TileValue, check_fits, number_type
from ckw_py.tiles.writer import TileWriter
from ckw_py.writer import arithmetic, values
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.memory.memory_helpers import MemoryOpHelper, helper_for
from ckw_py.writer.memory.sampling import Sampling
from ckw_py.writer.operand import as_operand
from ckw_py.writer.values import Value


def checked_indices(rec: TileWriter, given: Sequence[Any]) -> list[Any]:
    """For either writer: each as an i64 tile's value. A u64 that is too large must not wrap into the tensor."""
    if not given:
        raise AuthorError("a tensor with no axes has nothing to index; use load or store")
    indices = []
    for operand in map(rec.operand, given):
        index = operand if isinstance(operand, TileValue) else rec.number(operand, number_type(operand))
        if index.dtype.kind not in "iu":
            raise AuthorError(f"an index must be an integer, not {index.dtype}; use // or .astype")
        indices.append(rec.astype(index, i64, saturate=index.dtype.name == "u64"))
    return indices


def with_other(tile: Tile, mask: Any, other: Any) -> Tile:
    """For either writer: a loaded tile, which is 0 where it was masked off, with `other` there."""
    rec = tile._rec
    check_fits(fallback := rec.operand(other), tile.dtype, "the loaded tile")
    if mask is None or repr(fallback) == "0":
        return tile
    if isinstance(fallback, TileValue):
        check_broadcasts_into(fallback.shape, tile._value.shape, "the loaded tile")
        fallback = rec.convert(fallback, tile.dtype)
    else:
        fallback = rec.number(round_to(tile.dtype, fallback), tile.dtype)
    return Tile(rec, rec.apply("where", rec.operand(mask), tile._value, fallback))


class Scattered:
    """One access of a single element for each register."""

    def __init__(self, sampler: Sampling, indices: Any, mask: Any) -> None:
        self._rec = sampler.tensor._rec
        self._single = Sampling(sampler.tensor, (), private_layout(1, 1), sampler._axes)
        self._indices = checked_indices(self._rec, sampler._origin(indices))
        self._shape, self._layout = values.common_frame(self._indices)
        self._rec.check_lanes(self._layout.lane_count)
        self._mask = mask

    def gather(self) -> Tile:
        loaded: list[Any] = [helper.finalize() for helper in self._helpers("load", None)]
        registers = [each._value.registers[0] for each in loaded]
        return Tile(self._rec, values.from_registers(self._single.dtype, self._shape, self._layout, registers, True))

    def scatter(self, tile: Any) -> None:
        rec, tensor = self._rec, self._single.tensor
        tensor._check_scatter()
        source = arithmetic.coerce(rec, as_operand(rec, tile), tensor.dtype, repr(tensor.name))
        with rec.capture() as stores:
            for helper in self._helpers("store", source):
                helper.finalize()
        for statement in guarded(rec.holds_first_copy(self._layout), stores):
            rec.emit(statement)

    def _helpers(self, operation: Any, source: Value | None) -> Iterator[MemoryOpHelper]:
        rec = self._rec
        mask = None if self._mask is None else arithmetic.coerce(rec, as_operand(rec, self._mask), bool_, "a mask")
        for tile, flag, *place in zip(*map(self._elements, (source, mask, *self._indices)), strict=True):
            *outer, y, x = self._single._full_origin(place)
            helper = helper_for(self._single, operation)
            helper.initialize(tile, x, outer[-1] if outer else 0, outer[:-1], mask=flag)
            helper.write_row(0, y)
            yield helper

    def _elements(self, value: Value | None) -> list[Any]:
        if value is None:
            return [None] * len(self._layout.elements(0))
        spread = values.broadcast_into(value, self._shape, self._layout, "the tile of indices")
        return [Tile(self._rec, values.from_scalar(build.elements(*each), value.dtype)) for each in spread.registers]
