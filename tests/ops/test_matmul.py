import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.library.matmul import gpu_blockings
from ckw_py.library.matmul.kernels.matmul_gpu import Blocking
from ckw_py.library.matmul.op import Matmul
from ckw_py.ops import calling
from tests.cases import slow, slow_but

RNG = np.random.default_rng(0)
H100, A100, PHONE = map(ckw.Target.named, ("h100", "a100", "mali-g52"))


def integers(shape, dtype):
    """Small enough for every product and sum to be exact."""
    return RNG.integers(-3, 4, shape).astype(dtype)


def exact(a, b, dtype=None):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype or a.dtype)


def planned(device, target, choice, **arrays):
    """Runs another target's schedule on this device."""
    described = {name: calling.describe(name, x.dtype, x.shape, x.strides, 0) for name, x in arrays.items()}
    return device.compile(Matmul().plan(target, described, choice))(**arrays)


@pytest.mark.parametrize("m", slow_but((1, 3, 4, 5, 11, 195), 1, 195))
def test_every_edge_between_canaries(device, m):
    for n, k in itertools.product((1, 23, 24, 25, 51, 259), (1, 3, 4, 35)):
        a, b = integers((m, k), np.float32), integers((k, n), np.float32)
        whole, expected = np.full((2, m + 2, n + 2), np.nan, np.float32)
        expected[1:-1, 1:-1] = a @ b
        ckw.ops.matmul(a, b, out=whole[1:-1, 1:-1], device=device)
        np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (np.float16, np.float16, np.float16),
        slow(ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (np.int8, np.int8, np.int32),
        (np.float64, np.float32, np.float64),
        (np.int32, np.float32, np.float32),
        slow(np.int64, np.int16, np.int64),
        slow(np.bool_, np.bool_, np.bool_),
    ],
)
def test_types(device, first, second, result):
    a, b = integers((37, 9), first), integers((9, 45), second)
    np.testing.assert_array_equal(ckw.ops.matmul(a, b, device=device), exact(a, b, result), strict=True)


@pytest.mark.parametrize("cores", [1, 3, 16])
@pytest.mark.parametrize(("m", "n", "k"), [(301, 455, 270), (23, 1501, 150), slow(530, 1100, 3)])
def test_blocks_cover_the_result_on_any_number_of_cores(device, cores, m, n, k):
    if device.target.kind != "cpu":
        pytest.skip("these blocks are a CPU's")
    a, b = integers((2, m, k), np.float32), integers((2, k, n), np.float32)
    result = planned(device, replace(device.target, compute_units=cores), None, a=a, b=b)
    np.testing.assert_array_equal(result, exact(a, b))


def test_halves_are_summed_in_f32(device):
    ones = np.ones((9, 5000), np.float16)
    assert (ckw.ops.matmul(ones, ones.T.copy(), device=device) == 5000).all()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((9,), (9,)),
        ((7, 9), (9,)),
        ((9,), (3, 9, 20)),
        ((3, 7, 9), (9, 20)),
        ((2, 1, 7, 9), (3, 9, 20)),
        ((0, 9), (9, 4)),
        ((0, 7, 9), (9, 4)),
        ((7, 0), (0, 4)),
    ],
)
def test_shapes_mean_what_they_do_in_numpy(device, first, second):
    a, b = integers(first, np.float32), integers(second, np.float32)
    np.testing.assert_array_equal(ckw.ops.matmul(a, b, device=device), a @ b, strict=True)


def test_views(device):
    a, b = integers((40, 40), np.float32), integers((40, 40), np.float32)
    for left, right in [(a.T, b), (a, b.T), (a[::-1, 1::2], b[::2, ::-1]), (np.broadcast_to(a[0], (9, 40)), b)]:
        np.testing.assert_array_equal(ckw.ops.matmul(left, right, device=device), left @ right)


def test_misaligned_rows(device):
    a = (np.arange(387) % 7).astype(np.float32).reshape(3, 129)
    assert ckw.ops.matmul(a, np.ones(129, np.float32), device=device).tolist() == [381, 390, 385]


def test_the_output_may_be_an_operand(device):
    a, b = integers((40, 40), np.float32), integers((40, 40), np.float32)
    expected = a @ b
    assert ckw.ops.matmul(a, b, out=a, device=device) is a
    np.testing.assert_array_equal(a, expected)


def test_device_arrays_stay_on_their_device(device):
    a, b = integers((40, 41), np.float32), integers((40, 20), np.float32)
    on_device = [pyopencl.array.to_device(device.queue, each) for each in (a, b)]
    np.testing.assert_array_equal(ckw.ops.matmul(on_device[0][:, 1:], on_device[1]).get(), a[:, 1:] @ b)


