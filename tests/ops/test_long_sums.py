"""The error of a sum of floats must not grow with its length, on any schedule."""

import numpy as np
import pytest
from memory_bound import planned_for

import ckw_py as ckw
from ckw_py import ops
from tests.cases import slow

# A plain f32 sum of this many tenths is off by 2e-4 or more.
LONG = 100_000
TENTH = np.float32(0.1)
PHONE = ckw.Target.named("mali-g52")
SCHEDULES = pytest.mark.parametrize("target", [None, PHONE], ids=["own", "gpu"])


def tenths(*shape):
    return np.full(shape, TENTH)


def assert_sums(result, terms=LONG):
    np.testing.assert_allclose(result, float(TENTH) * terms, rtol=5e-6)


def test_a_product_past_the_integers_of_f32(device):
    ones = np.ones(20_000_000, np.float32)
    assert ops.matmul(ones, ones, device=device) == 20_000_000


@SCHEDULES
def test_matmul(device, target):
    with planned_for(target):
        assert_sums(ops.matmul(tenths(9, LONG), np.ones((LONG, 5), np.float32), device=device))


@SCHEDULES
@pytest.mark.parametrize(("window", "channels", "groups"), [(3, LONG // 9, 1), (300, 2, 2)])
@pytest.mark.slow
def test_convolution(device, target, window, channels, groups):
    x, weights = tenths(1, window, window, channels), np.ones((2, window, window, channels // groups), np.float32)
    with planned_for(target):
        assert_sums(ops.conv2d(x, weights, groups=groups, device=device), window**2 * channels // groups)


@pytest.mark.parametrize("target", [None, slow(PHONE)], ids=["own", "gpu"])
def test_attention_and_softmax(device, target):
    q, k = np.ones((1, 1, 2, 8), np.float32), np.random.default_rng(0).random((1, 1, LONG, 8), np.float32)
    with planned_for(target):
        assert_sums(ops.attention(q, k, tenths(1, 1, LONG, 8), device=device), 1)
        line = np.linspace(0, 1, 30 * LONG, dtype=np.float32)
        np.testing.assert_allclose(ops.softmax(line, device=device).sum(dtype=np.float64), 1, rtol=1e-5)


def test_quantised_matmul(device):
    weights = ops.QuantisedWeights.from_floats(np.ones((4 * LONG, 2), np.float32))
    assert_sums(ops.quantised_matmul(tenths(1, 4 * LONG), weights, device=device), 4 * LONG)


def test_an_infinite_term_gives_infinity(device):
    a = tenths(1, LONG)
    a[0, 5] = np.inf
    assert ops.matmul(a, np.ones((LONG, 1), np.float32), device=device) == np.inf


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_full_card_with_no_split(device, dtype):
    inner = 70_000
    a, b = np.full((2048, inner), 0.1, dtype), np.ones((inner, 2048), dtype)
    sums = ops.matmul(a, b, epilogue=lambda acc: acc.astype(ckw.f32), device=device)
    np.testing.assert_allclose(sums, float(a[0, 0]) * inner, rtol=2e-5)
