"""What both writers have: control flow, and the checks that end a recording."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.array import MultiIndex, NotOneValue, static_size
from ckw_py.tiles.tile import Tile, TileLike
from ckw_py.writer import control
from ckw_py.writer.operand import as_condition, as_index, is_loaded
from ckw_py.writer.recorder import Recorder


class Indices(NotOneValue, tuple[Tile, ...]):
    __slots__ = ()
    _FIX = "unpack it, as in `(columns,) = w.indices(...)`"


class GridOrigin(MultiIndex):
    """With one axis it stands for its coordinate, so `if origin:` must not ask whether it has axes."""

    def __bool__(self) -> bool:
        return bool(self[0] if len(self) == 1 else len(self))

    def __getitem__(self, index: Any) -> Any:
        return MultiIndex(self._items[index]) if isinstance(index, slice) else super().__getitem__(index)

    def __repr__(self) -> str:
        return repr(self[:])


class Writer:
    _rec: Recorder

    def range(
        self, start: TileLike, stop: TileLike | None = None, step: TileLike = 1, /, *, unroll: int = 0
    ) -> Iterable[Tile]:
        """A loop on the device, with the arguments of Python's range. Its body is recorded once."""
        bounds = (0, start, step) if stop is None else (start, stop, step)
        first, last, stride = (self._index(each, "a loop's bound") for each in bounds)
        if build.value_of(stride) == 0:
            raise AuthorError("a loop's step cannot be 0")
        return control.Range(self._rec, first, last, stride, static_size("unroll", unroll), any(map(is_loaded, bounds)))

    def loop(self) -> Iterable[Tile]:
        """A loop on the device that runs until `break_` or `return_`. Its counter starts at 0."""
        return control.Range(self._rec, build.ZERO, control.ENDLESS, build.ONE, unroll=0, loaded=False)

    def when(self, condition: TileLike) -> AbstractContextManager[None]:
        """`with w.when(condition):` runs its block on the device only if the condition holds."""
        return control.Branch(self._rec, self._condition(condition), follows=False)

    def elsewhen(self, condition: TileLike) -> AbstractContextManager[None]:
        """Like `when`, but only if no earlier branch of its chain was taken."""
        return control.Branch(self._rec, self._condition(condition), follows=True)

    def otherwise(self) -> AbstractContextManager[None]:
        """The block for when no branch of the chain was taken."""
        return control.Branch(self._rec, None, follows=True)

    def break_(self) -> None:
        """Leaves the innermost device loop."""
        control.jump(self._rec, "break")

    def continue_(self) -> None:
        """Goes on to the innermost device loop's next step."""
        control.jump(self._rec, "continue")

    def return_(self) -> None:
        """Ends this work-item, or in a BlockWriter this block."""
        control.jump(self._rec, "return")

    def _index(self, given: Any, what: str) -> Expr:
        return self._rec.bind(as_index(self._rec, given, what))

    def _condition(self, given: Any) -> Expr:
        return self._rec.bind(as_condition(self._rec, given))

    def _check_outside_blocks(self) -> None:
        self._rec.check_usable()
        if self._rec.scope is not self._rec.root:
            raise AuthorError(
                "a requirement is checked before the launch, whichever device blocks then run; "
                "move it out of this one, and join the block's condition to it with |"
            )

    def _check_complete(self) -> None:
        rec = self._rec
        rec.check_usable()
        if rec.scope is not rec.root:
            raise AuthorError("this device block is still open at finish(); let it run to its end", rec.scope.location)
        for error in filter(None, [*rec.unfinished, *rec.lost_updates.values()]):
            raise error

    def _close(self) -> None:
        for check in self._rec.spoilt:
            check(True)
        self._rec.root.is_open = False