def test_an_epilogue_reads_its_operands_and_its_captured_values_anew(device):
    a, b = integers((2, 13, 9), np.float32), integers((9, 21), np.float32)
    bias, rows, residual = (integers(shape, np.float32) for shape in [(21,), (13, 1), (2, 13, 21)])
    floor = 0.0

    def epilogue(tile, scale, skipped):
        return ckw.maximum(tile * scale, floor) + skipped

    for floor in (0.0, 2.5):
        result = ckw.ops.matmul(a, b, bias=bias, epilogue=epilogue, operands=(rows, residual), device=device)
        np.testing.assert_array_equal(result, np.maximum((a @ b + bias) * rows, floor) + residual)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": np.ones((4, 2))}, r"'a' has shape \(2, 3\) and 'b' has shape \(4, 2\)"),
        ({"a": np.ones((2, 2, 3)), "b": np.ones((3, 3, 2))}, "batch axes"),
        ({"a": 2.0}, "'a' has shape"),
        ({"b": np.ones((3, 2), complex)}, "'b' has type complex"),
        ({"bias": np.ones(3)}, "'bias'"),
        ({"out": np.ones((2, 2), np.float32)}, "'out'"),
        ({"operands": (np.ones(2),)}, "'epilogue'"),
        ({"operands": (None,), "epilogue": lambda tile: tile}, r"'operands\[0\]'"),
        ({"epilogue": 3}, "'epilogue'"),
    ],
)
def test_bad_arguments_are_named(device, arguments, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        ckw.ops.matmul(**{"a": np.ones((2, 3)), "b": np.ones((3, 2)), "device": device} | arguments)


SCHEDULES = {
    "split, resident": (H100, np.float16, gpu_blockings.Choice(Blocking(64, 16, 32, 3, persistent=True), 3)),
    "i8": (A100, np.int8, gpu_blockings.Choice(Blocking(16, 32, 32, 2))),
    "multiply-adds": (PHONE, np.float32, gpu_blockings.Choice(Blocking(16, 64, 8, 2, warps=(1, 2)))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCHEDULES)
def test_gpu_schedules(device, name):
    target, dtype, choice = SCHEDULES[name]
    a, b, bias = integers((2, 67, 75), dtype), integers((2, 75, 37), dtype), integers((37,), dtype)
    np.testing.assert_array_equal(planned(device, target, choice, a=a, b=b, bias=bias), exact(a, b, "f8") + bias)


@pytest.mark.parametrize("name", [*SCHEDULES, "cpu", "cpu, one row"])
def test_schedules_are_clean_under_oclgrind(oclgrind, name):
    target, dtype, choice = SCHEDULES.get(name, (replace(PHONE, kind="cpu"), np.float16, None))
    a, b = integers((1 if "row" in name else 17, 35), dtype), integers((35, 19), dtype)
    np.testing.assert_array_equal(planned(oclgrind, target, choice, a=a, b=b), exact(a, b, "f8"))


@pytest.mark.parametrize("target", [H100, A100, PHONE])
@pytest.mark.parametrize("dtype", [ckw.f16, ckw.i8, ckw.f32, ckw.i64])
@pytest.mark.parametrize("order", "CF")
def test_every_blocking_fits_its_target(target, dtype, order):
    matrix = np.empty((64, 64), dtype.dtype, order)
    described = {name: calling.describe(name, matrix.dtype, matrix.shape, matrix.strides, 0) for name in "ab"}
    for choice in gpu_blockings.candidates(target, dtype, 1, 64, 64, 64):
        # Recording refuses a kernel that passes the target's limits.
        assert Matmul().plan(target, described, choice).steps[-1].kernel.launch.group[0] <= target.max_group_size


@pytest.mark.gpu
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("dtype", [ckw.f16, ckw.bf16, ckw.i8, ckw.f32])
@pytest.mark.parametrize("arch", [None, 80])
def test_every_blocking_on_the_gpu(device, arch, dtype, turned):
    target = device.target if arch is None else replace(device.target, cuda_arch=min(arch, device.target.cuda_arch))
    a, b = integers((2, 1301, 1040), dtype.dtype), integers((2, 1040, 1656), dtype.dtype)
    expected = (a.astype("f4") @ b.astype("f4")).astype(np.int32 if dtype is ckw.i8 else a.dtype)
    if turned:
        a, b = (each.swapaxes(1, 2).copy().swapaxes(1, 2) for each in (a, b))
    choices = gpu_blockings.candidates(target, dtype, 2, 1301, 1656, 1040)
    for choice in [*choices, choices[0]._replace(split_k=2)]:
        assert np.array_equal(planned(device, target, choice, a=a, b=b), expected), choice
