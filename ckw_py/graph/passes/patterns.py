"""Finds operators that a model writes out. The steps that one replaces are dropped, unless something else uses them."""

import math
from itertools import product

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.passes.attention import attention
from ckw_py.graph.passes.grouping import in_order
from ckw_py.graph.passes.matching import argument_of, axes_of, factors_of, operands_of
from ckw_py.graph.values import Call, Map, Value, View, apply, constant, name_nodes, number_in
from ckw_py.library.indexing.op import Concat


def recognise(value: Value) -> Value:
    """`value`, or the same made by one operator."""
    nodes = name_nodes()
    found = value.dtype.kind == "f" and next(filter(None, (each(value) for each in _PATTERNS)), None)
    if not found or (found.shape, found.dtype) != (value.shape, value.dtype):
        return value
    sources = {each for new in in_order([found], lambda x: x.nodes is nodes) for each in new.inputs}
    replaced = in_order([value], lambda x: x not in sources)
    nodes += dict.fromkeys(name for each in replaced if isinstance(each, Map | Call) for name in each.nodes)
    return found


def _is_product(value: Value, number: float, *factors: Value) -> bool:
    """To within the rounding of constants to the value's type."""
    found, others = factors_of(value)
    tolerance = {dtypes.f16: 1e-3, dtypes.bf16: 8e-3, dtypes.f32: 3e-7}.get(value.dtype, 1e-15)
    return math.isclose(found, number, rel_tol=tolerance) and sorted(map(id, others)) == sorted(map(id, factors))


def _norm(value: Value) -> Value | None:
    """d / sqrt(mean(d * d) + eps), where d is x - mean(x) for a layer norm."""
    products = [(d, inverse) for d, inverse in operands_of(value, "multiply") if argument_of(inverse, "divide")]
    quotients = [(d, inverse.inputs[1]) for d, inverse in products if number_in(inverse.inputs[0]) == 1]
    for d, divisor in [*quotients, *list(operands_of(value, "divide"))[:1]]:
        for variance, small in operands_of(argument_of(divisor, "sqrt"), "add"):
            squares, eps = argument_of(variance, "mean"), number_in(small)
            if squares and eps is not None and eps >= 0 and (d, d) in operands_of(squares, "multiply"):
                x = argument_of(d, "subtract")
                centred = x is not None and argument_of(d.inputs[1], "mean") is x
                return calls.normalise("layer_norm" if centred else "rms_norm", x if x and centred else d, eps=eps)
    return None


def _log_softmax(value: Value) -> Value | None:
    """d - log(sum(exp(d))), where d is x - max(x)."""
    if (d := argument_of(value, "subtract")) and (x := argument_of(d, "subtract")):
        top, total = d.inputs[1], argument_of(value.inputs[1], "log")
        if isinstance(top, Call) and isinstance(total, Call) and (top.name, total.name) == ("max", "sum"):
            is_whole = top.inputs[0] is x and argument_of(total.inputs[0], "exp") is d
            return calls.log_softmax(x, axes_of(top)) if is_whole and axes_of(top) == axes_of(total) else None
    return None


def _gelu(value: Value) -> Value | None:
    """x / 2 * (1 + erf(x / sqrt(2))), or the form with tanh, with the factors in any order."""
    _, factors = factors_of(value)
    for gate in factors if len(factors) > 1 else ():
        for curve, one in operands_of(gate, "add"):
            x = next((each for each in factors if each is not gate), gate)
            if number_in(one) != 1 or not _is_product(value, 0.5, x, gate):
                continue
            if (inner := argument_of(curve, "erf")) and _is_product(inner, math.sqrt(0.5), x):
                return apply("gelu", x)
            if (inner := argument_of(curve, "tanh")) and any(
                linear is x and _is_product(cubic, 0.044715, x, x, x) and _is_product(inner, (2 / math.pi) ** 0.5, both)
                for both in factors_of(inner)[1]
                for linear, cubic in operands_of(both, "add")
            ):
                return apply("tanh_gelu", x)
    return None


def _rotation(value: Value) -> Value | None:
    """x * cos + turned * sin, as one step on pairs. `turned` has x's halves swapped, and the first of them negated."""
    for straight, crossed in operands_of(value, "add"):
        for (x, cos), (turned, sin) in product(operands_of(straight, "multiply"), operands_of(crossed, "multiply")):
            if x.shape == value.shape and (axis := _axis_of_pairs(turned, x)):
                split = (2, x.shape[-1] // 2)[:: 1 if axis == -2 else -1]
                if all(each.shape[-1:] == x.shape[-1:] for each in (cos, sin)):
                    pairs, cos, sin = (each.reshape(*each.shape[:-1], *split) for each in (x, cos, sin))
                    signs = constant([[-1], [1]], x.dtype).swap(axis, -2)
                    return (pairs * cos + pairs.part(axis, None, None, -1) * signs * sin).reshape(*x.shape)
    return None


def _axis_of_pairs(turned: Value, x: Value) -> int | None:
    """Of x with its last axis split: -2 if `turned` pairs its halves, and -1 if it pairs neighbours."""
    joined = _unreshaped(turned)
    if not (isinstance(joined, Call) and joined.op == Concat(joined.rank - 1) and len(joined.inputs) == 2):
        return None
    negated, first = map(_unreshaped, joined.inputs)
    second = argument_of(negated, "negative")
    parts = [each for each in (first, second) if isinstance(each, View) and each.kind == "part"]
    if len(parts) < 2 or turned.shape != x.shape or any(each.inputs[0] is not x for each in parts):
        return None
    half, last = x.shape[-1] // 2, x.rank - 1
    found = [(*each.detail, each.shape[-1], part.shape[-1]) for each, part in zip(parts, joined.inputs, strict=True)]
    if found == [(last, 0, 1, half, half), (last, half, 1, half, half)]:
        return -2
    return -1 if found == [(last, 0, 2, half, 1), (last, 1, 2, half, 1)] else None


def _unreshaped(value: Value) -> Value:
    return value.inputs[0] if isinstance(value, View) and value.kind == "reshape" else value


_PATTERNS = _norm, _log_softmax, _gelu, _rotation, attention
