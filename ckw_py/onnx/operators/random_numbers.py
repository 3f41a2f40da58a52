"""Random tensors. An element follows from its place, and from the `seed`, which is its node's key for this run."""

import math
from collections.abc import Sequence
from typing import Any

from ckw_py import dtypes
from ckw_py.graph.values import Value, apply, positions
from ckw_py.onnx.operators.registry import TYPES, operator

_FLOATS = {number: each for number, each in TYPES.items() if each.kind == "f"}


def _draw(step: str, shape: Sequence[int], seed: Value, dtype: dtypes.DType) -> Value:
    counters = positions((math.prod(shape),), 0).reshape(*shape)
    return apply(step, seed, counters, dtype=dtypes.f32).astype(dtypes.compute_type(dtype))


def _uniform(
    like: Value | None = None, *, seed: Value, shape: Any = (), dtype: int = 0, low: float = 0, high: float = 1
) -> Value:
    wanted = _type(like, dtype)
    return (_draw("uniform", like.shape if like else shape, seed, wanted) * (high - low) + low).astype(wanted)


def _normal(
    like: Value | None = None, *, seed: Value, shape: Any = (), dtype: int = 0, mean: float = 0, scale: float = 1
) -> Value:
    wanted = _type(like, dtype)
    return (_draw("normal", like.shape if like else shape, seed, wanted) * scale + mean).astype(wanted)


# ONNX's own definition gives 1 with the chance 1 - p.
@operator("Bernoulli", only={"dtype": TYPES}, folds=False)
def bernoulli(chances: Value, *, seed: Value, dtype: int = 0) -> Value:
    drawn = _draw("uniform", chances.shape, seed, chances.dtype)
    return apply("less", drawn, chances.astype(drawn.dtype)).astype(TYPES.get(dtype, chances.dtype))


def _type(like: Value | None, dtype: int) -> dtypes.DType:
    return _FLOATS[dtype] if dtype else like.dtype if like else dtypes.f32


for _name, _function in (("RandomUniform", _uniform), ("RandomNormal", _normal)):
    for _suffix in ("", "Like"):
        operator(_name + _suffix, unread=["like"], only={"dtype": _FLOATS}, folds=False)(_function)
