"""A size class must give, at every value that it admits, what plain integers give there."""

import operator
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckw_py import sizes
from ckw_py.sizes import FINE, SizeClass, TooCoarse

STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, sizes.maximum]
STEPS += [
    lambda a, b: int(a == b),
    lambda a, b: a if a < b else abs(b),
    lambda a, b: a * b // b,
    lambda a, b: -(-a // b),
]
programs = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=6)


def run(program, dims, constants):
    values = [*constants, *dims]
    for step, first, second in program:
        values.append(step(values[first % len(values)], values[second % len(values)]))
    return values


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(programs, st.tuples(*[st.integers(0, 16)] * 2), st.tuples(*[st.integers(-8, 12)] * 2))
def test_formulas_and_conditions_follow_the_integers(program, examples, constants):
    size_class = SizeClass(dict(enumerate(examples)), {})
    try:
        formulas = run(program, size_class.dims.values(), constants)
    except (TooCoarse, ZeroDivisionError):
        return
    assert size_class.holds(examples)
    at = size_class.evaluator(formulas)
    for dims in filter(size_class.holds, product(range(17), repeat=2)):
        expected = run(program, dims, constants)
        assert at(dims) == expected
        for formula, value in zip(formulas, expected, strict=True):
            assert sizes.least(formula) <= value <= sizes.capacity(formula)
            assert value % 4 == 0 or not sizes.surely_multiple(formula, 4)


def test_a_reshape_leaves_the_class_whole():
    size_class = SizeClass({"batch": 3, "past": 40, "new": 7}, {})
    batch, past, new = size_class.dims.values()
    assert batch * (past + new) * 384 // (12 * (new + past)) is batch * 32
    assert all(map(size_class.holds, product((3, 4), range(33, 65), range(5, 9))))
    assert not size_class.holds((5, 40, 7))


@pytest.mark.parametrize("use", [int, float, hash, range, lambda n: [0] * n, lambda n: 1 / n, lambda n: n * 0.5])
def test_nothing_takes_the_example_unseen(use):
    size_class = SizeClass({"length": 100, "batch": 3}, {})
    with pytest.raises(TooCoarse):
        use(size_class.dims["length"] + 1)
    assert size_class.needs == {"length": sizes.EXACT}


def test_fine_ranges_end_at_the_usual_sides_of_feature_maps():
    for side in (7, 14, 28, 56, 112, 224):
        assert sizes.capacity(SizeClass({"side": side}, {"side": FINE}).dims["side"], FINE) == side
