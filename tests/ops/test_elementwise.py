import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.elementwise.kernels.maps import Fusion, Source, elementwise
from ckw_py.library.op import Op, TensorType
from ckw_py.ops import calling
from ckw_py.testing import check
from tests.cases import slow
from tests.ops.memory_bound import H100, assert_close, kernels_of, normal, planned_for

on_both = pytest.mark.parametrize("target", [None, H100], ids=["own", "h100"])
erfc = np.vectorize(math.erfc)


def chain(a, b, c):
    return ckw.maximum(a * b + c, -1)


@on_both
def test_a_chain_broadcasts_in_one_kernel(device, target):
    with planned_for(target) as plans:
        for shapes in [((3, 5, 1043), (1043,), (3, 1, 1)), ((2, 9, 1100), (1100,), (2, 1, 1)), ((), (), ())]:
            a, b, c = (normal(shape, seed=seed) for seed, shape in enumerate(shapes))
            assert_close(ops.elementwise(chain, a, b, c, device=device), np.maximum(a * b + c, -1), np.float32, 0)
    assert [len(plan.steps) for plan in plans] == [1, 1, 1]


@on_both
def test_views_are_read_and_written_where_they_lie(device, target):
    a, b, whole = normal((40, 75))[::-2, 1::2], normal((37, 20), seed=1).T, np.full((24, 40), 7, np.float32)
    expected = whole.copy()
    expected[2:22, 1:38] = a - b
    with planned_for(target):
        ops.elementwise(np.subtract, a, b, out=whole[2:22, 1:38], device=device)
    np.testing.assert_array_equal(whole, expected)


def test_device_arrays_keep_their_offsets_and_may_be_overwritten(device):
    b = pyopencl.array.to_device(device.queue, np.arange(16, dtype=np.float32))
    assert ops.elementwise(np.multiply, b[1:5], b[8:12]).get().tolist() == [8, 18, 30, 44]
    ops.elementwise(np.multiply, b[0:4], b[1:5], out=b[2:6])
    assert b.get()[:7].tolist() == [0, 1, 0, 2, 6, 12, 6]


def test_a_repeated_call_notices_other_memory(device):
    values = np.arange(4096, dtype=np.float32)
    x, y = (pyopencl.array.to_device(device.queue, values) for _ in range(2))
    for source, out in [(x, y), (y, x), (x, x)]:
        expected = source.get()[::-1]
        np.testing.assert_array_equal(ops.copy(source[::-1], out=out).get(), expected)
    context, flags = device.queue.context, pyopencl.mem_flags
    for buffer, words in [((flags.READ_WRITE, 64), "buffer that has 64"), ((flags.READ_ONLY, x.nbytes), "read-only")]:
        out = pyopencl.array.Array(device.queue, x.shape, x.dtype, data=pyopencl.Buffer(context, *buffer))
        with pytest.raises(ckw.ArgumentError, match=words):
            ops.copy(x[::-1], out=out)


def test_a_repeated_call_notices_other_numpy_memory(device):
    x, y = np.arange(2 * 4096, dtype=np.float32).reshape(2, -1)
    for source, out in [(x, y), (y, x), (x, x)]:
        expected = source[::-1].copy()
        np.testing.assert_array_equal(ops.copy(source[::-1], out=out, device=device), expected)
    with pytest.raises(ckw.ArgumentError, match="masked"):
        ops.copy(np.ma.masked_array(x[::-1]), out=y, device=device)
    y.flags.writeable = False
    with pytest.raises(ckw.ArgumentError, match="read-only"):
        ops.copy(x[::-1], out=y, device=device)


def test_empty_arrays_launch_nothing(device):
    with planned_for(None) as plans:
        assert ops.elementwise(np.add, np.ones((0, 1), np.int8), np.ones(4, np.float16), device=device).shape == (0, 4)
        assert ops.transpose(np.ones((0, 4)), device=device).shape == (4, 0)
    assert not kernels_of(plans)


def test_a_python_number_takes_the_arrays_type(device):
    x = normal(21, np.float16)
    assert_close(ops.elementwise(lambda a, t, b: (a - t) * b, 1, x, 2.0, device=device), (1 - x) * 2, np.float16)


def test_a_changed_float_builds_nothing(device):
    x, captured = np.ones(5, np.float32), [0.0]
    with planned_for(None) as plans:
        for captured[0], size in [(0.0, 5), (-0.0, 5), (0.0, 3), (0.1, 5), (np.inf, 5)]:
            result = ops.elementwise(lambda t: t * captured[0], x[:size], device=device)
            assert result.tobytes() == (x[:size] * captured[0]).tobytes()
    assert len(kernels_of(plans)) == 1
    x = normal(21, np.float16)
    with planned_for(None) as plans:
        for slope in (0.1, 0.5, -3):
            wide = x.astype("f4")
            assert_close(ops.leaky_relu(x, slope, device=device), np.where(x < 0, wide * slope, wide), np.float16)
    assert len(kernels_of(plans)) == 1


