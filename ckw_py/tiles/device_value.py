"""What tiles and variables have in common: an owner, a lifetime, and no value that Python can see."""

from typing import Any, NoReturn

from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError, UnhashableError, author_frame
from ckw_py.static.layout import Layout
from ckw_py.tiles.types import TileValue
from ckw_py.tiles.writer import Scope, TileWriter


class DeviceValue:
    """Belongs to one writer and one block, and cannot be looked at from Python."""

    def __init__(self, rec: TileWriter, value: TileValue, scope: Scope | None = None) -> None:
        self._rec, self._scope = rec, scope or rec.scope
        self._value: Any = value
        self._is_named = False

    @property
    def dtype(self) -> DType:
        dtype: DType = self._value.dtype
        return dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        self._rec.check_not_traced("a tile's shape")
        return self._rec.shape_of(self._value)

    @property
    def layout(self) -> Layout:
        self._rec.check_not_traced("a tile's layout")
        return self._rec.layout_of(self._value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, shape={self._value.shape})"

    def __bool__(self) -> NoReturn:
        raise AuthorError(
            "Python cannot branch on a value that exists only on the device; use `with w.when(condition):` or "
            "ckw.where, and &, |, ~, ckw.minimum and ckw.maximum in place of and, or, not, min and max"
        )

    def __hash__(self) -> NoReturn:
        raise UnhashableError(
            "this value exists only on the device, so Python cannot look it up in a dict or a set; "
            "choose with ckw.where or w.when, or use id(tile) as the key to remember the tile itself"
        )

    def __index__(self) -> NoReturn:
        raise AuthorError(
            "this value exists only on the device, so Python cannot use it as a number; "
            "loop with w.range, convert with .astype, and use ckw's math functions"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise AuthorError("this value exists only on the device, so it cannot become an array or a constant")

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.__index__()

    def _storage(self, rec: TileWriter) -> Any:
        """The value itself, once it is certain that they may be used here."""
        if rec is not self._rec:
            raise AuthorError("this value belongs to another writer; make it with the one that uses it")
        rec.check_usable()
        if not self._scope.is_open:
            raise AuthorError(
                f"this value was made in the block at {self._scope.location}, which has ended; to carry a value "
                "out, make a w.var before the block and assign to it with `var[...] = value`"
            )
        if not self._is_named and not rec.elementwise_function:
            self._adopt_authors_name()
        return self._value

    def _read(self, rec: TileWriter) -> Any:
        return self._storage(rec)

    def _adopt_authors_name(self) -> None:
        self._is_named = True
        name = next((name for name, held in author_frame().f_locals.items() if held is self), None)
        if name is not None:
            self._rec.give_name(self._value, name)
