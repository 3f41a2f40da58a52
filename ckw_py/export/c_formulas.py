"""Formulas as C statements, with the meaning that ir/semantics.py gives them."""

import math
import re

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ExportError
from ckw_py.export import c_text
from ckw_py.ir.expr import Const, Expr, Op, Param
from ckw_py.ir.semantics import landing_type
from ckw_py.templates import templates

_ON_ANY = {
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "logical_not": "!{a}",
    "where": "{0} ? {1} : {2}",
}
_ON_INTEGERS = {
    name: f"ckw_{name}({{0}}, {{1}}, {{flag}})"
    for name in ("add", "subtract", "multiply", "floor_divide", "left_shift")
} | {
    "remainder": "ckw_remainder({0}, {1})",
    "right_shift": "ckw_right_shift({0}, {1})",
    "power": "ckw_power({0}, (uint64_t){1}, {1} < 0, {flag})",
    "negative": "ckw_subtract(0, {0}, {flag})",
    "absolute": "{0} < 0 ? ckw_subtract(0, {0}, {flag}) : {0}",
    "minimum": "{a} < {b} ? {0} : {1}",
    "maximum": "{a} > {b} ? {0} : {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
}
_ON_U64 = _ON_INTEGERS | {
    "floor_divide": "{b} ? {a} / {b} : 0",
    "remainder": "{b} ? {a} % {b} : 0",
    "right_shift": "{b} < 64 ? {a} >> {b} : 0",
    "power": "ckw_power({0}, {b}, 0, {flag})",
    "absolute": "{0}",
}
# These are exact in double, and the result is rounded to the formula's type.
_ON_FLOATS = {name: f"{name}({{0}})" for name in ("floor", "ceil", "trunc", "rint")} | {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "minimum": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "maximum": "{0} > {1} || isnan({0}) ? {0} : {1}",
}


def c_type(dtype: DType) -> str:
    """What a caller passes for a scalar."""
    if dtype.kind == "f":
        return "double" if dtype is dtypes.f64 else "float"
    return "int" if dtype.kind == "b" else f"{'u' * (dtype.kind == 'u')}int{8 * dtype.itemsize}_t"


class Statements:
    """Each value gets a variable once: a float, a double or else an int64_t."""

    def __init__(self, fields: dict[str, str]) -> None:
        self.lines: list[str] = []
        self._fields = fields
        self._variables: dict[Expr, str] = {}

    def value(self, expr: Expr) -> str:
        if expr not in self._variables:
            dtype, text = expr.dtype, self._spell(expr)
            if dtype in dtypes.HALVES:
                raise ExportError(f"a shape, precondition or launch size rounds to {dtype}, which C lacks; use f32")
            name = self._variables[expr] = f"v{len(self._variables)}"
            if dtype.kind == "f":  # Being volatile, it is never fused with the next operation.
                self.lines.append(f"const volatile {c_type(dtype)} {name} = ({c_type(dtype)})({text});")
            else:
                held = f"({text}) != 0" if dtype.kind == "b" else f"(int64_t)({c_type(dtype)})({text})"
                self.lines.append(f"const int64_t {name} = {text if dtype is dtypes.i64 else held};")
        return self._variables[expr]

    def bits(self, expr: Expr) -> str:
        """A uint64_t whose low bytes are the value."""
        value = self.value(expr)
        return f"ckw_{c_type(expr.dtype)}_bits({value})" if expr.dtype.kind == "f" else f"(uint64_t){value}"

    def _spell(self, expr: Expr) -> str:
        if isinstance(expr, Param):
            return f"arguments->{self._fields[expr.name]}"
        if isinstance(expr, Const):
            if expr.dtype.kind != "f":
                return c_text.integer(int(expr.value))
            number = float(expr.value)
            return number.hex() if math.isfinite(number) else repr(number).replace("inf", "infinity").upper()
        assert isinstance(expr, Op)
        args = [self.value(each) for each in expr.args]
        ordered = [
            f"(uint64_t){self.value(each)}" if each.dtype is dtypes.u64 else self.value(each) for each in expr.args
        ]
        if expr.name in ("logical_and", "logical_or"):
            return (" && " if expr.name == "logical_and" else " || ").join(args)
        if expr.name in ("cast", "saturate"):
            return _convert(ordered[0], expr.args[0].dtype, expr.dtype, expr.name == "saturate")
        by_type = _ON_FLOATS if expr.dtype.kind == "f" else _ON_U64 if expr.dtype is dtypes.u64 else _ON_INTEGERS
        flag = "&overflow" if expr.dtype is dtypes.i64 else "&wrapped"
        return (_ON_ANY | by_type)[expr.name].format(*args, a=ordered[0], b=ordered[-1], flag=flag)


def helpers(lines: list[str]) -> list[str]:
    """What the lines of some `Statements` need before them."""
    text, needed = "\n".join(lines), []
    # A helper calls only those before it.
    for name, helper in reversed(templates("host/formulas.c").items()):
        if f"{name}(" in text:
            needed.append(helper.template)
            text += helper.template
    uses_math = re.search(r"\b(floor|ceil|trunc|rint|fabs|isnan|INFINITY|NAN)\b", text)
    return ["#include <math.h>"] * bool(uses_math) + needed[::-1]


def _convert(value: str, source: DType, result: DType, saturate: bool) -> str:
    if result.kind not in "iu":
        return value
    if source.kind == "f":
        low, high = dtypes.INTEGER_RANGE[result if saturate else landing_type(result)]
        return f"ckw_saturate({value}, {c_text.integer(low)}, UINT64_C({high}))"
    low, high = dtypes.INTEGER_RANGE[result]
    if not saturate or source.kind == "b":
        return f"(int64_t){value}"
    if source is dtypes.u64:
        return f"(int64_t)({value} < UINT64_C({high}) ? {value} : UINT64_C({high}))"
    return f"ckw_least(ckw_most({value}, {c_text.integer(low)}), {c_text.integer(min(high, 2**63 - 1))})"
