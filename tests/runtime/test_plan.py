import dataclasses
import pickle
import re

import numpy as np
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import ckw_py as ckw
from ckw_py.errors import ArgumentError
from ckw_py.plan import Operand, Plan, Step, Temporary, View

from . import kernels

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def shift(a, by, c):
    return Step.of(kernels.shift(), a=a, by=by, c=c)


def swap_halves(strides=(6, 1)):
    """y = [x[2:] + 11, x[:2] + 2]. It writes y before it has read all of x."""
    top, bottom = View("y", (2, 6), (6, 1)), View("y", (2, 6), (6, 1), 12)
    steps = (
        shift(View("x", (2, 6), strides, 2 * strides[0]), 1, "half"),
        shift("half", 10, top),
        shift(View("x", (2, 6), strides), 2, bottom),
    )
    operands = (Operand("x", ckw.f32, (4, 6), strides=strides), Operand("y", ckw.f32, (4, 6), "output"))
    return Plan("swap_halves", operands, steps, (Temporary("half", ckw.f32, (2, 6)),))


def swapped(x):
    return np.concatenate([x[2:] + 11, x[:2] + 2])


def test_plan_on_numpy_and_device_arrays(device):
    run = device.compile(pickle.loads(pickle.dumps(swap_halves())))
    assert_array_equal(run(x=X), swapped(X))
    assert_array_equal(run(x=cla.to_device(device.queue, X)).get(), swapped(X))


def test_operand_that_the_output_overwrites(device):
    run = device.compile(swap_halves())
    x = X.copy()
    assert_array_equal(run(x, x), swapped(X))
    x = cla.to_device(device.queue, X)
    launch = run.bind(x, x)
    launch()
    launch()
    assert_array_equal(x.get(), swapped(swapped(X)))


@pytest.mark.parametrize("x", [X[::-1], np.asfortranarray(X), np.tile(X, 2)[:, 1:7], np.broadcast_to(X[0], X.shape)])
def test_views_follow_the_declared_strides(device, x):
    assert_array_equal(device.compile(swap_halves(tuple(stride // 4 for stride in x.strides)))(x), swapped(x))
    with pytest.raises(ArgumentError, match=r"'x' has strides .* the plan was made for \(6, 1\)"):
        device.compile(swap_halves())(x)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (shift("x", 1, "z"), "'c' is bound to 'z', which is no operand"),
        (shift("y", 1, "x"), "'c' is written, but is bound to the input 'x'"),
        (shift("y", 1, "y"), "'c' is written and overlaps 'a'"),
        (shift("x", 1, "half"), "M is 4 on axis 0 of 'a', but 2 on axis 0 of 'c'"),
        (shift(View("x", (2, 6), (6, 1), 13), 1, "half"), "reaches outside 'x'"),
        (shift("half", 1, View("y", (2, 6), (0, 1))), "make elements share memory"),
        (Step(kernels.shift(ckw.u8), ("x", 1, "y")), "'a' has type u8, but is bound to 'x' of f32"),
    ],
)
def test_bad_last_step_is_refused_before_the_first_runs(device, step, message):
    plan, y = swap_halves(), np.zeros_like(X)
    with pytest.raises(ArgumentError, match=re.escape(message)):
        device.compile(dataclasses.replace(plan, steps=(*plan.steps, step)))(X, y)
    assert not y.any()


def test_pool_of_temporaries_is_bounded(device, monkeypatch):
    session = device._session
    monkeypatch.setattr(session, "pool_limit", 2**16)
    x = cla.to_device(device.queue, np.ones((1, 4096), np.float32))
    for width in range(64, 4096, 64):
        operands = (Operand("x", ckw.f32, (1, width)), Operand("y", ckw.f32, (1, width), "output"))
        plan = Plan("twice", operands, (shift("x", 1, "t"), shift("t", 1, "y")), (Temporary("t", ckw.f32, (1, width)),))
        assert (device.compile(plan)(x[:, :width]).get() == 3).all()
        assert 0 < session.pool.managed_bytes <= 2**16
