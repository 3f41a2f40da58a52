"""The bridge from what authors hold (tiles, variables, numbers) to what the writer works on."""

from dataclasses import replace
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.builder import FORMULA_DEPTH, FORMULA_NODES
from ckw_py.ir.evaluate import is_formula
from ckw_py.ir.expr import Expr, Op, Symbol, walk
from ckw_py.ir.statements import Let
from ckw_py.static.array import MultiIndex
from ckw_py.tiles.device_value import DeviceValue
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.types import number_type
from ckw_py.tiles.writer import Scope
from ckw_py.writer import limits, values
from ckw_py.writer.arithmetic import Operand
from ckw_py.writer.checks.spoilt import Spoilt
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def as_number(given: Any) -> Number | None:
    """NumPy's scalars count as Python's, so that none brings in f64."""
    if isinstance(given, np.generic | np.ndarray) and given.ndim == 0:
        given = given.item()
    return given if isinstance(given, bool | int | float) else None


def as_operand(rec: Recorder, given: Any) -> Operand:
    if isinstance(given, DeviceValue):
        value: Value = given._read(rec)
        return value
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
            f"too much: {what} has a formula past the limit of {FORMULA_NODES} terms and operations, nested "
            f"{FORMULA_DEPTH} deep; simplify it, or work it out on the host and pass it with w.scalar"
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


def scalar_tile(rec: Recorder, scalar: Expr, scope: Scope | None = None) -> Tile:
    return Tile(rec, values.from_scalar(scalar), scope)
