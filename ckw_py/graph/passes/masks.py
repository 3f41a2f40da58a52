"""Finds the causal part of attention's mask, so that the kernel can skip the keys that it hides."""

import math
from math import prod

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.graph.affine import affine
from ckw_py.graph.values import Constant, Map, Value, View, number_in
from ckw_py.sizes import surely_equal


def split_causal(mask: Value, queries: int, keys: int) -> tuple[bool, Value | None]:
    """Whether `mask` hides each key that comes after its query, and what else it adds to the scores."""
    terms = _terms(mask)
    # A finite number hides a key only beside one that has nothing added.
    lowest = -math.inf if len(terms) > 1 else -dtypes.largest_float(mask.dtype)
    rest = [each for each in terms if not _is_causal(each, lowest, (queries, keys))]
    if len(rest) == len(terms) or keys < queries:
        return False, mask
    return True, sum(rest[1:], rest[0]).astype(mask.dtype) if rest else None


def _terms(mask: Value) -> list[Value]:
    inner = _unspread(mask)
    if isinstance(inner, Map) and inner.name == "astype" and inner.inputs[0].dtype is dtypes.f32:
        inner = inner.inputs[0]
    if isinstance(inner, Map) and inner.name == "add":
        return [each for each in inner.inputs if number_in(each) != 0 and not _is_zero(each)]
    return [inner]


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and not value.data.any()


def _unspread(value: Value) -> Value:
    """Before the views that only repeat its matrices over further axes."""
    while isinstance(value, View) and value.kind in ("broadcast", "reshape"):
        (source,) = value.inputs
        if source.shape[-2:] != value.shape[-2:] or (value.kind == "reshape" and prod(source.shape[:-2]) != 1):
            break
        value = source
    return value


def _is_causal(mask: Value, lowest: float, shape: tuple[int, int]) -> bool:
    if (mask := _unspread(mask)).shape[-2:] != shape:
        return False
    if isinstance(mask, Constant):
        return bool(np.where(_triangle(mask), mask.data == 0, mask.data <= lowest).all())
    if not (isinstance(mask, Map) and mask.name == "where"):
        return False
    test, *sides = mask.inputs
    kinds = [None if (n := number_in(each)) is None else "seen" if n == 0 else n <= lowest for each in sides]
    return kinds in (["seen", True], [True, "seen"]) and _tells_seen(test, kinds[0] == "seen", shape)


def _tells_seen(test: Value, outcome: bool, shape: tuple[int, int]) -> bool:
    """Whether `test` gives that outcome for just the keys that each query sees."""
    if (test := _unspread(test)).shape[-2:] != shape:
        return False
    if isinstance(test, Constant):
        return bool((test.data == (_triangle(test) == outcome)).all())
    if not (isinstance(test, Map) and test.name in ("less", "less_equal")):
        return False
    # A query sees a key where this is 0 or more.
    gap = test.inputs[1] - test.inputs[0] - int(test.name == "less")
    if not (found := affine(gap if outcome else -1 - gap)):
        return False
    slopes = zip(found.shape, found.strides, [*[0] * (test.rank - 2), 1, -1], strict=True)
    return surely_equal(found.offset, shape[1] - shape[0]) and all(n == 1 or own == due for n, own, due in slopes)


def _triangle(value: Value) -> NDArray[np.bool_]:
    queries, keys = value.shape[-2:]
    return np.tri(queries, keys, keys - queries, dtype=np.bool_)
