"""Finds attention in the ways that models write it out."""

import math

import numpy as np

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.passes.masks import split_causal
from ckw_py.graph.passes.matching import argument_of, factors_of, operands_of
from ckw_py.graph.values import Call, Constant, Value, View, constant, number_in, where
from ckw_py.library.attention.op import Attention

# Attention keeps a block of this depth in local memory on any device.
_DEEPEST = 128
# A score that is replaced by so low a number might as well have it added.
_HIDING = -1e30


def _scaled(value: Value) -> tuple[float, Value]:
    number, factors = factors_of(value)
    return (number, factors[0]) if len(factors) == 1 and factors[0].shape == value.shape else (1.0, value)


def _is_matmul(value: Value) -> bool:
    return isinstance(value, Call) and value.name == "matmul" and all(each.rank == 4 for each in value.inputs)


def attention(value: Value) -> Value | None:
    """softmax(scale * q @ k.T + mask) @ v. The scale may be on q and k."""
    if not _is_matmul(value):
        return None
    weights, v = _uncast(value.inputs[0]), value.inputs[1]
    test = argument_of(weights, "where")
    if test and number_in(weights.inputs[1]) == 0:
        weights = weights.inputs[2]
    if not (scores := argument_of(weights, "softmax")):
        return None
    for unmasked, added in [(scores, None), *operands_of(scores, "add")]:
        unmasked, seen, lowest = _before_hiding(_uncast(unmasked))
        scale, product = _scaled(unmasked)
        is_whole = _is_matmul(product) and product.shape == scores.shape and product.dtype is v.dtype
        if is_whole and (not test or _finds_fully_masked(test, weights, None if seen else added)):
            (q_scale, q), (k_scale, keys) = map(_scaled, product.inputs)
            scale *= q_scale * k_scale
            heads_fit = keys.shape[:2] == v.shape[:2] and keys.shape[:2] in (q.shape[:2], (q.shape[0], 1))
            if heads_fit and max(q.shape[3], v.shape[3]) <= _DEEPEST and keys.size and math.isfinite(scale):
                causal, mask = _masking(added, seen, lowest, scores)
                op = Attention(causal, scale, "nan" if argument_of(test, "isnan") else "masked" if test else "none")
                shared = _before_repeating(_untransposed(keys)), _before_repeating(v)
                k, v = shared if shared[0].shape[1] == shared[1].shape[1] else (_untransposed(keys), v)
                return calls.call(op, q=q, k=k, v=v, **{"mask": mask} if mask else {})
    return None


def _uncast(value: Value) -> Value:
    """The kernels keep scores and weights in f32, wherever the model converts them between that and halves."""
    while (source := argument_of(value, "astype")) and {source.dtype, value.dtype} <= {dtypes.f32, *dtypes.HALVES}:
        value = source
    return value


def _before_hiding(scores: Value) -> tuple[Value, Value | None, float]:
    """Before a `where` hid some, as masked_fill does; with which were seen, and what the others became."""
    if test := argument_of(scores, "where"):
        for kept, other, seen in (1, 2, test), (2, 1, ~test):
            if (lowest := number_in(scores.inputs[other])) is not None and lowest <= _HIDING:
                return scores.inputs[kept], seen, lowest
    return scores, None, 0


def _masking(added: Value | None, seen: Value | None, lowest: float, scores: Value) -> tuple[bool, Value | None]:
    """Whether attention is causal, and its mask."""
    if not seen:
        return split_causal(added, *scores.shape[2:]) if added else (False, None)
    hidden = argument_of(seen, "invert")
    zero = constant(0, added.dtype if added else dtypes.compute_type(scores.dtype))
    hiding = where(hidden, lowest, zero) if hidden else where(seen, zero, lowest)
    causal, mask = split_causal(hiding + added if added else hiding, *scores.shape[2:])
    # Unlike a sum, a bool mask hides a NaN.
    return causal, seen if mask and not added and lowest == -math.inf else mask


def _untransposed(keys: Value) -> Value:
    """PyTorch's newer exporter transposes them with their batch and heads as one axis."""
    if isinstance(keys, View) and keys.kind == "reshape" and keys.inputs[0].shape[-2:] == keys.shape[-2:]:
        return keys.inputs[0].swap().reshape(*keys.swap().shape)
    return keys.swap()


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
    return argument_of(test, "isnan") is weights or any(
        mask and argument_of(top, "max") is mask and number_in(lowest) == -math.inf
        for top, lowest in operands_of(test, "equal")
    )
