"""Products whose weights are kept in an image, as phones' GPUs prefer."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ckw_py as ckw
from ckw_py import ops, tuning
from ckw_py.library.arrays import Array
from ckw_py.library.convolution.op import Conv2d
from ckw_py.library.convolution.window import Window
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.matmul.op import Matmul
from ckw_py.ops import tuned
from tests.retargeting import as_phone

SIMULATED = pytest.mark.oclgrind
RANDOM = np.random.default_rng(0)
PHONE = ckw.Target(name="phone", prefers_images=True, real_local_memory=False, max_image_shape=(16, 64))


def integers(shape, dtype=np.float32):
    """Their sums are exact in either type."""
    return RANDOM.integers(-2, 3, shape).astype(dtype)


def described(dtype=ckw.f32, **shapes):
    return {name: Array.fresh(name, dtype, shape) for name, shape in shapes.items()}


def has_image(plan):
    return any(each.storage == "image2d" for each in plan.temporaries)


def convolved(x, w, stride, padding, dilation=1, groups=1):
    span = [(n - 1) * dilation + 1 for n in w.shape[1:3]]
    windows = sliding_window_view(np.pad(x, [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)]), span, (1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation].astype(np.float64)
    pairs = zip(np.split(windows, groups, 3), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nhwcij,oijc->nhwo", *pair) for pair in pairs], 3)


@pytest.fixture
def phone(request, monkeypatch):
    """Every operator that a test calls on it must take an image."""
    plans, plan = [], tuned.plan
    monkeypatch.setattr(tuned, "plan", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])
    yield as_phone(request.getfixturevalue(request.param))
    assert plans and all(map(has_image, plans))


@pytest.mark.parametrize(
    ("phone", "dtype"),
    [pytest.param("oclgrind", np.float32, marks=SIMULATED), ("device", np.float16)],
    indirect=["phone"],
)
def test_matmul_with_a_bias_and_an_epilogue(phone, dtype):
    for m, k, n in [(2, 3, 2), (7, 13, 9), (9, 6, 21)]:
        a, b, bias, extra = (integers(shape, dtype) for shape in [(m, k), (n, k), n, (m, n)])
        got = ops.matmul(a, b.T, bias=bias, epilogue=lambda y, x: ckw.maximum(y, x), operands=[extra], device=phone)
        assert got.dtype == dtype
        np.testing.assert_array_equal(got, np.maximum(a @ b.T + bias, extra))


@pytest.mark.parametrize("phone", [pytest.param("oclgrind", marks=SIMULATED)], indirect=True)
def test_a_strided_batch_of_another_type_shares_the_weights(phone):
    a, b = integers((3, 11, 10), np.int8)[:, ::2, ::-1], integers((10, 5))
    b[9, 4] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(ops.matmul(a, b, device=phone), a @ b)


@pytest.mark.parametrize(
    ("phone", "dtype", "channels", "window"),
    [
        pytest.param(
            "oclgrind", np.float16, 10, {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}, marks=SIMULATED
        ),
        ("device", np.float32, 3, {"stride": 1, "padding": 1}),
    ],
    indirect=["phone"],
)
def test_convolution_with_a_bias_and_an_epilogue(phone, dtype, channels, window):
    x, w = integers((2, 3, 7, channels), dtype), integers((10, 3, 2, channels // window.get("groups", 1)), dtype)
    bias, expected = integers(10, dtype), convolved(x, w, **window)
    residual = integers(expected.shape[1:], dtype)
    got = ops.conv2d(x, w, bias, epilogue=lambda y, r: y * 2 + r, operands=[residual], device=phone, **window)
    np.testing.assert_array_equal(got, (expected + bias) * 2 + residual)


def test_images_are_the_default_only_where_they_are_preferred_and_fit():
    def takes_image(target, a, b, dtype=ckw.f32):
        return has_image(Matmul().plan(target, described(dtype, a=a, b=b)))

    assert takes_image(PHONE, (8, 64), (64, 64))
    assert not takes_image(PHONE, (8, 65), (65, 64)) and not takes_image(PHONE, (8, 64), (64, 65))
    assert not takes_image(PHONE, (1, 8), (8, 8)) and not takes_image(PHONE, (2, 8, 8), (2, 8, 8))
    assert not takes_image(PHONE, (8, 0), (0, 8)) and not takes_image(PHONE, (8, 8), (8, 8), ckw.bf16)
    assert not takes_image(ckw.Target.named("portable"), (8, 8), (8, 8))
    with pytest.raises(ckw.LimitError, match="does not suit these weights"):
        Matmul().plan(PHONE, described(a=(8, 65), b=(65, 8)), RegisterTile(4, 4, "image2d"))


def test_weights_are_packed_in_a_buffer_where_neither_images_nor_staging_pay():
    plan = Matmul().plan(ckw.Target.named("mali-g52"), described(a=(8, 8), b=(8, 8)))
    assert [step.kernel.name for step in plan.steps] == ["pack_weights", "matmul"] and not has_image(plan)


@pytest.mark.parametrize(
    ("op", "arrays"),
    [(Matmul(), described(a=(8, 8), b=(8, 8))), (Conv2d(Window()), described(x=(1, 5, 5, 16), w=(8, 2, 2, 16)))],
)
def test_both_ways_are_offered_on_any_gpu_with_images(op, arrays):
    def ways(target):
        return {getattr(each, "storage", "staged") for each in op.configurations(target, arrays)[1:]}

    assert ways(PHONE) == {"image2d", "buffer", "staged"}
    assert ways(ckw.Target.named("h100")) == {"image2d", "staged"}
    assert ways(ckw.Target(name="bare", max_image_shape=(0, 0), prefers_images=True)) == {"staged"}


@pytest.mark.parametrize("rows", [1, 11])
def test_every_register_tile_is_right(oclgrind, rows):
    phone, a, b = as_phone(oclgrind), integers((rows, 7)), integers((7, 10))
    arrays = described(a=a.shape, b=b.shape)
    tiles = [each for each in Matmul().configurations(phone.target, arrays) if isinstance(each, RegisterTile)]
    assert len(tiles) >= 3
    for tile in tiles:
        np.testing.assert_array_equal(phone.compile(Matmul().plan(phone.target, arrays, tile))(a, b), a @ b)


def test_an_image_can_win_a_search_and_is_then_used(oclgrind, tmp_path, monkeypatch):
    def seconds(_, launch, *__):
        return 1.0 if launch._schedule.images else 2.0

    monkeypatch.setattr(tuning.trials.Scratch, "seconds", seconds)
    monkeypatch.setattr(Matmul, "configurations", lambda *_: [None, RegisterTile(4, 8, "image2d")])
    a, b = integers((5, 4)), integers((4, 3))
    tuning.use_file(tmp_path / "tuning.json")
    try:
        with tuning.search(progress=False) as reports:
            np.testing.assert_array_equal(ops.matmul(a, b, device=oclgrind), a @ b)
        assert reports[0].winner == {"rows": 4, "columns": 8, "storage": "image2d"}
        assert has_image(tuned.plan(oclgrind, Matmul(), described(a=a.shape, b=b.shape)))
    finally:
        tuning.use_file(None)
