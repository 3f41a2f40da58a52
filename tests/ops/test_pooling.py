"""max_pool2d and avg_pool2d against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.convolution.window import Window
from ckw_py.library.pooling import kernels as pooling
from ckw_py.library.pooling.op import Pool2d
from ckw_py.ops import calling
from ckw_py.testing import check
from tests.cases import slow

# size, stride, padding
SETTINGS = [
    ((2, 2), None, ((0, 0), (0, 0))),
    ((3, 3), (2, 2), ((1, 1), (1, 1))),
    ((2, 5), (3, 1), ((0, 1), (4, 2))),
    ((7, 9), None, ((0, 0), (0, 0))),
]


def pictures(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def pooled(reduce, x, size, stride, padding, fill):
    padded = np.pad(x.astype(np.float64), [(0, 0), *padding, (0, 0)], constant_values=fill)
    down, across = stride or size
    return reduce(sliding_window_view(padded, size, (1, 2))[:, ::down, ::across], axis=(4, 5))


@pytest.mark.parametrize("channels", [1, 16, 37])
@pytest.mark.parametrize(("size", "stride", "padding"), SETTINGS)
def test_pooling(device, size, stride, padding, channels):
    x, options = pictures(2, 7, 9, channels) - 5, {"stride": stride, "padding": padding, "device": device}
    np.testing.assert_array_equal(ops.max_pool2d(x, size, **options), pooled(np.max, x, size, stride, padding, -np.inf))
    for count_padding, fill in ((False, np.nan), (True, 0)):
        means = ops.avg_pool2d(x, size, count_padding=count_padding, **options)
        np.testing.assert_allclose(means, pooled(np.nanmean, x, size, stride, padding, fill), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "mean_type"), [("i1", "f4"), ("f2", "f2"), slow("?", "f4")])
def test_types(device, dtype, mean_type):
    x = (20 * pictures(1, 5, 4, 3)).astype("i1").astype(dtype)
    maxima, means = (pool(x, 3, stride=2, padding=1, device=device) for pool in (ops.max_pool2d, ops.avg_pool2d))
    assert (maxima.dtype, means.dtype) == (dtype, mean_type)
    np.testing.assert_array_equal(maxima, pooled(np.max, x, *SETTINGS[1], -np.inf))
    np.testing.assert_allclose(means, pooled(np.nanmean, x, *SETTINGS[1], np.nan), rtol=1e-3)


def test_nan_and_infinity(device):
    x = np.float32([[np.nan, 1, 2], [np.inf, 1, 2], [np.inf, -np.inf, 2], [-np.inf] * 3]).reshape(4, 1, 3, 1)
    np.testing.assert_array_equal(ops.max_pool2d(x, (1, 3), device=device).ravel(), [np.nan, np.inf, np.inf, -np.inf])
    np.testing.assert_array_equal(ops.avg_pool2d(x, (1, 3), device=device).ravel(), [np.nan, np.inf, np.nan, -np.inf])


def test_a_large_window_stays_accurate(device):
    x = np.full((1, 500, 500, 1), 0.1, np.float32)
    assert ops.avg_pool2d(x, 500, device=device).item() == pytest.approx(0.1, rel=1e-6)


def test_views_and_empty_arrays(device):
    x, frame = pictures(2, 3, 8, 7).transpose(0, 2, 3, 1)[:, ::-1, 1:], np.zeros((2, 4, 3, 6), np.float32)
    ops.max_pool2d(x, 2, out=frame[..., ::2], device=device)
    np.testing.assert_array_equal(frame[..., ::2], pooled(np.max, x, *SETTINGS[0], 0))
    assert not frame[..., 1::2].any()
    assert ops.max_pool2d(pictures(0, 4, 4, 3), 2, device=device).shape == (0, 2, 2, 3)
    assert ops.avg_pool2d(pictures(1, 4, 4, 0), 2, device=device).shape == (1, 2, 2, 0)


def test_a_gpus_schedule_on_the_simulator(oclgrind):
    x = pictures(1, 5, 6, 7)
    arrays = {"x": calling.describe("x", x.dtype, x.shape, x.strides, 0)}
    plan = Pool2d("mean", (3, 3), Window.of(2, 1)).plan(ckw.Target.named("h100"), arrays)
    np.testing.assert_allclose(oclgrind.compile(plan)(x=x), pooled(np.nanmean, x, *SETTINGS[1], np.nan), atol=1e-6)


@pytest.mark.slow
def test_the_kernel_with_the_kit(device):
    def reference(x, *_, rows, columns):
        padding = (1, rows + 2), (0, 2 * columns + 1)
        return pooled(np.max, x, (3, 2), (1, 2), padding, -np.inf)[:, :rows, :columns]

    placed = {"top": 1, "left": 0, "row_gap": 1, "column_gap": 1}
    window = {"height": 3, "width": 2, "row_stride": 1, "column_stride": 2}
    sizes = {name: [value] for name, value in (placed | window).items()}
    check(pooling.pool("max", ckw.f32, ckw.f32, (2, 4)), reference, device=device, sizes=sizes, cases=0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": pictures(4, 4, 2)}, "'x' has shape"),
        ({"x": pictures(1, 0, 4, 2), "padding": 1}, "no pixel"),
        ({"size": 0}, "'size' must be"),
        ({"size": 5}, "the window of 'size' covers"),
        ({"stride": (1, -1)}, "'stride' must be"),
        ({"padding": 2}, "'padding' must be less than 'size'"),
    ],
)
def test_bad_arguments(device, changes, words):
    with pytest.raises(ckw.ArgumentError, match=words):
        ops.max_pool2d(**{"x": pictures(1, 4, 4, 2), "size": 2} | changes, device=device)
