import numpy as np
import pyopencl.array
import pytest
from memory_bound import H100, kernels_of, normal, planned_for

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.indexing import kernels as indexing
from ckw_py.testing import check
from tests.cases import slow


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_is_numpys_even_where_it_is_wider_than_the_array(device, mode):
    for shape in [(1, 1), (2, 3), (5, 37)]:
        x = normal(shape)
        for widths in [((1, 2), (17, 30)), ((7, 0), (0, 19))]:
            assert_same(ops.pad(x, widths, mode, device=device), np.pad(x, widths, mode))


@pytest.mark.oclgrind
@pytest.mark.parametrize("mode", ["constant", slow("edge"), "reflect", slow("wrap")])
def test_pad_stays_inside_on_a_gpus_schedule(oclgrind, mode):
    x = normal((2, 4, 3, 18), np.float16)[:, ::-1, :, 1:]
    with planned_for(H100):
        for widths in [((0, 0), (1, 2), (3, 0), (0, 0)), ((0, 0), (0, 0), (0, 0), (9, 2))]:
            assert_same(ops.pad(x, widths, mode, device=oclgrind), np.pad(x, widths, mode))
            assert_same(ops.pad(x.copy(), widths, mode, device=oclgrind), np.pad(x, widths, mode))


def test_pad_takes_each_value_exactly_with_one_kernel(device):
    x = normal((3, 20))
    for value in (0.0, -0.0, np.nan, -np.inf, 1.5):
        padded = ops.pad(x, (1, 2), fill=value, device=device)
        assert padded.tobytes() == np.pad(x, (1, 2), constant_values=value).tobytes()
    with planned_for(None) as plans:
        # A GPU's schedule depends on the size and on the alignment of rows, so these are alike in both.
        for size in (1000, 1008, 1036):
            ops.pad(normal((size, size)), size // 7, fill=size, device=device)
    assert len(kernels_of(plans)) == 1


def test_pad_of_odd_arrays(oclgrind):
    x = np.arange(12).reshape(3, 4)
    assert_same(ops.pad(x, ((-1, 1), (2, -3)), "edge", device=oclgrind), np.pad(x[1:, :1], ((0, 1), (2, 0)), "edge"))
    assert_same(ops.pad(x, -1, device=oclgrind), x[1:2, 1:3])
    assert_same(ops.pad(x[:0], 1, fill=2**62 + 1, device=oclgrind), np.full((2, 6), 2**62 + 1))
    assert_same(ops.pad(x[:0], ((0, 0), (1, 1)), "wrap", device=oclgrind), np.empty((0, 6), int))
    assert_same(ops.pad(x[0] > 1, 1, fill=True, device=oclgrind), np.bool_([1, 0, 0, 1, 1, 1]))
    assert_same(ops.pad(np.float32(3), 1, device=oclgrind), np.array(3, np.float32))


def test_concat_joins_views_in_their_common_type(device):
    parts = [normal((3, 5, 2)), normal((3, 0, 2)), normal((2, 19, 3), np.int8).T]
    assert_same(ops.concat(parts, -2, device=device), np.concatenate(parts, -2))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat_on_a_gpus_schedule(oclgrind, axis):
    parts = [normal((3, 2, 5), np.float16, seed) for seed in range(3)]
    out = np.zeros(np.concatenate(parts, axis).shape[::-1], np.float16).T
    with planned_for(H100):
        assert ops.concat(parts, axis, out=out, device=oclgrind) is out
    assert_same(out, np.concatenate(parts, axis))


def test_concat_may_swap_the_halves_of_its_output(device):
    x = np.arange(40, dtype=np.float32)
    assert_same(ops.concat([x[20:], x[:20]], out=x, device=device), np.roll(np.arange(40, dtype=np.float32), 20))


def test_the_gather_kernel(device):
    def reference(x, indices, fill):
        inside = (indices >= -x.shape[0]) & (indices < x.shape[0])
        return np.where(inside[:, None], x[np.where(inside, indices, 0)], fill)

    values = {"indices": lambda rng, shape, sizes: rng.integers(-sizes["V"] - 2, sizes["V"] + 2, shape)}
    check(indexing.gather(ckw.f32, ckw.i32, 0, 1, None, False), reference, device=device, values=values, cases=20)


@pytest.mark.parametrize("lines", [slow(6), 32 * 64 + 3])
def test_gather_along_the_last_axis(device, lines):
    x, indices = normal((lines, 23), np.float32), np.random.default_rng(0).integers(-25, 25, 301)
    expected = np.where((indices >= -23) & (indices < 23), x[:, indices % 23], np.float32(7))
    assert_same(ops.gather(x, indices, 1, fill=7, device=device), expected)


def test_a_negative_index_counts_from_the_end(device):
    assert ops.gather([10, 20, 30], [-1], device=device).tolist() == [30]


@pytest.mark.parametrize("axis", [0, 1, slow(-1)])
def test_gather_is_take(oclgrind, axis):
    x = normal((4, 5, 19), np.float16)
    with planned_for(H100):
        for source in (x, x[::-1, :, 1::2]):
            for indices in (np.int8([[0, -4, 3], [-1, 2, 2]]).T, np.uint64(3), np.empty((2, 0), np.int32)):
                assert_same(ops.gather(source, indices, axis, device=oclgrind), source.take(indices.astype(int), axis))


@pytest.mark.parametrize("bad", [np.int64(3), np.int64(-4), np.int64(-(2**63)), np.int64(2**32), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_is_refused_or_filled(device, bad):
    x, indices, out = np.int64([10, 20, 30]), np.array([2, bad, 0], bad.dtype), np.zeros(3, np.int64)
    for given in (indices, pyopencl.array.to_device(device.queue, indices)):
        with pytest.raises(ckw.OutOfBoundsError, match=rf"'indices' holds {bad} at \(1,\)"):
            ops.gather(x, given, out=out, device=device)
    assert not out.any()
    assert ops.gather(x, indices, fill=-7, device=device).tolist() == [30, -7, 10]


def test_gather_with_device_indices_and_from_nothing(oclgrind):
    indices = pyopencl.array.to_device(oclgrind.queue, np.int32([1, 99, -2, 99]))[::2]
    assert ops.gather(np.float32([1, 2]), indices).get().tolist() == [2, 1]
    assert ops.gather(np.empty((0, 2), np.float32), [0], fill=5, device=oclgrind).tolist() == [[5, 5]]
    assert ops.gather(np.empty((0, 2), np.float32), [], device=oclgrind).shape == (0, 2)


X = np.zeros((2, 3), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.pad(X, [(1, 1)] * 3), "'widths'"),
        (lambda: ops.pad(X, 1.5), "'widths'"),
        (lambda: ops.pad(X, (-2, -1)), "'widths' crops"),
        (lambda: ops.pad(X, 1, "mirror"), "'mode'"),
        (lambda: ops.pad(X, 1, fill=-1), "'fill'"),
        (lambda: ops.pad(X[:0], 1, "edge"), "'x' is empty along axis 0"),
        (lambda: ops.concat([]), "'arrays'"),
        (lambda: ops.concat([X, X.T]), r"'arrays\[1\]' has shape"),
        (lambda: ops.concat([X, X], 2), "'axis'"),
        (lambda: ops.gather(X, [0.0]), "'indices'"),
        (lambda: ops.gather(X, [0], -3), "'axis'"),
        (lambda: ops.gather(X, [0], fill=0.5), "'fill'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        call()
