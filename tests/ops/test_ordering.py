"""cumsum, sort, argsort and topk."""

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py import dtypes, ops
from ckw_py.library.arrays import Array
from ckw_py.library.scan.op import Scan
from ckw_py.library.sorting import schedules
from ckw_py.library.sorting.op import Sort, Topk
from tests.ops.memory_bound import H100, assert_close, kernels_of, normal, planned_for
from tests.retargeting import emitting_for

slow = pytest.mark.slow
SMALL_GPU = {"kind": "gpu", "max_group_size": 32, "local_memory_bytes": 8192, "vector_bytes": 16, "compute_units": 2}


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=slow)])
def lowering(request, device):
    return emitting_for(device, **SMALL_GPU if request.param == "gpu" else {"kind": "cpu", "compute_units": 8})


def awkward(shape, dtype):
    """Any bits, with many ties and the type's special values."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    pool = np.frombuffer(rng.bytes(dtype.itemsize * max(np.prod(shape, dtype=int) // 4, 8)), dtype).copy()
    if dtype.kind in "iu":
        special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        with np.errstate(invalid="ignore"):
            pool[np.isnan(pool)] = 1  # A signalling NaN may come back quiet.
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)
    return np.where(rng.random(shape) < 0.02, rng.choice(special, shape), rng.choice(pool, shape))


def stable_order(x, axis=-1):
    return np.argsort(x.astype(float) if x.dtype.kind == "V" else x, axis, kind="stable")


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(each.view(f"u{each.itemsize}") for each in (found, expected)))


def check_sort(device, x, axis=-1):
    assert_same_bits(ops.sort(x, axis, device=device), np.take_along_axis(x, stable_order(x, axis), axis))


def check_argsort(device, x, axis=-1):
    assert_same_bits(ops.argsort(x, axis, device=device), stable_order(x, axis))


def check_topk(device, x, k, axis=-1):
    order = x.shape[axis] - 1 - np.flip(stable_order(np.flip(x, axis), axis), axis).take(range(k), axis)
    values, indices = ops.topk(x, k, axis, device=device)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))


def test_short_lines(lowering):
    x = awkward((70, 37), np.float32)
    check_sort(lowering, x)
    check_topk(lowering, x, 5)


def test_long_lines(lowering):
    check_argsort(lowering, awkward((2, 40001), np.int8))


def test_topk_among_candidates(lowering):
    check_topk(lowering, awkward((200, 203), np.float32), 3)


def test_a_line_in_one_group(device):
    check_argsort(emitting_for(device, **SMALL_GPU), awkward((2, 150), np.int16))


@slow
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_type(lowering, dtype):
    check_sort(lowering, awkward((2, 33001), dtype.dtype))
    for length in (50, 500):
        check_topk(lowering, awkward((3, length), dtype.dtype), length - 1)
    x = normal((3, 500), dtype.dtype)
    exact = x.cumsum(1, float if dtype.kind == "f" else None)
    assert_close(ops.cumsum(x, 1, device=lowering), exact, dtype.dtype if dtype.kind == "f" else exact.dtype)


@slow
@pytest.mark.parametrize("length", [1, 2, 64, 65, 160, 161, 288, 289, 544, 545, 1088, 1089, 16384, 16385, 70001])
def test_each_side_of_each_threshold(lowering, length):
    x = awkward((3, length), np.float32)
    check_argsort(lowering, x)
    for k in {1, min(7, length), -(-length // 9), length}:
        check_topk(lowering, x, k)
        check_topk(lowering, np.full_like(x, -np.inf), k)
        check_topk(lowering, np.sort(normal(x.shape)), k)


@slow
def test_axes_and_views(lowering):
    x = awkward((6, 70, 9), np.int16)[::-1, :, 1::2]
    for axis in range(3):
        check_sort(lowering, x, axis)
        check_topk(lowering, x, 2, axis)
        assert_same_bits(ops.cumsum(x, axis, device=lowering), x.cumsum(axis))
    check_argsort(lowering, x, None)
    check_topk(lowering, np.broadcast_to(x[0, :, 0], (3, 70)), 4)
    assert_same_bits(ops.cumsum(x, device=lowering), x.cumsum())
    assert_same_bits(ops.cumsum(x[0, 0, 0], device=lowering), x[0, 0, 0].cumsum())
    assert_same_bits(ops.sort(x[0, 0, 0], None, device=lowering), np.sort(x[0, 0, 0], None))


@slow
def test_results_in_given_arrays(lowering):
    x = awkward((3, 700), np.int16)
    expected, pair = np.sort(x), (np.zeros((4, 3), np.int16).T, np.zeros((3, 8), np.int64)[:, ::2])
    values, indices = ops.topk(x, 4, out=pair, device=lowering)
    assert values is pair[0] and indices is pair[1]
    assert_same_bits(np.take_along_axis(x, indices, 1), expected[:, :-5:-1])
    on_device = pyopencl.array.to_device(lowering.queue, x)
    for _ in range(2):
        assert_same_bits(ops.topk(on_device, 4, device=lowering)[0].get(), values)
    assert_same_bits(ops.sort(on_device, out=on_device, device=lowering).get(), expected)
    assert_same_bits(ops.sort(x, out=x, device=lowering), expected)


@slow
def test_positions_in_64_bits(lowering, monkeypatch):
    monkeypatch.setattr(schedules, "_LONGEST_NARROW", 0)
    check_argsort(lowering, awkward((1, 40003), np.uint16))


def test_a_long_running_sum_keeps_its_digits(lowering):
    x = np.full(300_001, 0.1, np.float32)
    np.testing.assert_allclose(ops.cumsum(x, device=lowering), x.cumsum(dtype=float), rtol=1e-6)


@slow
@pytest.mark.parametrize(("shape", "axis"), [((70001, 3), 0), ((2, 300, 1100), 1), ((2, 70001), 1), ((999, 3), 1)])
def test_each_schedule_of_a_scan(lowering, shape, axis):
    x = normal(shape, np.int32) | 1
    assert_same_bits(ops.cumsum(x, axis, device=lowering), x.cumsum(axis))
    plan = Scan("prod", axis, exclusive=True).plan(lowering.target, {"x": Array.fresh("x", ckw.i32, shape)})
    exact = np.delete(np.insert(x, 0, 1, axis).cumprod(axis, np.int32), -1, axis)
    assert_same_bits(lowering.compile(plan, checked=True)(x=x), exact)


@slow
def test_an_h100s_plans(device):
    with planned_for(H100) as plans:
        check_argsort(device, awkward((2, 4096), np.float32))
        check_topk(device, awkward((2, 50001), np.float16), 50)
        check_argsort(device, awkward((1, 20001), np.float32))
        assert_close(ops.cumsum(x := normal(70001, np.int32), device=device), x.cumsum(), np.int64)
    assert {"group_sort", "radix_pass", "gather_candidates", "chunk_sums"} <= {each.name for each in kernels_of(plans)}


@slow
@pytest.mark.parametrize(("dtype", "exclusive"), [(ckw.f32, True), (ckw.f16, False)])
def test_strips_of_columns_are_summed_in_one_pass(device, dtype, exclusive):
    x = np.random.default_rng(0).integers(-2, 3, (2, 2101, 1640)).astype(dtype.dtype)
    plan = Scan("sum", 1, exclusive).plan(H100, {"x": Array.fresh("x", dtype, x.shape)})
    assert len(plan.steps) == 1
    assert_same_bits(device.compile(plan, checked=True)(x=x), (x.cumsum(1, int) - x * exclusive).astype(x.dtype))


@slow
def test_no_races(oclgrind):
    simulated = emitting_for(oclgrind, **SMALL_GPU | {"max_group_size": 64})
    check_topk(simulated, awkward((2, 300), np.int64), 299)
    check_argsort(simulated, awkward((1, 2500), np.int16))
    check_topk(simulated, awkward((1, 2500), np.float32), 3)
    assert_same_bits(ops.cumsum(x := normal(17000, np.int8), device=simulated), x.cumsum())


@slow
@pytest.mark.parametrize("name", ["a100", "gfx1100", "dg2", "mali-g52", "adreno-750", "portable", "cpu"])
def test_plans_fit_other_targets(device, name):
    target = ckw.Target.named(name)
    for op, length in [(Sort(1, True), 4000), (Sort(1, False), 10**7), (Topk(9, 1), 10**7), (Scan("sum", 1), 10**7)]:
        device.compile(op.plan(target, {"x": Array.fresh("x", ckw.i64, (2, length))}), fits=target)


def test_no_elements(device):
    for x in (np.zeros((0, 3), np.int8), np.zeros((3, 0), np.int8)):
        check_sort(device, x)
        check_topk(device, x, 0)
        assert_same_bits(ops.cumsum(x, device=device), x.cumsum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.topk(x, 4), "'k' is 4, but must be from 0 to 3"),
        (lambda x: ops.topk(x, -1), "'k' is -1"),
        (lambda x: ops.topk(x, 1.0), "'k' must be an integer"),
        (lambda x: ops.topk(x, 3, out=x), "a pair of arrays"),
        (lambda x: ops.topk(x, 3, out=(x.copy(), x.copy())), "'out_indices' is f32"),
        (lambda x: ops.sort(x, 2), "'axis' is 2"),
        (lambda x: ops.argsort(x[0, 0]), "'axis' is -1"),
        (lambda x: ops.cumsum(x, (0, 1)), "'axis' must be an integer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        call(np.zeros((2, 3), np.float32))


@pytest.mark.slow
def test_the_longest_line_that_an_h100s_group_sorts(device):
    x = normal((1, 8700))
    with planned_for(H100) as plans:
        np.testing.assert_array_equal(ops.argsort(x, device=device), np.argsort(x, kind="stable"))
    assert [each.name for each in kernels_of(plans)] == ["group_sort"]
