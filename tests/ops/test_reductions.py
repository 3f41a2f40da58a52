import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.arrays import Array
from ckw_py.library.reduction.kernels.reductions import reduce
from ckw_py.library.reduction.op import Reduce
from ckw_py.testing import check
from tests.cases import needs_guards_kept
from tests.ops.memory_bound import H100, assert_close, kernels_of, normal, planned_for

on_both = pytest.mark.parametrize("target", [None, H100], ids=["own", "h100"])


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (3, 1), (1, 2, 3), ()])
def test_sums_over_any_axes(device, axis):
    x = normal((3, 70, 5, 37))
    for keepdims in (False, True):
        exact = x.astype(float).sum(axis, keepdims=keepdims)
        assert_close(ops.sum(x, axis, keepdims=keepdims, device=device), np.asarray(exact), np.float32)


@on_both
@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype", "result"),
    [
        ("mean", (5, 70001), 1, np.float16, np.float16),
        ("sum", (1031, 48), 0, np.int8, np.int64),
        ("max", (300, 17), 1, np.float32, np.float32),
        ("argmin", (2, 901, 35), 1, np.int16, np.int64),
    ],
)
def test_each_schedule(device, target, name, shape, axis, dtype, result):
    x = normal(shape, dtype)
    with planned_for(target):
        found = getattr(ops, name)(x, axis, device=device)
    assert_close(found, getattr(np, name)(x.astype(float), axis), result)


def test_views(device):
    x, out = normal((9, 8, 50))[::-1, :, 1::3].transpose(2, 0, 1), np.zeros((9, 2), np.float32)
    ops.mean(x, (0, 2), out=out[::-1, 1], device=device)
    assert_close(out[::-1, 1], x.astype(float).mean((0, 2)), np.float32)
    assert not out[:, 0].any()
    assert ops.argmax(x, device=device) == x.argmax()
    assert ops.sum(np.broadcast_to(np.float32([1, 2]), (7, 2)), device=device) == 21


def test_result_types(device):
    flags = np.array([[True, False], [True, True]])
    assert_close(ops.sum(flags, 1, device=device), np.int64([1, 2]), np.int64)
    assert_close(ops.min(flags, 1, device=device), flags.min(1), bool)
    assert_close(ops.prod(np.uint8([200, 200, 3]), device=device), np.uint64(120000), np.uint64)
    assert_close(ops.mean(np.int32([2**30] * 4), device=device), np.float64(2**30), np.float32)
    assert ops.max(np.int64([-(2**63), 1 - 2**63]), device=device) == 1 - 2**63
    assert ops.sum(np.float32(3), device=device) == 3


@on_both
def test_long_sums_stay_accurate(device, target):
    x = np.full((2**22 + 2) // 3 * 3, 0.1, np.float32)
    with planned_for(target):
        np.testing.assert_allclose(ops.sum(x, device=device), x.astype(float).sum(), rtol=3e-7)
        columns = ops.sum(x.reshape(-1, 3), 0, device=device)
    np.testing.assert_allclose(columns, x.astype(float).sum() / 3, rtol=3e-7)


@on_both
@pytest.mark.parametrize("name", ["sum", "min", "argmax"])
def test_nan_infinity_and_ties(device, target, name):
    x = np.ones((6, 70001), np.float32)
    x[0, [5, 69000]], x[1, [66000, 69000]], x[1, 7], x[2], x[3, [9, 40]] = np.inf, np.nan, np.inf, -np.inf, 2
    x[4, [1, -1]] = -np.inf, np.inf
    with planned_for(target), np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(getattr(ops, name)(x, 1, device=device), getattr(np, name)(x, 1))


def test_empty_arrays(device):
    needs_guards_kept(device)
    x = np.ones((3, 0, 2), np.float32)
    assert ops.sum(x, 1, device=device).tolist() == [[0, 0]] * 3
    assert ops.prod(x, (0, 1), device=device).tolist() == [1, 1]
    assert np.isnan(ops.mean(x, device=device))
    assert ops.argmax(x, 0, device=device).shape == (0, 2)
    with pytest.raises(ckw.ArgumentError, match=r"'x' has shape \(3, 0, 2\), and there is no max"):
        ops.max(x, 1, device=device)


@pytest.mark.parametrize("axis", [2, -3, (0, 0), 1.0, "0"])
def test_a_bad_axis_is_named(axis):
    with pytest.raises(ckw.ArgumentError, match="'axis'"):
        ops.sum(np.ones((2, 2)), axis)


def test_sizes_share_kernels():
    arrays = [{"x": Array.fresh("x", ckw.f32, (9000 + n, 4099 + 4 * n))} for n in range(100)]
    assert len(kernels_of(Reduce("sum", (1,), False).plan(H100, each) for each in arrays)) == 1


@pytest.mark.slow
def test_the_kernel_at_every_edge(device):
    check(reduce("max", ckw.f32, ckw.f32, ckw.f32, 2, divides=False), lambda x: x.max(1), device=device)


@pytest.mark.parametrize(("name", "shape", "axis"), [("sum", (3, 1100), 1), ("argmax", (300, 24), 0)])
def test_on_oclgrind(oclgrind, name, shape, axis):
    x = normal(shape, np.int32)
    with planned_for(H100):
        assert_close(getattr(ops, name)(x, axis, device=oclgrind), getattr(np, name)(x, axis), np.int64)
