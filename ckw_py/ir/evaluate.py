"""Formulas of dims and scalar arguments, worked out or written out on the host."""

from collections.abc import Mapping

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.ir.expr import Const, Expr, Op, Param, walk
from ckw_py.ir.semantics import compute, compute_on_sizes
from ckw_py.sizes import any_free

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "scale": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "logical_and": "&",
    "logical_or": "|",
}


def is_formula(expr: Expr) -> bool:
    """Whether the host can work `expr` out before a launch."""
    return all(
        type(node) is Const
        or (type(node) is Param and node.kind in ("dim", "scalar"))
        or (type(node) is Op and compute(node.name, node.dtype, [1] * len(node.args)) is not None)
        for node in walk([expr])
    )


def evaluate(expr: Expr, values: Mapping[str, Number]) -> Number:
    """The value of a formula, given its dims and scalars by name."""
    if isinstance(expr, Const):
        return expr.value
    if isinstance(expr, Param):
        value = values[expr.name]
        return value if any_free(value) and expr.dtype.kind != "f" else dtypes.round_to(expr.dtype, value)
    assert isinstance(expr, Op)
    args = [evaluate(arg, values) for arg in expr.args]
    result = (compute_on_sizes if any_free(*args) else compute)(expr.name, expr.dtype, args)
    assert result is not None
    return result


def describe(expr: Expr, nested: bool = False) -> str:
    """A formula as Python would write it."""
    if isinstance(expr, Const):
        return repr(expr.value)
    if isinstance(expr, Param):
        return expr.name
    assert isinstance(expr, Op)
    if expr.name in ("cast", "size"):
        return describe(expr.args[0], nested)
    if expr.name not in _INFIX:
        return f"{expr.name}({', '.join(map(describe, expr.args))})"
    text = f" {_INFIX[expr.name]} ".join(describe(arg, nested=True) for arg in expr.args).replace("+ -", "- ")
    return f"({text})" if nested else text
