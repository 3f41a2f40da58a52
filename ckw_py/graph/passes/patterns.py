"""Finds operators that a model writes out. The steps that one replaces are dropped, unless something else uses them."""

import math
from collections.abc import Iterator

import numpy as np

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.passes.grouping import in_order
from ckw_py.graph.passes.masks import split_causal
from ckw_py.graph.values import Call, Constant, Map, Value, View, apply, name_nodes, number_in
from ckw_py.library.attention.op import Attention
from ckw_py.library.normalisation.op import Normalise
from ckw_py.library.reduction.op import Reduce

# Attention keeps a block of this depth in local memory on any device.
_DEEPEST = 128


def recognise(value: Value) -> Value:
    """`value`, or the same made by one operator."""
    nodes = name_nodes()
    found = value.dtype.kind == "f" and (_norm(value) or _log_softmax(value) or _gelu(value) or _attention(value))
    if not found or (found.shape, found.dtype) != (value.shape, value.dtype):
        return value
    sources = {each for new in in_order([found], lambda x: x.nodes is nodes) for each in new.inputs}
    replaced = in_order([value], lambda x: x not in sources)
    nodes += dict.fromkeys(name for each in replaced if isinstance(each, Map | Call) for name in each.nodes)
    return found


def _operands(value: Value | None, name: str) -> Iterator[tuple[Value, Value]]:
    """Both orders of the inputs, if `value` is that step."""
    if isinstance(value, Map) and value.name == name:
        first, second = value.inputs
        yield from ((first, second), (second, first))


def _argument(value: Value | None, name: str) -> Value | None:
    """The input, if `value` is that step, or that operator over the last axis."""
    if isinstance(value, Call) and _axes(value) != (value.rank - 1,):
        return None
    return value.inputs[0] if isinstance(value, Map | Call) and value.name == name else None


def _axes(call: Call) -> tuple[int, ...]:
    return call.op.axes if isinstance(call.op, Reduce) else (call.op.axis,) if isinstance(call.op, Normalise) else ()


def _factors(value: Value, most: int = 4) -> tuple[float, list[Value]]:
    """A product as one number and its other factors."""
    if (number := number_in(value)) is not None:
        return number, []
    if most and isinstance(value, Map) and value.name == "multiply":
        (first, these), (second, those) = (_factors(each, most - 1) for each in value.inputs)
        return first * second, these + those
    if most and isinstance(value, Map) and value.name == "divide" and (divisor := number_in(value.inputs[1])):
        number, factors = _factors(value.inputs[0], most - 1)
        return number / divisor, factors
    return 1.0, [value]


def _is_product(value: Value, number: float, *factors: Value) -> bool:
    """To within the rounding of constants to the value's type."""
    found, others = _factors(value)
    tolerance = {dtypes.f16: 1e-3, dtypes.bf16: 8e-3, dtypes.f32: 3e-7}.get(value.dtype, 1e-15)
    return math.isclose(found, number, rel_tol=tolerance) and sorted(map(id, others)) == sorted(map(id, factors))


def _norm(value: Value) -> Value | None:
    """d / sqrt(mean(d * d) + eps), where d is x - mean(x) for a layer norm."""
    products = [(d, inverse) for d, inverse in _operands(value, "multiply") if _argument(inverse, "divide")]
    quotients = [(d, inverse.inputs[1]) for d, inverse in products if number_in(inverse.inputs[0]) == 1]
    for d, divisor in [*quotients, *list(_operands(value, "divide"))[:1]]:
        for variance, small in _operands(_argument(divisor, "sqrt"), "add"):
            squares, eps = _argument(variance, "mean"), number_in(small)
            if squares and eps is not None and eps >= 0 and (d, d) in _operands(squares, "multiply"):
                x = _argument(d, "subtract")
                centred = x is not None and _argument(d.inputs[1], "mean") is x
                return calls.normalise("layer_norm" if centred else "rms_norm", x if x and centred else d, eps=eps)
    return None


