"""Cheaper ways to a block's elementwise results. Each is exact, or errs by no more than its operands do."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ckw_py import dtypes
from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering.emitter import Emitter
from ckw_py.blocks.lowering.windows import Window
from ckw_py.blocks.program import Node, Program
from ckw_py.dtypes import f32, i32, i64
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.tiles.functions import abs, where
from ckw_py.tiles.tile import Tile, record
from ckw_py.writer.operand import as_condition

_LOG2_E = math.log2(math.e)
_LONGEST_CONDITION = 64


def mapped(out: Emitter, node: Node, *tiles: Any) -> Tile:
    if node.detail == "exp" and (node in out.coarse or _is_below_peak(node)):
        # Rounding the product is like one more rounding of the argument.
        is_trusted = out.target.kind == "cpu" or "fast_exp2" in out.target.capabilities.single_instructions
        return record("fast_exp2" if is_trusted else "exp2", tiles[0] * _LOG2_E)
    if node.detail == "divide" and _takes_reciprocal(out.program, node):
        divisor = converted(tiles[1], f32)
        # The reciprocal of a very small number would overflow, and that of a very large one lose digits.
        gain = where(abs(divisor) < 2.0**-100, 2.0**50, where(abs(divisor) > 2.0**100, 2.0**-50, 1.0))
        return converted(tiles[0] * gain * (1 / (divisor * gain)), node.dtype)
    return record(node.detail, *tiles)


def _is_below_peak(power: Node) -> bool:
    """Whether it is exp(x - x.max()), whose argument is only large where it is itself negligible."""
    (difference,) = power.inputs
    if power.dtype is not f32 or difference.op != "map" or difference.detail != "subtract":
        return False
    x, peak = difference.operands
    while isinstance(peak, Node) and peak.op == "reshape":
        (peak,) = peak.inputs
    return isinstance(peak, Node) and peak.op == "reduce" and peak.detail[0] == "max" and peak.inputs == (x,)


def _takes_reciprocal(program: Program, quotient: Node) -> bool:
    """Where many elements share a divisor, and they come from exp or are only rounded to 16 bits and stored."""
    dividend, divisor = quotient.operands
    if not isinstance(dividend, Node) or not isinstance(divisor, Node) or divisor.matrix == quotient.matrix:
        return False
    users = program.users[quotient]
    users = [
        x
        for each in users
        for x in (program.users[each] if each.op == "astype" and each.dtype in dtypes.HALVES else [each])
    ]
    is_inexact = dividend.op == "map" and dividend.detail in ("exp", "exp2", "fast_exp", "fast_exp2")
    is_narrowed = all(x.op == "store" and x.dtype in dtypes.HALVES for x in users)
    return dtypes.compute_type(quotient.dtype) is f32 and (is_inexact or is_narrowed)


def usual_outcome(choice: Node) -> bool | None:
    """If `choice` masks a block by its elements' positions: the value that its condition has away from the edges."""
    if choice.op != "map" or choice.detail != "where" or not isinstance(choice.operands[0], Node):
        return None
    is_block = [isinstance(each, Node) and each.matrix == choice.matrix for each in choice.operands[1:]]
    pending = [choice.operands[0]]
    for each in pending:
        if len(pending) > _LONGEST_CONDITION:
            return None
        if each.matrix != (1, 1) and each.op != "indices":
            if not (each.op in ("reshape", "transpose") or _is_affine(each) or _is_test(each)):
                return None
            pending += each.inputs
    return (
        is_block[0]
        if is_block[0] != is_block[1] and choice.operands[0].dtype.kind == "b" and len(pending) > 1
        else None
    )


def _is_affine(node: Node) -> bool:
    is_sum = node.op == "map" and node.detail in ("add", "subtract")
    widens = node.op == "astype" and node.dtype is i64
    return (is_sum or widens) and all(each.dtype in (i32, i64) for each in (node, *node.inputs))


def _is_test(node: Node) -> bool:
    if node.op == "map" and node.detail in ("less", "less_equal"):
        return all(
            x.dtype in (i32, i64) if isinstance(x, Node) else isinstance(x, int) and -(2**31) <= x < 2**31
            for x in node.operands
        )
    is_logic = node.op == "map" and node.detail in (
        "bitwise_and",
        "bitwise_or",
        "logical_and",
        "logical_or",
        "invert",
        "logical_not",
    )
    return is_logic and all(isinstance(each, Node) and each.dtype.kind == "b" for each in node.operands)


def is_everywhere(out: Emitter, condition: Node, outcome: bool, window: Window, flipped: bool) -> Expr:
    """True only if the condition has that outcome throughout the window."""
    if condition.matrix == (1, 1):
        value = as_condition(out.rec, out.scalar(condition))
        return value if outcome else build.apply("logical_not", value)
    if condition.op != "map":
        return is_everywhere(out, condition.inputs[0], outcome, window, flipped != (condition.op == "transpose"))
    if condition.detail in ("invert", "logical_not"):
        return is_everywhere(out, condition.inputs[0], not outcome, window, flipped)
    if condition.detail.startswith("less"):
        exact: list[Expr] = []
        (low, high), (other_low, other_high) = (
            _bounds(out, each, window, flipped, exact) for each in condition.operands
        )
        opposite = "less" if condition.detail == "less_equal" else "less_equal"
        test = build.apply(condition.detail, high, other_low) if outcome else build.apply(opposite, other_high, low)
        return build.all_of([*exact, test])
    terms = [is_everywhere(out, each, outcome, window, flipped) for each in condition.inputs]
    return (build.all_of if condition.detail.endswith("and") == outcome else build.any_of)(terms)


def _bounds(out: Emitter, given: Any, window: Window, flipped: bool, exact: list[Expr]) -> tuple[Expr, Expr]:
    """Of an integer over the window. They hold if all in `exact` does, which rules out wrapping."""
    if not isinstance(given, Node) or given.matrix == (1, 1):
        value = out.index(given)
        return value, value
    if given.op == "indices":
        axis = int(given.matrix[0] == 1) ^ flipped
        return window.spans[axis].start, build.add(window.spans[axis].start, window.layout.shape[axis] - 1)
    bounds = partial(_bounds, out, window=window, flipped=flipped != (given.op == "transpose"), exact=exact)
    if given.op != "map":
        return bounds(given.inputs[0])
    left, right = map(bounds, given.operands)
    pairs = zip(left, right if given.detail == "add" else right[::-1], strict=True)
    low, high = (out.rec.bind(build.apply(given.detail, *pair)) for pair in pairs)
    limit = 2**31 - 1 if given.dtype is i32 else 2**61
    exact += [build.less(-limit, each) for each in (low, high)] + [build.less(each, limit) for each in (low, high)]
    return low, high
