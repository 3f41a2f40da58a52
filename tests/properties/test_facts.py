"""Folding keeps an integer expression's value, and its facts hold for it. With no device, many cases are cheap."""

import random

import pytest

from ckw_py import dtypes
from ckw_py.dtypes import bool_, i64
from ckw_py.ir import build
from ckw_py.ir.evaluate import describe, evaluate
from ckw_py.ir.expr import Facts, Param
from ckw_py.ir.semantics import COMPARISONS, compute

from . import effort
from .model import INTEGERS

BINARY = [
    *("add", "subtract", "multiply", "floor_divide", "remainder") * 2,
    *("minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
    *sorted(COMPARISONS),
]
LAUNCHES = 12


def some_number(rng, dtype):
    near = rng.choice([0, 0, 0, 4, 8, *dtypes.INTEGER_RANGE[dtype], 2 ** rng.randrange(8 * dtype.itemsize)])
    return dtypes.round_to(dtype, near + rng.randint(-3, 3))


def some_parameter(rng, dtype, name):
    """A parameter with random facts, and values for it, among which are the extremes."""
    multiple = rng.choice([1, 1, 1, 2, 3, 4, 6])
    low, high = sorted(abs(n) // multiple * (1 if n > 0 else -1) for n in (some_number(rng, dtype) for _ in range(2)))
    values = [multiple * rng.choice([low, high, rng.randint(low, high)]) for _ in range(LAUNCHES)]
    return Param(dtype, 1, Facts(low * multiple, high * multiple, multiple), "scalar", name), values


def some_operation(rng, dtype, pool):
    """A folded expression, and the values that it would have without folding."""

    def make(name, result, *operands):
        nodes, columns = zip(*operands, strict=True)
        return build.make(name, result, 1, nodes), [compute(name, result, row) for row in zip(*columns, strict=True)]

    number = some_number(rng, dtype)
    constant = build.const(dtype, number), [number] * LAUNCHES
    a, b = rng.sample([rng.choice(pool[-3:]), rng.choice([constant, rng.choice(pool)])], 2)
    name = rng.choice([*BINARY, "cast", "saturate", "negative", "absolute", "invert"])
    if name in COMPARISONS:
        return make("where", dtype, make(name, bool_, a, b), rng.choice(pool), rng.choice(pool))
    if name in ("cast", "saturate"):
        return make("cast", dtype, make(name, rng.choice([bool_, *INTEGERS] if name == "cast" else INTEGERS), a))
    return make(name, dtype, a, b) if name in BINARY else make(name, dtype, a)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_folded_expressions_keep_their_values_and_obey_their_facts(dtype):
    rng = random.Random(f"{effort.SEED}:{dtype}")
    for _ in range(effort.PROGRAMS * (3 if dtype is i64 else 1)):
        pool = [some_parameter(rng, dtype, name) for name in "abc"]
        launches = [{node.name: values[at] for node, values in pool} for at in range(LAUNCHES)]
        for _ in range(6):
            node, values = some_operation(rng, dtype, pool)
            pool.append((node, values))
            low, high, multiple, below = node.facts
            for launch, value in zip(launches, values, strict=True):
                assert evaluate(node, launch) == value, (describe(node), launch)
                assert low <= value <= high, (describe(node), launch)
                assert value % multiple == 0 if multiple else value == 0, (describe(node), launch)
                assert below is None or value < evaluate(below, launch), (describe(node), launch)