def _log_softmax(value: Value) -> Value | None:
    """d - log(sum(exp(d))), where d is x - max(x)."""
    if (d := _argument(value, "subtract")) and (x := _argument(d, "subtract")):
        top, total = d.inputs[1], _argument(value.inputs[1], "log")
        if isinstance(top, Call) and isinstance(total, Call) and (top.name, total.name) == ("max", "sum"):
            is_whole = top.inputs[0] is x and _argument(total.inputs[0], "exp") is d and _axes(top) == _axes(total)
            return calls.log_softmax(x, _axes(top)) if is_whole else None
    return None


def _gelu(value: Value) -> Value | None:
    """x / 2 * (1 + erf(x / sqrt(2))), or the form with tanh, with the factors in any order."""
    _, factors = _factors(value)
    for gate in factors if len(factors) > 1 else ():
        for curve, one in _operands(gate, "add"):
            x = next((each for each in factors if each is not gate), gate)
            if number_in(one) != 1 or not _is_product(value, 0.5, x, gate):
                continue
            if (inner := _argument(curve, "erf")) and _is_product(inner, math.sqrt(0.5), x):
                return apply("gelu", x)
            if (inner := _argument(curve, "tanh")) and any(
                linear is x and _is_product(cubic, 0.044715, x, x, x) and _is_product(inner, (2 / math.pi) ** 0.5, both)
                for both in _factors(inner)[1]
                for linear, cubic in _operands(both, "add")
            ):
                return apply("tanh_gelu", x)
    return None


def _scaled(value: Value) -> tuple[float, Value]:
    number, factors = _factors(value)
    return (number, factors[0]) if len(factors) == 1 and factors[0].shape == value.shape else (1.0, value)


def _is_matmul(value: Value) -> bool:
    return isinstance(value, Call) and value.name == "matmul" and all(each.rank == 4 for each in value.inputs)


def _attention(value: Value) -> Value | None:
    """softmax(scale * q @ k.T + mask) @ v. The scale may be on q and k."""
    if not _is_matmul(value):
        return None
    weights, v = value.inputs
    test = _argument(weights, "where")
    if test and number_in(weights.inputs[1]) == 0:
        weights = weights.inputs[2]
    if not (scores := _argument(weights, "softmax")):
        return None
    for unmasked, mask in [(scores, None), *_operands(scores, "add")]:
        scale, product = _scaled(unmasked)
        if (
            _is_matmul(product)
            and product.shape == scores.shape
            and (not test or _finds_fully_masked(test, weights, mask))
        ):
            (q_scale, q), (k_scale, keys) = map(_scaled, product.inputs)
            scale *= q_scale * k_scale
            heads_fit = keys.shape[:2] == v.shape[:2] and keys.shape[:2] in (q.shape[:2], (q.shape[0], 1))
            if heads_fit and max(q.shape[3], v.shape[3]) <= _DEEPEST and keys.size and math.isfinite(scale):
                causal, mask = split_causal(mask, *scores.shape[2:]) if mask else (False, None)
                op = Attention(causal, scale, "nan" if _argument(test, "isnan") else "masked" if test else "none")
                shared = _before_repeating(keys.swap()), _before_repeating(v)
                k, v = shared if shared[0].shape[1] == shared[1].shape[1] else (keys.swap(), v)
                return calls.call(op, q=q, k=k, v=v, **{"mask": mask} if mask else {})
    return None


def _before_repeating(heads: Value) -> Value:
    """Grouped-query attention, as models write it, repeats each head of the keys and values along a new axis."""
    repeated = heads.inputs[0] if isinstance(heads, View) and heads.kind == "reshape" else None
    if isinstance(repeated, View) and repeated.kind == "broadcast" and repeated.rank == 5:
        shape = heads.shape[0], repeated.shape[1], *heads.shape[2:]
        if repeated.inputs[0].shape == (*shape[:2], 1, *shape[2:]):
            return repeated.inputs[0].reshape(*shape)
    return heads


def _finds_fully_masked(test: Value, weights: Value, mask: Value | None) -> bool:
    """Whether it is true for the queries that see no key, as PyTorch or as ONNX's Attention writes that."""
    if isinstance(test, Constant) and isinstance(mask, Constant) and mask.rank:
        return np.array_equal(test.data, (mask.data == -math.inf).all(-1, keepdims=True))
    return _argument(test, "isnan") is weights or any(
        mask and _argument(top, "max") is mask and number_in(lowest) == -math.inf
        for top, lowest in _operands(test, "equal")
    )
