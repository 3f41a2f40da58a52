"""Shapes that leave the usual blocks nearly empty, and so have schedules of their own."""

from dataclasses import replace

import numpy as np
import pytest
from memory_bound import kernels_of, planned_for
from test_attention import assert_close, operands
from test_convolution import convolved
from test_matmul import exact, integers

import ckw_py as ckw
from ckw_py import ops
from tests.cases import slow

PORTABLE = ckw.Target.named("portable")
SCHEDULES = pytest.mark.parametrize("target", [None, PORTABLE], ids=["own", "gpu"])


def assert_product(device, a, b, dtype=None):
    bias, residual = integers(b.shape[-1], a.dtype), integers((*a.shape[:-1], b.shape[-1]), a.dtype)
    result = ops.matmul(a, b, bias=bias, epilogue=lambda y, r: y - r, operands=[residual], device=device)
    np.testing.assert_array_equal(result, exact(a, b, dtype) + bias - residual, strict=True)


@SCHEDULES
@pytest.mark.parametrize(
    ("m", "n", "k", "turned"),
    [
        (1, 203, 301, True),
        (3, 203, 301, False),
        (5, 203, 301, True),
        slow(1, 12401, 301, False),
        slow(2, 3101, 1203, False),
        slow(203, 1, 301, False),
        slow(203, 3, 301, False),
        slow(1, 7001, 29, False),
        slow(2, 5, 40001, True),
        slow(7, 403, 401, False),
        slow(21, 403, 401, True),
    ],
)
def test_a_product_with_a_short_side(device, target, m, n, k, turned):
    b = integers((n, k), np.float32).T if turned else integers((k, n), np.float32)
    with planned_for(target):
        assert_product(device, integers((m, k), np.float32), b)


@SCHEDULES
@pytest.mark.parametrize(
    ("dtype", "turned"),
    [(np.float32, False), *(slow(each, True) for each in (np.float16, np.int8))],
)
def test_many_small_products(device, target, dtype, turned):
    with planned_for(target) as plans:
        for m, n, k in [(5, 9, 13), (11, 15, 6), (9, 13, 7)]:
            b = integers((101, n, k), dtype).swapaxes(1, 2) if turned else integers((101, k, n), dtype)
            assert_product(device, integers((101, m, k), dtype), b, np.int32 if dtype is np.int8 else None)
    assert [each.name for each in kernels_of(plans)] == ["small_matmul"]


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (np.float16, (33, 11, 14, 21)),
        slow(np.float16, (33, 40, 57, 35)),
        slow(np.float16, (1, 150, 131, 9)),
        slow(np.float16, (1, 7, 21, 4501)),
        slow(np.float16, (2, 301, 6, 267)),
        slow(np.float32, (1, 9, 37, 20001)),
        slow(np.float64, (1, 70, 45, 19)),
        slow(np.int8, (33, 17, 9, 45)),
    ],
)
@pytest.mark.parametrize("turned", [False, slow(True)])
def test_hopper_takes_unaligned_products_with_a_short_side_as_they_lie(device, dtype, shape, turned):
    batch, m, n, k = shape
    a, b = (np.sign(integers((batch, *each), dtype)) for each in ((m, k), (n, k) if turned else (k, n)))
    with planned_for(ckw.Target.named("h100")) as plans:
        assert_product(device, a, b.swapaxes(1, 2) if turned else b, np.int32 if dtype is np.int8 else None)
    assert {each.name for each in kernels_of(plans)} <= {"matmul", "sum_parts"}


@pytest.mark.parametrize(
    ("shapes", "kernels"),
    [
        ([(3, 9001), (9001, 5)], ["matvec", "matvec_parts"]),
        slow([(70, 3), (3, 1403)], ["matmul"]),
        slow([(33, 24, 35), (33, 35, 27)], ["matmul"]),
        slow([(9, 1301), (1301, 7)], ["matmul", "sum_parts"]),
    ],
    ids=["few long rows", "few terms", "a group for each", "unaligned"],
)
def test_a_roomy_gpu_takes_these_with_no_copy(device, shapes, kernels):
    with planned_for(replace(PORTABLE, registers=255)) as plans:
        assert_product(device, *(integers(shape, np.float32) for shape in shapes))
    assert sorted(each.name for each in kernels_of(plans)) == kernels


def test_a_convolution_of_few_pixels(device):
    x, w, bias = integers((2, 3, 4, 130), np.float32), integers((121, 3, 3, 130), np.float32), np.float32(range(121))
    result = ops.conv2d(x, w, bias, stride=(1, 2), padding=1, device=device)
    np.testing.assert_array_equal(result, convolved(x, w, stride=(1, 2), padding=1) + bias)


def test_the_ends_of_eight_bits_are_exact(device):
    a, b = np.full((9, 301), -128, np.int8), np.full((301, 45), -128, np.int8)
    a[::2], b[:, ::3] = 127, 127
    np.testing.assert_array_equal(ops.matmul(a, b, device=device), exact(a, b, np.int32))


@pytest.mark.parametrize("target", [None, slow(PORTABLE)], ids=["own", "gpu"])
@pytest.mark.parametrize("queries", [1, slow(3)])
def test_decoding_splits_the_keys(device, target, queries):
    arrays = operands(np.float32, queries, 1031, 24, heads=(2, 1), batch=2)
    # Whole parts of the first's keys are hidden, and all of the second's.
    arrays["mask"] = np.arange(1031) >= np.array([700, 1031]).reshape(2, 1, 1, 1)
    with planned_for(target) as plans:
        assert_close(ops.attention(**arrays, causal=True, device=device), arrays, causal=True)
    assert [step.kernel.name for step in plans[0].steps][-1] == "join_parts"


@pytest.mark.slow
def test_decoding_on_tensor_cores(device):
    arrays = operands(np.float16, 1, 1031, 64, heads=(8, 2), batch=1)
    arrays["mask"] = np.random.default_rng(0).standard_normal((8, 1, 1031)).astype(np.float16)
    with planned_for(ckw.Target.named("h100")):
        assert_close(ops.attention(**arrays, device=device), arrays)


@pytest.mark.slow
def test_thin_work_is_clean_under_oclgrind(oclgrind):
    assert_product(oclgrind, integers((2, 131), np.float32), integers((131, 33), np.float32))
    assert_product(oclgrind, integers((111, 5, 7), np.float16), integers((111, 7, 6), np.float16))
    arrays = operands(np.float32, 1, 515, 3, heads=(2, 1), batch=1)
    assert_close(ops.attention(**arrays, device=oclgrind), arrays)
