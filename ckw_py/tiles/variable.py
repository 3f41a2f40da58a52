"""Variables: tiles that can be assigned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any, Self, TypeAlias

from ckw_py.errors import AuthorError, author_frame
from ckw_py.static.array import Mutable
from ckw_py.tiles import bytecode
from ckw_py.tiles.shapes import product_shape
from ckw_py.tiles.tile import Snapshot, Staged, Tile, TileLike, TileOperators, as_factor, record
from ckw_py.tiles.types import TileValue, check_accumulator, check_fits
from ckw_py.tiles.writer import TileWriter

Factor: TypeAlias = TileOperators | Staged


def _in_place(name: str) -> Callable[[Var, TileLike], Var]:
    def method(self: Var, other: TileLike) -> Var:
        self[...] = record(name, self, other)
        return self

    return method


class Var(TileOperators, Mutable):
    """A mutable tile. `var[...]` takes a snapshot, and `var[...] = value` assigns."""

    _assigned_at: tuple[FrameType | None, int] = None, 0

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ifloordiv__, __imod__ = _in_place("divide"), _in_place("floor_divide"), _in_place("remainder")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")
    __ilshift__, __irshift__, __ipow__ = _in_place("left_shift"), _in_place("right_shift"), _in_place("power")

    def __getitem__(self, key: Any) -> Tile:
        snapshot = Snapshot(self._rec, self._rec.snapshot(self._storage(self._rec), key))
        snapshot._is_whole = snapshot._value.shape == self._value.shape
        return snapshot

    def __copy__(self) -> Var:
        return Var(self._rec, self._rec.variable(self._read(self._rec)))

    def __setitem__(self, key: Any, value: TileLike) -> None:
        rec, frame = self._rec, author_frame()
        earlier, offset = value._assigned_at if isinstance(value, Var) else (None, 0)
        if earlier is frame and bytecode.listing(frame.f_code).shares_values(offset, frame.f_lasti):
            raise AuthorError(
                "this statement has already assigned the variable that it now reads; "
                "take snapshots on the right, as in `a[...], b[...] = b[...], a[...]`"
            )
        self._assigned_at = frame, frame.f_lasti
        place, source = self._storage(rec), rec.operand(value)
        check_fits(source, self.dtype, "the variable")
        rec.assign(place, key, source)
        self._note(source)

    def __imatmul__(self, other: TileOperators) -> Self:  # type: ignore[override]
        self[...] = self @ other
        return self

    def mma(self, left: Factor, right: Factor) -> None:
        """Adds `left @ right`. Transpose either operand with `.T`.

        Staged f16, bf16 or i8 blocks go through tensor cores if this variable has `w.mma_layout`. Then `left` may
        also be an f16 or bf16 tile in that layout. Anything else uses fused multiply-adds.
        """
        rec = self._rec
        staged = isinstance(right, Staged)
        operands = [
            each._usable(rec) if staged and isinstance(each, Staged) else as_factor(rec, each) for each in (left, right)
        ]
        product_shape(operands[0].shape, operands[1].shape, self._value.shape)
        check_accumulator(self.dtype)
        rec.accumulate(self._storage(rec), *operands)
        self._note(*operands)

    @property
    def T(self) -> Tile:
        return self[...].T

    def _read(self, rec: TileWriter) -> TileValue:
        return rec.snapshot(self._storage(rec))

    def _note(self, *sources: Any) -> None:
        """A staged block has no flag, as it is always loaded."""
        if any(getattr(each, "loaded", not isinstance(each, int | float)) for each in sources):
            self._value = replace(self._value, loaded=True)