def test_a_changed_float_in_an_epilogue_builds_nothing(device):
    x = normal((9, 20), np.float64)
    with planned_for(None) as plans:
        for gain in (0.1, 1 / 3):
            product = ops.matmul(x, x.T.copy(), epilogue=lambda y, gain=gain: y * gain - 1.5, device=device)
            np.testing.assert_allclose(product, x @ x.T * gain - 1.5, atol=1e-13)
            normed = ops.rms_norm(x, eps=0, epilogue=lambda y, gain=gain: ckw.maximum(y, gain), device=device)
            np.testing.assert_allclose(normed, np.maximum(x / np.sqrt((x * x).mean(1, keepdims=True)), gain))
    assert kernels_of(plans[:2]) == kernels_of(plans[2:])


def test_functions_of_their_arguments_alone_are_told_apart_by_their_numbers(device):
    x = np.ones(5, np.float32)
    functions = [lambda t: t * 0.0, lambda t: t * -0.0, lambda t: t * 3, lambda t, gain=4: t * gain]
    for function in 2 * functions:
        assert ops.elementwise(function, x, device=device).tobytes() == function(x).tobytes()


def test_the_function_runs_once_for_a_call(device):
    counts = iter(range(3, 9))
    assert ops.elementwise(lambda t: +t > next(counts), np.int32([3, 4]), device=device).tolist() == [False, True]
    assert next(counts) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.max(),
        lambda x: x.any(),
        lambda x: x @ x,
        lambda x: x.T,
        lambda x: x[0],
        lambda x: x[:, ::-1],
        lambda x: sum(x),
        lambda x: x / x.shape[-1],
        lambda x: x * x.layout.lane_count,
    ],
)
def test_a_function_that_is_not_elementwise_is_refused(function):
    x = np.ones((2, 2), np.float32)
    with pytest.raises(ckw.AuthorError, match=r"(?s)test_elementwise\.py.*'fn' must be elementwise"):
        ops.elementwise(function, x)
    with pytest.raises(ckw.AuthorError, match="'epilogue' must be elementwise"):
        ops.matmul(x, x, epilogue=function)


def test_a_tile_that_was_kept_from_an_earlier_call_is_refused():
    kept, x = [], np.ones(0, np.float32)
    ops.elementwise(lambda t: kept.append(t) or t, x)
    with pytest.raises(ckw.AuthorError, match="another writer"):
        ops.elementwise(lambda t: t + kept[0], x)
    with pytest.raises(ckw.ArgumentError, match="made from its arguments"):
        ops.elementwise(lambda t: kept[0], x)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.elementwise(3, x), "'fn' must be a function"),
        (lambda x: ops.elementwise(lambda a: 1, x), "'fn' must return one tile"),
        (lambda x: ops.elementwise(lambda a: a, x, x), "'fn' must take 2 tiles"),
        (lambda x: ops.elementwise(abs, 1), "'arrays'"),
        (lambda x: ops.elementwise(np.add, x, x.T), r"'arrays\[1\]' has shape \(3, 2\)"),
        (lambda x: ops.elementwise(abs, x.astype(complex)), r"'arrays\[0\]' has type complex"),
        (lambda x: ops.elementwise(abs, x, out=x.T), "'out'"),
        (lambda x: ops.cast(x, "text"), "'dtype'"),
        (lambda x: ops.transpose(x, (0,)), "'axes'"),
        (lambda x: ops.transpose(x, (1, -1)), "'axes'"),
        (lambda x: ops.gelu(x, approximate="erf"), "'approximate'"),
        (lambda x: ops.leaky_relu(x, "1"), "'slope'"),
        (lambda x: ops.elementwise(lambda t: ops.relu(t, out=x), x), "'out'"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ckw.ArgumentError, match=words):
        call(np.ones((2, 3), np.float32))


def test_casts(device):
    x = np.float32([-300.5, -1.9, 2.5, 127.9, 1e9, np.nan])
    assert ops.cast(x, np.int8, saturate=True, device=device).tolist() == [-128, -1, 2, 127, 127, 0]
    assert ops.cast(x[:4], ckw.i32, device=device).tolist() == [-300, -1, 2, 127]
    x = normal(99)
    assert_close(ops.cast(x, ckw.bf16, device=device), x.astype(ml_dtypes.bfloat16).astype(float), ckw.bf16.dtype, 0)


@on_both
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [((131, 70), None, np.float16), slow((3, 144, 80), (0, -1, 1), np.int8), ((9, 2, 5, 67), (3, 1, 2, 0), np.float32)],
)
def test_transposes(device, target, shape, axes, dtype):
    x = normal(shape, dtype)
    with planned_for(target):
        result = ops.transpose(x, axes, device=device)
    assert result.flags.c_contiguous and result.tobytes() == x.transpose(axes).tobytes()


def test_a_copy_keeps_every_bit(device):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    assert ops.copy(x[:, :255], device=device).tobytes() == x[:, :255].tobytes()
    assert ops.copy(x.T, device=device).tobytes() == x.T.tobytes()


