"""A size class's sizes and conditions as formulas, which C works out as it does a kernel's."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.ir.expr import Const, Expr, Op, Param
from ckw_py.sizes import Size, SizeClass

_ARITHMETIC = {ast.Add: "add", ast.Mult: "multiply", ast.FloorDiv: "floor_divide", ast.Mod: "remainder"}
# With whether the operands change places.
_COMPARISONS = {
    ast.Lt: ("less", False),
    ast.LtE: ("less_equal", False),
    ast.Gt: ("less", True),
    ast.GtE: ("less_equal", True),
    ast.Eq: ("equal", False),
    ast.NotEq: ("not_equal", False),
}


class SizeFormulas:
    """`dims` are the names of the class's first dims. Any others have one value."""

    def __init__(self, size_class: SizeClass, dims: Sequence[str]) -> None:
        self._class, self._dims = size_class, [Param(dtypes.i64, 1, None, "dim", name) for name in dims]
        self._read: dict[str, Expr] = {}

    def of(self, size: Any) -> int | Expr:
        return self._parse(size.code) if type(size) is Size else int(size)

    def condition(self) -> Expr:
        """Ask only once planning is over."""
        terms = [Const(dtypes.bool_, 1, None, True), *map(self._parse, self._class._conditions)]
        for dim, span in zip(self._dims, self._class._ranges, strict=False):
            terms += [_test("less_equal", _number(span[0]), dim), _test("less_equal", dim, _number(span[-1]))]
        return _test("logical_and", *terms)

    def _parse(self, code: str) -> Expr:
        if code not in self._read:
            self._read[code] = self._formula(ast.parse(code, mode="eval").body)
        return self._read[code]

    def _formula(self, node: ast.expr) -> Expr:
        match node:
            case ast.Name(atom):
                return self._parse(self._class._atoms[int(atom[1:])].code)
            case ast.Subscript(_, ast.Constant(int(place))):
                return self._dims[place]
            case ast.BinOp(ast.Constant(1), ast.Mult(), right):
                return self._formula(right)
            case ast.BinOp(left, operator, right):
                return Op(dtypes.i64, 1, None, _ARITHMETIC[type(operator)], (self._formula(left), self._formula(right)))
            case ast.Call(ast.Name("max"), operands):
                return Op(dtypes.i64, 1, None, "maximum", tuple(map(self._formula, operands)))
            case ast.UnaryOp(ast.Not(), operand):
                return _test("logical_not", self._formula(operand))
            case ast.Compare(left, [comparison], [right]):
                name, is_turned = _COMPARISONS[type(comparison)]
                return _test(name, *map(self._formula, (right, left) if is_turned else (left, right)))
        return _number(ast.literal_eval(node))


def evaluate_all(formula: Expr, dims: Mapping[str, Any]) -> Any:
    """One of these formulas, for an array of values of each dim."""
    if isinstance(formula, Const | Param):
        return formula.value if isinstance(formula, Const) else dims[formula.name]
    assert isinstance(formula, Op)
    result, *others = (evaluate_all(each, dims) for each in formula.args)
    function = getattr(np, formula.name)
    with np.errstate(divide="ignore"):  # A divisor may be 0 outside the class.
        for other in others:
            result = function(result, other)
    return function(result) if formula.name == "logical_not" else result


def _number(value: int) -> Expr:
    return Const(dtypes.i64, 1, None, value)


def _test(name: str, *operands: Expr) -> Expr:
    return Op(dtypes.bool_, 1, None, name, operands)
