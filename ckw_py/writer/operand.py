"""The bridge from what authors hold (tiles, variables, numbers) to what the writer works on."""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import AuthorError, UnhashableError, author_frame
from ckw_py.ir import build
from ckw_py.ir.evaluate import is_formula
from ckw_py.ir.expr import Expr, Op, Symbol, walk
from ckw_py.ir.statements import Let
from ckw_py.static.array import MultiIndex
from ckw_py.static.layout import Layout
from ckw_py.writer import limits, values, variables
from ckw_py.writer.arithmetic import Operand, number_type
from ckw_py.writer.checks.spoilt import Spoilt
from ckw_py.writer.recorder import Recorder, Scope
from ckw_py.writer.values import Value


class DeviceValue:
    """Belongs to one writer and one block, and cannot be looked at from Python."""

    def __init__(self, rec: Recorder, value: Value, scope: Scope | None = None) -> None:
        self._rec, self._value, self._scope = rec, value, scope or rec.scope
        self._is_named = False

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        self._rec.check_not_traced("a tile's shape")
        return self._value.shape

    @property
    def layout(self) -> Layout:
        self._rec.check_not_traced("a tile's layout")
        return self._value.layout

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

    def _storage(self, rec: Recorder) -> Value:
        """The registers themselves, once it is certain that they may be used here."""
        if rec is not self._rec:
            raise AuthorError("this value belongs to another KernelWriter; make it with the writer that uses it")
        rec.check_usable()
        if not self._scope.is_open:
            raise AuthorError(
                f"this value was made in the block at {self._scope.location}, which has ended; to carry a value "
                "out, make a w.var before the block and assign to it with `var[...] = value`"
            )
        if not self._is_named:
            self._adopt_authors_name()
        return self._value

    def _read(self, rec: Recorder) -> Value:
        return self._storage(rec)

    def _adopt_authors_name(self) -> None:
        self._is_named = True
        name = next((name for name, held in author_frame().f_locals.items() if held is self), None)
        if name is not None:
            firsts = list(self._value.registers)[:: self._value.registers.vector_width]
            for (vector, _), each in zip(firsts, variables.register_names(name, self._value), strict=True):
                if type(vector) is Symbol:
                    self._rec.names.setdefault(vector.id, each)


def as_number(given: Any) -> Number | None:
    """NumPy's scalars count as Python's, so that none brings in f64."""
    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        given = given.item()
    return given if isinstance(given, bool | int | float) else None


def as_operand(rec: Recorder, given: Any) -> Operand:
    if isinstance(given, DeviceValue):
        return given._read(rec)
    if (number := as_number(given)) is None:
        if isinstance(given, MultiIndex) and len(given) == 1:
            return as_operand(rec, given[0])
        if type(given) is Spoilt:
            given.refuse()
        raise AuthorError(
            f"expected a tile or a number, not {type(given).__name__}; "
            "load a tensor through a sampler, and make a tile of an array with w.constant"
        )
    return number


def as_scalar(rec: Recorder, given: Any, what: str, kinds: str = "biuf") -> Expr:
    """One value for each work-item, of one of NumPy's `kinds`."""
    operand = as_operand(rec, given)
    if not isinstance(operand, Value):
        operand = values.from_number(operand, number_type(operand))
    if operand.layout.shape != (1, 1):
        raise AuthorError(f"{what} must be one value, not a tile of shape {operand.shape}; index or reduce the tile")
    if operand.dtype.kind not in kinds:
        raise AuthorError(f"{what} must be an integer, not {operand.dtype}; use // or .astype")
    return operand.vectors()[0]


def as_index(rec: Recorder, given: Any, what: str) -> Expr:
    return build.cast(as_scalar(rec, given, what, "iu"), dtypes.i64)


def as_condition(rec: Recorder, given: Any) -> Expr:
    return build.cast(as_scalar(rec, given, "a condition"), dtypes.bool_)


def checked_formula(rec: Recorder, value: Expr, what: str) -> Expr:
    if is_formula(value):
        return value
    if _outgrew_formula(rec, value):
        raise limits.RecordingLimitError(
            f"too much: {what} has a formula past the limit of {limits.FORMULA_NODES} terms and operations, nested "
            f"{limits.FORMULA_DEPTH} deep; simplify it, or work it out on the host and pass it with w.scalar"
        )
    raise AuthorError(f"{what} must be known before the launch; use only arithmetic on dims and scalar arguments")


def _outgrew_formula(rec: Recorder, value: Expr) -> bool:
    """Whether `value` would be a formula if its symbols were written out."""
    lets = [each for scope in rec.scope.chain() for each in scope.statements if type(each) is Let]
    defined = {each.symbol.id: each.value for each in lets if not each.symbol.mutable}
    pending, seen = [value], set()
    for node in (node for each in pending for node in walk([each])):
        if type(node) is Symbol and (definition := defined.get(node.id)) is not None:
            pending += [] if node.id in seen else [definition]
            seen.add(node.id)
        elif not is_formula(replace(node, args=(build.TRUE,) * len(node.args)) if type(node) is Op else node):
            return False
    return True


def is_loaded(given: Any) -> bool:
    return isinstance(given, DeviceValue) and given._value.loaded
