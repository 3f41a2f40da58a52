from dataclasses import replace

import ml_dtypes
import numpy as np
import pyopencl.array
import pytest
from memory_bound import H100, assert_close, kernels_of, normal, planned_for

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.quantisation import kernels as matmul_4bit
from ckw_py.testing import check
from tests.cases import slow


def test_quantise_rounds_to_even_and_clamps(device):
    x = np.float32([0, 1, 3, 5, -3, 1000, -1000, np.inf, -np.inf, 3e38])
    assert ops.quantise(x, 2.0, 129, device=device).tolist() == [129, 129, 131, 131, 127, 255, 0, 255, 0, 255]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
def test_the_ends_of_each_integer_type(oclgrind, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([-1e20, -3, 0, 2, 1e20])
    assert ops.quantise(x, 1.0, dtype(high), device=oclgrind).tolist() == [low, high - 3, high, high, high]
    assert ops.quantise(x, 1.0, dtype=dtype, device=oclgrind).tolist() == [low, max(low, -3), 0, 2, high]
    restored = ops.dequantise(np.array([low, high], dtype), 0.5, high, device=oclgrind)
    assert_close(restored, np.float64([low - high, 0]) / 2, np.float32)


def round_trip(device, x, axis, block_size):
    rng, length = np.random.default_rng(0), x.shape[axis]
    shape = list(x.shape if block_size else [length])
    shape[axis if block_size else 0] = -(-length // (block_size or 1))
    scale, zero = rng.uniform(0.01, 0.1, shape).astype(x.dtype), rng.integers(-20, 20, shape, np.int8)

    def spread(factor):
        if block_size:
            return factor.take(np.arange(length) // block_size, axis)
        return np.expand_dims(factor, [each for each in range(x.ndim) if each != axis % x.ndim])

    options = {"axis": axis, "block_size": block_size, "device": device}
    levels = ops.quantise(x, scale, zero, **options)
    assert_close(levels, np.clip(np.rint(x / spread(scale)) + spread(zero), -128, 127), np.int8)
    exact = (levels.astype(int) - spread(zero)) * spread(scale).astype(np.float64)
    assert_close(ops.dequantise(levels, scale, zero, **options), exact, x.dtype)


@pytest.mark.parametrize(("axis", "block_size"), [(0, 0), (-1, 0), (1, 2), (-1, 16), (2, 100)])
@pytest.mark.slow
def test_scales_along_an_axis_and_in_blocks(device, axis, block_size):
    round_trip(device, normal((3, 5, 37)), axis, block_size)


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "block_size"), [(1, 0), (0, 2), (-1, 8)])
def test_views_of_halves_on_a_gpus_schedule(oclgrind, axis, block_size):
    with planned_for(H100):
        round_trip(oclgrind, normal((3, 2, 42), np.float16)[::-1, :, 1::2], axis, block_size)
        round_trip(oclgrind, normal((0, 0, 3), np.float16), axis, block_size)


def unpacked(words, scales, zero_points, rows, block_size):
    k = np.arange(rows)
    levels = (words[k // 8].astype(np.int64) >> (k % 8 * 4)[:, None]) & 15
    zero = 8 if zero_points is None else zero_points[k // block_size]
    return (levels - zero) * scales[k // block_size].astype(np.float64)


def random_weights(rows, columns, block_size=32, dtype=np.float32, symmetric=True):
    rng, blocks = np.random.default_rng(1), np.arange(rows) // block_size
    levels, shape = rng.integers(0, 16, (rows, columns)), (-(-rows // block_size), columns)
    scales = (rng.integers(-16, 17, shape) / 64).astype(dtype)
    zeros = None if symmetric else rng.integers(0, 16, shape)
    exact = (levels - (8 if symmetric else zeros[blocks])) * scales[blocks].astype(np.float64)
    return ops.QuantisedWeights.from_integers(levels, scales, zeros, block_size=block_size), exact


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_packing_loses_at_most_a_step(symmetric, dtype):
    matrix = normal((70, 9), dtype)
    matrix[:, 0], matrix[:, 1] = 0, np.abs(matrix[:, 1])
    weights = ops.QuantisedWeights.from_floats(matrix, block_size=16, symmetric=symmetric)
    assert (weights.words.nbytes, weights.scales.dtype) == (80 * 9 // 2, dtype)
    error = np.abs(unpacked(**vars(weights)) - matrix.astype(np.float64))
    steps = np.abs(weights.scales.astype(np.float64))[np.arange(70) // 16]
    assert (error <= 1.05 * steps).all() and error.sum() < 0.3 * steps.sum()


def test_the_4_bit_kernel(oclgrind):
    form, blocking = matmul_4bit.Format(16, ckw.f32, True), matmul_4bit.Blocking(2, 2, 2, 2, prefetch=True)

    def reference(a, words, scales, zero_points, one):
        return a @ unpacked(words, scales, zero_points, a.shape[1], 16)

    values = {"one": 1, "words": lambda rng, shape, sizes: rng.integers(0, 2**32, shape)}
    sizes = {"K": [0, 1, 16, 17, 67], "M": [1, 3], "N": [1, 4, 7]}
    kernel = matmul_4bit.by_multiply_adds(ckw.f32, form, Result(ckw.f32), blocking)
    check(kernel, reference, device=oclgrind, values=values, sizes=sizes, atol=1e-2)


@pytest.mark.parametrize("rows", [1, slow(7), 19])
def test_quantised_matmul_at_leftover_sizes(device, rows):
    for inner, columns in [(1, 1), (64, 32), (301, 75), (0, 3)]:
        a, (weights, exact) = normal((rows, inner)), random_weights(inner, columns)
        assert_close(ops.quantised_matmul(a, weights, device=device), a @ exact, np.float32)


@pytest.mark.parametrize("vector_bytes", [slow(16), 32, slow(64)])
@pytest.mark.parametrize(
    ("rows", "inner", "columns", "block_size"),
    [
        (7, 99, 9001, 48),
        slow(1, 70, 9001, 16),
        slow(270, 555, 300, 48),
        slow(11, 40, 1100, 16),
        slow(2, 600_000, 3, 128),
    ],
)
def test_the_cpu_schedules_with_views_and_an_epilogue(device, vector_bytes, rows, inner, columns, block_size):
    if device.target.cuda_arch:
        pytest.skip("the panels are too large for a GPU's private memory")
    (weights, exact), bias = random_weights(inner, columns, block_size, np.float16, False), normal(columns).round()
    a, gate = normal((inner, rows, 2)).round().T[:, ::-1], normal((2, rows, 1))
    with planned_for(replace(device.target, kind="cpu", cuda_arch=0, vector_bytes=vector_bytes)):
        result = ops.quantised_matmul(a, weights, bias=bias, epilogue=ckw.maximum, operands=[gate], device=device)
    np.testing.assert_array_equal(result, np.maximum(a @ exact + bias, gate))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3, 9])
def test_the_cpu_schedules_stay_inside_their_arrays(oclgrind, rows):
    a, (weights, exact) = normal((rows, 70)), random_weights(70, 35, 48, np.float32, False)
    with planned_for(ckw.Target.named("cpu")):
        assert_close(ops.quantised_matmul(a, weights, device=oclgrind), a @ exact, np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, np.float16), (2, ml_dtypes.bfloat16), (5, np.float32), (17, np.float16)]
)
def test_the_gpu_schedules_with_views_and_an_epilogue(oclgrind, rows, dtype):
    (weights, exact), bias, gate = random_weights(70, 35, 48, dtype, False), normal(35, dtype), normal((rows, 1), dtype)
    a = normal((70, rows), dtype).T
    with planned_for(ckw.Target.named("a100")):
        result = ops.quantised_matmul(a, weights, bias=bias, epilogue=ckw.maximum, operands=[gate], device=oclgrind)
    assert_close(result, np.maximum(a.astype(np.float64) @ exact + bias.astype(float), gate.astype(float)), dtype)


@pytest.mark.slow
@pytest.mark.parametrize("block_size", [32, 48, 256])
def test_tensor_cores_split_a_narrow_product(oclgrind, block_size):
    a, bias = normal((7, 1101), np.float16), normal(35, np.float16)
    weights, exact = random_weights(1101, 35, block_size, np.float16, False)
    with planned_for(H100) as plans:
        result = ops.quantised_matmul(a, weights, bias=bias, device=oclgrind)
    assert_close(result, a.astype(np.float64) @ exact + bias, np.float16)
    assert plans[0].steps[-1].kernel.name == "sum_parts"


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 3, 9, 40, 100, 300])
def test_any_number_of_rows_on_a_gpu(device, rows, dtype):
    a, (weights, exact) = normal((rows, 1101), dtype), random_weights(1101, 267, 64, dtype, rows % 2)
    assert_close(
        ops.quantised_matmul(a, weights.to_device(device), device=device).get(), a.astype(float) @ exact, dtype
    )
    assert bool(device.last_paths & {"wgmma", "mma.sync"}) == (rows > 4 and device.target.cuda_arch >= 80)


def test_vectors_batches_and_device_arrays(oclgrind):
    weights, exact = random_weights(20, 6, 16)
    for a in (normal(20), normal((2, 3, 20)), normal((3, 2, 20)).swapaxes(0, 1), normal((0, 20))):
        assert_close(ops.quantised_matmul(a, weights, device=oclgrind), a @ exact, np.float32)
    result = ops.quantised_matmul(pyopencl.array.to_device(oclgrind.queue, normal(20)), weights.to_device(oclgrind))
    assert_close(result.get(), normal(20) @ exact, np.float32)


def test_no_copy_of_the_weights_and_no_build_for_each_size(oclgrind):
    with planned_for(H100) as plans:
        for inner, columns in [(32, 4), (40, 9)]:
            ops.quantised_matmul(normal(inner), random_weights(inner, columns)[0], device=oclgrind)
    assert len(kernels_of(plans)) == 1 and not any(plan.temporaries for plan in plans)


X, LEVELS, WEIGHTS = normal((2, 32)), np.zeros((2, 32), np.int8), random_weights(32, 4)[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.quantise(X, np.ones(2, np.float32)), "'scale' has shape"),
        (lambda: ops.quantise(X, np.ones((2, 3), np.float32), block_size=16), r"'scale' .* need \(2, 2\)"),
        (lambda: ops.quantise(X, 1.0, 256), "'zero_point'"),
        (lambda: ops.quantise(X, 1.0, np.int8(0), dtype=np.uint8), "'zero_point'"),
        (lambda: ops.quantise(X, 1.0, dtype=np.float32), "'dtype'"),
        (lambda: ops.quantise(X, 1.0, block_size=-1), "'block_size'"),
        (lambda: ops.dequantise(X, 1.0), "'x'"),
        (lambda: ops.dequantise(LEVELS, np.int32(1)), "'scale'"),
        (lambda: ops.dequantise(LEVELS, np.ones(2, np.float32), axis=2), "'axis'"),
        (lambda: ops.quantised_matmul(X, X.T), "'weights'"),
        (lambda: ops.quantised_matmul(X[:, 1:], WEIGHTS), "'a'"),
        (lambda: ops.quantised_matmul(LEVELS, WEIGHTS), "'a'"),
        (lambda: ops.quantised_matmul(X, replace(WEIGHTS, block_size=16)), "'scales'"),
        (lambda: ops.quantised_matmul(X, WEIGHTS, bias=X), "'bias'"),
        (lambda: ops.QuantisedWeights.from_floats(X, block_size=24), "'block_size'"),
        (lambda: ops.QuantisedWeights.from_floats(X * np.inf), "'matrix'"),
        (lambda: ops.QuantisedWeights.from_integers(LEVELS - 1, X[:1]), "'integers'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        call()
