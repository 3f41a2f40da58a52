import numpy as np
import pytest
from memory_bound import H100, assert_close, normal, planned_for

import ckw_py as ckw
from ckw_py import ops

COORDINATES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
COORDINATES += ["tf_half_pixel_for_nn"]
ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def places(old, new, scale, coordinates):
    """The formulas of ONNX's Resize."""
    i, centred = np.arange(new), (np.arange(new) + 0.5) / scale - 0.5
    at = {
        "half_pixel": centred,
        "pytorch_half_pixel": centred * (new > 1),
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "align_corners": i * (old - 1) / max(new - 1, 1),
        "asymmetric": i / scale,
        "tf_half_pixel_for_nn": centred + 0.5,
    }[coordinates]
    return np.clip(at.round(9), 0, old - 1)


def reference(x, size, scale, coordinates, rounding=None):
    for axis, old in ((1, x.shape[1]), (2, x.shape[2])):
        new = size[axis - 1] if size else int(old * scale[axis - 1] + 1e-9)
        at = places(old, new, new / old if size else scale[axis - 1], coordinates)
        if rounding:
            x = x.take(ROUNDINGS[rounding](at).astype(int), axis)
        else:
            x = np.apply_along_axis(lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, x)
    return x


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("rounding", [None, *ROUNDINGS])
def test_every_convention(device, coordinates, rounding):
    x = normal((2, 6, 10, 19))
    options = {"rounding": rounding} if rounding else {"mode": "bilinear"}
    for size, scale in [((12, 5), None), ((1, 23), None), ((9, 10), None), (None, (0.6, 0.7)), (None, (1.75, 3))]:
        result = ops.resize(x, size, scale=scale, coordinates=coordinates, **options, device=device)
        assert_close(result, reference(x, size, scale, coordinates, rounding), np.float32)


@pytest.mark.parametrize(("dtype", "blended"), [(np.float16, np.float16), (np.uint8, np.float32)])
def test_views_on_a_gpus_schedule(oclgrind, dtype, blended):
    with planned_for(H100):
        for x in (normal((1, 3, 3, 2), dtype).transpose(0, 2, 3, 1), normal((1, 1, 3, 17), dtype)[:, :, ::-1]):
            assert_close(ops.resize(x, scale=2, device=oclgrind), x.repeat(2, 1).repeat(2, 2), dtype)
            exact = reference(x.astype(np.float64), (4, 5), None, "half_pixel")
            assert_close(ops.resize(x, (4, 5), mode="bilinear", device=oclgrind), exact, blended)


def test_an_infinite_pixel_reaches_only_those_that_it_has_a_share_in(device):
    x = np.float32([1, np.inf, 3]).reshape(1, 1, 3, 1)
    result = ops.resize(x, (1, 5), mode="bilinear", coordinates="align_corners", device=device)
    assert result.ravel().tolist() == [1, np.inf, np.inf, np.inf, 3]


@pytest.mark.parametrize("tenths", [7, 49, 63])
def test_an_f32_scale_means_the_number_that_was_written(device, tenths):
    x, scale = np.arange(40, dtype=np.float32).reshape(1, 1, 40, 1), np.float32(tenths / 10)
    result = ops.resize(x, scale=(1, scale), coordinates="asymmetric", rounding="floor", device=device)
    assert result.ravel().tolist() == [i * 10 // tenths for i in range(4 * tenths)]


def test_empty_pictures(device):
    assert ops.resize(np.empty((0, 2, 2, 3), np.float32), 4, device=device).shape == (0, 4, 4, 3)
    assert ops.resize(np.ones((1, 2, 2, 3), np.float32), scale=(0.25, 1), device=device).shape == (1, 0, 2, 3)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 2), {"size": 2}, "'x'"),
        ((1, 0, 2, 1), {"size": 2}, "no pixels"),
        ((1, 2, 2, 1), {}, "'size' or 'scale'"),
        ((1, 2, 2, 1), {"size": 2.0}, "'size'"),
        ((1, 2, 2, 1), {"size": (1, 2, 3)}, "'size'"),
        ((1, 2, 2, 1), {"scale": np.nan}, "'scale'"),
        ((1, 2, 2, 1), {"size": 2, "mode": "cubic"}, "'mode'"),
        ((1, 2, 2, 1), {"size": 2, "coordinates": "corners"}, "'coordinates'"),
        ((1, 2, 2, 1), {"size": 2, "rounding": "up"}, "'rounding'"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        ops.resize(np.zeros(shape, np.float32), **options)
