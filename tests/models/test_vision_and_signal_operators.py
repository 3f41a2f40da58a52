"""Regions, patches, unique slices and Fourier transforms, with free dims, against onnxruntime or NumPy."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ckw_py as ckw
from tests.cases import slow
from tests.models.building import assert_agree
from tests.models.single_nodes import Fixed, agrees, draws, node, run

f32, i64 = np.float32, np.int64
# Inside, across the edge, outside, empty, backward, and far larger than the picture.
BOXES = f32([[1, 2, 9, 7], [-6, -3, 30, 9], [50, 50, 60, 60], [3, 3, 3, 3], [8, 8, 2, 2], [-400, -300, 500, 200]])
PICTURES = i64([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize(
    "settings",
    [{}, *map(slow, ({"sampling_ratio": 2}, {"mode": "max"}, {"mode": "max", "sampling_ratio": 3}, {"opset": 13}))],
)
def test_roi_align(settings, device):
    x, size = draws()(2, 5, 9, 11), {"output_height": 2, "output_width": 3}
    boxes = BOXES if settings.get("sampling_ratio") else np.delete(BOXES, 4, 0)
    agrees(device, "RoiAlign", x, boxes, PICTURES[: len(boxes)], spatial_scale=0.7, **size, **settings)


@pytest.mark.slow
def test_roi_align_stays_within_its_tensors(oclgrind):
    agrees(oclgrind, "RoiAlign", draws()(2, 3, 5, 6), BOXES[:4], PICTURES[:4], output_height=2)


def test_roi_align_ends_on_any_box_and_checks_its_pictures(device):
    x = draws()(2, 5, 9, 11)
    (y,) = run(device, "RoiAlign", x, f32([[-1e30, -1e9, 1e30, 1e9], [0, 0, np.inf, np.nan]]), i64([0, 1]))
    assert abs(y[0]).max() < 1e-9
    for picture in (2, -1):
        with pytest.raises(ckw.OutOfBoundsError):
            run(device, "RoiAlign", x, BOXES[:1], i64([picture]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "order"), [((2, 3, 11), 0), ((2, 3, 9, 8), 0), ((2, 3, 9, 8), 1), ((1, 2, 6, 5, 7), 1)]
)
def test_max_pool_gives_the_first_index_of_each_maximum(shape, order, device):
    x, rank = draws()(*shape).round(), len(shape) - 2
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank, "ceil_mode": 1}
    agrees(device, "MaxPool", x, outputs=2, dilations=[2, 1, 1][:rank], storage_order=order, **window)


@pytest.mark.slow
def test_max_unpool(device):
    normal, indices = draws(), np.random.default_rng(0).permutation(2 * 3 * 6 * 8)[:72].reshape(2, 3, 3, 4)
    agrees(device, "MaxUnpool", normal(2, 3, 3, 4), indices, kernel_shape=[2, 2], strides=[2, 2])


@pytest.mark.slow
def test_col2im(device):
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    agrees(device, "Col2Im", draws()(2, 3 * 6, 4 * 7), Fixed([7, 8]), Fixed([3, 2]), **settings)
    with pytest.raises(ckw.ArgumentError, match=r"does not hold \[4, 7\] blocks"):
        run(device, "Col2Im", draws()(2, 18, 27), Fixed([7, 8]), Fixed([3, 2]), **settings)


@pytest.mark.slow
def test_deformable_convolution(device):
    normal, settings = draws(), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    arrays = normal(2, 4, 7, 8), normal(6, 2, 3, 2), 2 * normal(2, 24, 4, 7), normal(6), normal(2, 12, 4, 7)
    agrees(device, "DeformConv", *arrays, group=2, offset_group=2, **settings)


@pytest.mark.slow
def test_reverse_sequence(device):
    agrees(device, "ReverseSequence", draws()(5, 3, 2), i64([5, 1, 3]))


@pytest.mark.parametrize("settings", [{}, *map(slow, ({"sorted": 0}, {"axis": 1}, {"axis": -1, "sorted": 0}))])
def test_unique(settings, device):
    agrees(device, "Unique", np.random.default_rng(0).integers(-1, 2, (3, 70)), outputs=4, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("x", [f32([0, np.nan, -0.0, 1, -np.nan, 0, -np.inf]), f32([]), np.array([True, False, True])])
def test_unique_is_numpys_on_zeros_nans_and_booleans(x, device):
    for got, wanted in zip(run(device, "Unique", x, outputs=4), np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(f32)


@pytest.mark.slow
@pytest.mark.parametrize("length", [7, 12, 400])
def test_fourier_transforms_are_numpys(length, device):
    x, given = draws()(3, 10, 2, 2), (Fixed(length), Fixed(1))
    z = x[..., 0] + 1j * x[..., 1]
    assert_agree(run(device, "DFT", x, *given), [parts(np.fft.fft(z, length, 1))])
    assert_agree(run(device, "DFT", x[..., :1], *given, onesided=1), [parts(np.fft.rfft(z.real, length, 1))])
    assert_agree(run(device, "DFT", x, *given, onesided=1, inverse=1), [np.fft.irfft(z, length, 1)[..., None]])


def test_stft(device):
    normal = draws()
    model, inputs = node("STFT", normal(2, 90, 1), Fixed(7), Fixed(normal(20)))
    assert_agree(ckw.onnx.run_model(model, inputs, device), ReferenceEvaluator(model).run(None, inputs))


def test_limits(device):
    with pytest.raises(ckw.LimitError, match="at most 4,096 points"):
        run(device, "DFT", np.zeros((1, 4097, 1), f32))
    with pytest.raises(ckw.LimitError, match="limit of 256"):
        run(device, "Unique", np.zeros((2, 257), f32), axis=0)