@dataclass(frozen=True)
class Halves(Op):
    """The two halves of each row, swapped into one result, and the first as another."""

    def results(self, arrays):
        rows, columns = arrays["x"].shape
        return {"out": TensorType(ckw.f32, (rows, columns)), "out_first": TensorType(ckw.f32, (rows, columns // 2))}

    def schedule(self, planner, arrays, out, first):
        x, half = arrays["x"], first.shape[1]
        planner.map(out.part(1, 0, half), x.part(1, half, 2 * half))
        planner.map(out.part(1, half, 2 * half), planner.copy(x.part(1, 0, half), ckw.f32))
        planner.map(first, x.part(1, 0, half))


def test_an_op_can_fill_parts_of_several_results(device):
    x = normal((2, 6))
    swapped, first = calling.call(Halves, {"x": x}, None, device)
    np.testing.assert_array_equal(swapped, np.roll(x, 3, axis=1))
    np.testing.assert_array_equal(first, x[:, :3])


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = [
    (ops.relu, lambda x: np.maximum(x, 0)),
    (lambda x, **options: ops.leaky_relu(x, 0.2, **options), lambda x: np.maximum(x, 0.2 * x)),
    (lambda x, **options: ops.elu(x, 2, **options), lambda x: np.maximum(x, 0) + 2 * np.expm1(np.minimum(x, 0))),
    (ops.gelu, lambda x: x * erfc(-x / 2**0.5) / 2),
    (
        lambda x, **options: ops.gelu(x, approximate="tanh", **options),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ),
    (ops.sigmoid, logistic),
    (ops.silu, lambda x: x * logistic(x)),
    (ops.tanh, np.tanh),
    (ops.softplus, lambda x: np.logaddexp(0, x)),
    (ops.hard_sigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    (ops.hard_swish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
]


@pytest.mark.parametrize(("activation", "reference"), ACTIVATIONS)
def test_activations(device, activation, reference):
    x = np.float32([*np.linspace(-20, 20, 4001), -200, -89, 89, 200, -1e30, 1e30, -np.inf, np.inf, np.nan])
    with np.errstate(all="ignore"):
        exact = reference(np.clip(x.astype(float), -1e90, 1e90)).astype(np.float32)
    result = activation(x, device=device)
    np.testing.assert_allclose(result, exact, rtol=5e-7, atol=2e-7)
    np.testing.assert_array_equal(ops.elementwise(activation, x, device=device), result)


def test_tanh_is_within_the_standards_five_ulp(device):
    x = np.geomspace(1e-30, 20, 100_001, dtype=np.float32) * np.resize(np.float32([1, -1]), 100_001)
    exact = np.tanh(x.astype(float))
    assert (abs(ops.tanh(x, device=device) - exact) <= 5 * np.spacing(abs(exact).astype(np.float32))).all()
    assert np.signbit(ops.tanh(np.float32([-0.0, 0.0]), device=device)).tolist() == [True, False]


def test_gelu_suits_each_float_type(device):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = every[np.isfinite(every)]
    exact = x * erfc(-x.astype(float) / 2**0.5) / 2
    error = np.abs(ops.gelu(x, device=device) - exact)
    assert (error <= 0.7 * np.spacing(np.minimum(np.abs(exact), 6e4).astype(np.float16)).astype(float)).all()
    np.testing.assert_allclose(ops.gelu(x.astype(float), device=device), exact, rtol=1e-14, atol=1e-15)


def test_an_epilogue_sees_the_products_type_but_not_its_rounding(device):
    a, b = np.float16([[1, 2**-12]]), np.float16([[1], [1]])
    seen = []
    result = ops.matmul(a, b, epilogue=lambda y: seen.append(y.dtype) or y - 1, device=device)
    assert seen == [ckw.f16] and result.dtype == np.float16 and result.item() == 2**-12


def test_activations_of_integers(device):
    x = np.int8([-128, -1, 0, 3])
    assert_close(ops.relu(x, device=device), np.maximum(x, 0), np.int8)
    assert_close(ops.silu(x, device=device), x * logistic(x.astype(float)), np.float32)


@pytest.mark.slow
def test_the_kernel_at_every_edge(device):
    kernel = elementwise(Fusion(ckw.i32, np.subtract), (Source(ckw.i32), Source(ckw.i32, spans_columns=False)), 2)
    check(kernel, np.subtract, device=device)


@pytest.mark.parametrize("target", [H100, ckw.Target.named("mali-g52")], ids=["h100", "mali"])
def test_on_oclgrind(oclgrind, target):
    a, b, c = normal((19, 70), np.float16), normal((70, 19), np.float16).T, normal((19, 1))
    with planned_for(target):
        assert_close(ops.elementwise(chain, a, b, c, device=oclgrind), np.maximum(a * b.astype(float) + c, -1), "f4")
        assert_close(ops.copy(a[:, 1:], device=oclgrind), a[:, 1:], np.float16, 0)
