"""Types, numbers and formulas as a manifest writes them. They are stored, so they can never change."""

from collections.abc import Mapping
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ExportError
from ckw_py.ir.expr import Const, Expr, Op, Param

TYPES = {each.name.rstrip("_"): each for each in dtypes.ALL}
# How many arguments each takes; None is any number.
_OPERATIONS: dict[str, int | None] = {
    name: count
    for count, names in {
        1: "negative absolute invert logical_not floor ceil trunc rint cast saturate",
        2: "add subtract multiply divide floor_divide remainder power minimum maximum bitwise_and bitwise_or "
        "bitwise_xor left_shift right_shift less less_equal equal not_equal",
        3: "where",
        None: "logical_and logical_or",
    }.items()
    for name in names.split()
}


def type_name(dtype: DType) -> str:
    return dtype.name.rstrip("_")


def store_number(dtype: DType, value: Number) -> int | str:
    """A float is text, since JSON has no infinity or NaN."""
    return repr(float(value)) if dtype.kind == "f" else int(value)


def load_number(dtype: DType, data: int | str) -> Number:
    return float(data) if dtype.kind == "f" else dtypes.round_to(dtype, int(data))


def store(expr: Expr) -> dict[str, Any]:
    if isinstance(expr, Const):
        return {"type": type_name(expr.dtype), "value": store_number(expr.dtype, expr.value)}
    if isinstance(expr, Param):
        return {"name": expr.name}
    assert isinstance(expr, Op)
    # These only tell the compiler about ranges.
    if expr.name in ("size", "below"):
        return store(expr.args[0])
    operation = "multiply" if expr.name == "scale" else expr.name
    if operation not in _OPERATIONS:
        raise ExportError(f"a shape, precondition or launch size uses {operation}, which a manifest cannot hold")
    return {"type": type_name(expr.dtype), "op": operation, "args": [store(each) for each in expr.args]}


def load(data: dict[str, Any], names: Mapping[str, Param]) -> Expr:
    if "name" in data:
        return names[data["name"]]
    dtype = TYPES[data["type"]]
    if "value" in data:
        return Const(dtype, 1, None, load_number(dtype, data["value"]))
    if _OPERATIONS[data["op"]] not in (None, len(data["args"])):
        raise ValueError(f"{data['op']} has {len(data['args'])} arguments")
    return Op(dtype, 1, None, data["op"], tuple(load(each, names) for each in data["args"]))
