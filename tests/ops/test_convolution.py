"""conv2d and conv_transpose2d against NumPy, by the device's own schedule and by those of named GPUs."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import lower
from ckw_py.library.convolution.blockings import Choice
from ckw_py.library.convolution.kernels import conv_cpu, conv_gpu, depthwise, windows
from ckw_py.library.convolution.op import Conv2d, ConvTranspose2d
from ckw_py.library.convolution.window import Window
from ckw_py.library.fusion import fuse
from ckw_py.library.matmul.kernels import matmul_cpu, matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.ops import calling
from ckw_py.testing import check
from tests.cases import slow, slow_but

# With no images, weights are never packed, so a product takes the staged kernel.
H100, MALI = ckw.Target.named("h100"), replace(ckw.Target.named("mali-g52"), max_image_shape=(0, 0))


def whole(*shape, dtype=np.float32):
    """Small whole numbers, so that every sum is exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def two(given):
    return given if isinstance(given, tuple) else (given, given)


def tap_by_tap(x, w, groups):
    """What each tap makes of every pixel."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    for tap in np.ndindex(w.shape[1:3]):
        pieces = zip(np.split(x, groups, 3), np.split(w[:, tap[0], tap[1]], groups), strict=True)
        yield tap, np.concatenate([pixels @ matrix.T for pixels, matrix in pieces], 3)


def convolved(x, w, stride=1, padding=0, dilation=1, groups=1):
    (down, across), gaps = two(stride), two(dilation)
    x = np.pad(x, [(0, 0), *map(two, two(padding)), (0, 0)])
    height, width = (x.shape[n + 1] - (w.shape[n + 1] - 1) * gaps[n] for n in (0, 1))
    parts = (y[:, i * gaps[0] :, j * gaps[1] :][:, :height, :width] for (i, j), y in tap_by_tap(x, w, groups))
    return sum(parts)[:, ::down, ::across]


def scattered(x, w, stride=1, padding=0, output_padding=0, dilation=1, groups=1):
    (down, across), gaps, ((top, bottom), (left, right)) = two(stride), two(dilation), map(two, two(padding))
    height, width = (
        (x.shape[n + 1] - 1) * two(stride)[n] + (w.shape[n + 1] - 1) * gaps[n] + 1 + two(output_padding)[n]
        for n in (0, 1)
    )
    full = np.zeros((len(x), height, width, len(w)))
    for (i, j), y in tap_by_tap(x, w, groups):
        full[:, i * gaps[0] :: down, j * gaps[1] :: across][:, : x.shape[1], : x.shape[2]] += y
    return full[:, top : height - bottom, left : width - right]


def described(**arrays):
    return {name: calling.describe(name, x.dtype, x.shape, x.strides, 0) for name, x in arrays.items()}


def plan_for(target, x, w, stride=1, padding=0, dilation=1, groups=1, blocking=None):
    window = Window.of(stride, padding, dilation)
    return Conv2d(window, groups).plan(target, described(x=x, w=w), blocking)


def same(result, expected):
    np.testing.assert_array_equal(result, expected.astype(result.dtype), strict=True)


CASES = {
    "leftovers": ((2, 7, 9, 19), (21, 3, 3, 19), {"padding": 1}),
    "uneven": ((3, 11, 8, 24), (5, 2, 3, 24), {"stride": (3, 2), "dilation": (2, 1), "padding": ((0, 2), (3, 1))}),
    "one pixel": ((1, 1, 1, 16), (40, 3, 3, 16), {"padding": 1}),
    "stem": ((2, 15, 13, 3), (18, 7, 7, 3), {"stride": 2, "padding": 3}),
    "pointwise": ((2, 5, 3, 20), (17, 1, 1, 20), {}),
    "strided pointwise": ((2, 5, 6, 16), (8, 1, 1, 16), {"stride": 2}),
    "grouped": ((2, 6, 5, 48), (15, 3, 3, 16), {"groups": 3, "padding": 1}),
    "groups of 8": ((2, 6, 11, 24), (18, 3, 3, 8), {"groups": 3, "stride": (1, 2), "padding": 1}),
    "dilated groups of 4": ((1, 7, 9, 12), (12, 2, 3, 4), {"groups": 3, "dilation": 2, "padding": (0, 3)}),
    "small stem": ((2, 9, 21, 3), (16, 3, 3, 3), {"stride": 2, "padding": 1}),
    "far padding": ((1, 3, 4, 16), (3, 3, 3, 16), {"padding": 40, "dilation": 40}),
    "depthwise": ((2, 7, 9, 21), (21, 3, 3, 1), {"groups": 21, "padding": 1}),
    "wide depthwise": ((2, 9, 67, 21), (21, 5, 4, 1), {"groups": 21, "padding": (2, (3, 1))}),
    "strided wide depthwise": ((1, 13, 71, 272), (272, 1, 11, 1), {"groups": 272, "stride": 2, "padding": (0, 5)}),
    "groups of 4": ((2, 7, 19, 20), (20, 3, 3, 4), {"groups": 5, "padding": 1}),
    "groups of 2": ((1, 9, 70, 6), (6, 2, 5, 2), {"groups": 3, "stride": (1, 2), "padding": (0, (4, 1))}),
    "many groups of 8": ((1, 9, 12, 296), (296, 3, 2, 8), {"groups": 37, "stride": 2, "padding": 2}),
    "groups of 16": ((1, 5, 9, 48), (48, 3, 3, 16), {"groups": 3, "padding": 1}),
    "long rows": ((1, 3, 700, 7), (5, 2, 3, 7), {"padding": (1, (5, 0))}),
    "narrow groups": ((1, 9, 12, 10), (15, 2, 9, 2), {"groups": 5, "stride": (2, 3), "padding": 2, "dilation": (2, 1)}),
}
SMALL = Choice(matmul_gpu.Blocking(16, 32, 8, 2, warps=(2, 1)), (2, 2, 4))


@pytest.mark.parametrize(
    "case",
    slow_but(
        CASES, "leftovers", "uneven", "stem", "pointwise", "grouped", "groups of 4", "depthwise", "wide depthwise"
    ),
)
def test_conv2d(device, case):
    x_shape, w_shape, options = CASES[case]
    x, w = whole(*x_shape), whole(*w_shape)
    same(ops.conv2d(x, w, **options, device=device), convolved(x, w, **options))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "dtype", "case"),
    [
        (H100, np.float16, "stem"),
        (H100, np.int8, "grouped"),
        (MALI, np.float32, "uneven"),
    ],
)
def test_a_gpus_schedule(device, target, dtype, case):
    x_shape, w_shape, options = CASES[case]
    x, w = whole(*x_shape, dtype=dtype), whole(*w_shape, dtype=dtype)
    same(device.compile(plan_for(target, x, w, **options), fits=target)(x=x, w=w), convolved(x, w, **options))


@pytest.mark.parametrize(
    ("dtype", "case"),
    [(np.float16, "groups of 8"), slow(np.float32, "dilated groups of 4"), slow(np.float32, "small stem")],
)
def test_few_channels_on_a_gpu(oclgrind, dtype, case):
    x_shape, w_shape, options = CASES[case]
    x, w = whole(*x_shape, dtype=dtype), whole(*w_shape, dtype=dtype)
    expected, settings = convolved(x, w, **options), {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | options
    arrays, groups = {"x": x, "w": w, "bias": whole(*expected.shape[2:], dtype=dtype)}, settings.pop("groups")
    plan = Conv2d(Window.of(**settings), groups).plan(replace(H100, cuda_arch=0), described(**arrays))
    assert plan.steps[-1].kernel.name == "narrow_convolution"
    same(oclgrind.compile(plan)(**arrays), expected + arrays["bias"])


@pytest.mark.parametrize("spoilt", [slow(False), True])
@pytest.mark.parametrize(("groups", "channels", "outputs", "stride"), [(8, 4, 2, 1), slow(12, 8, 11, 2)])
def test_tensor_cores_merge_groups_that_still_keep_their_nans_apart(device, groups, channels, outputs, stride, spoilt):
    x, w = whole(2, 9, 11, groups * channels, dtype="f2"), whole(groups * outputs, 3, 2, channels, dtype="f2")
    if spoilt:
        x[0, 4, 4, 1], x[1, 8, 0, -1] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        sums = convolved(x, w, stride, 1, groups=groups)
    arrays = {"x": x, "w": w, "bias": whole(*sums.shape[1:], dtype="f2")}
    plan = Conv2d(Window.of(stride, 1, 1), groups).plan(H100, described(**arrays))
    assert [step.kernel.name for step in plan.steps] == ["merge_groups", "convolution"]
    same(device.compile(plan)(**arrays), sums + arrays["bias"])


def test_merged_groups_fit_where_the_usual_blocks_would_fill_local_memory():
    a100, x, w = ckw.Target.named("a100"), np.empty((8, 18, 27, 288), "f2"), np.empty((288, 2, 3, 24), "f2")
    plan = plan_for(replace(a100, compute_units=132), x, w, groups=12)
    assert plan.steps[0].kernel.name == "merge_groups"
    assert lower(plan.steps[-1].kernel, a100, Variant()).local_memory_bytes <= a100.local_memory_bytes


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, np.float32, np.float64])
def test_many_blocks_for_each_group(device, dtype):
    x, w = whole(19, 45, 37, 80, dtype=dtype), whole(144, 3, 3, 80, dtype=dtype)
    same(ops.conv2d(x, w, stride=(1, 2), padding=1, device=device), convolved(x, w, (1, 2), 1))


@pytest.mark.parametrize("case", ["leftovers", "stem", "pointwise"])
def test_hopper_stages_by_its_copy_engine(case):
    (*_, channels), (_, *taps), options = CASES[case]
    if case == "pointwise":  # Unaligned, it would be a skinny product that is read as it lies.
        channels = taps[-1] = 40
    kernel = (
        plan_for(H100, np.empty((64, 56, 56, channels), "f2"), np.empty((64, *taps), "f2"), **options).steps[-1].kernel
    )
    variant = Variant((TensorForm(aligned=True, forward=True),) * 3, compact=True)
    assert {"tma", "wgmma"} <= lower(kernel, H100, variant).paths


@pytest.mark.parametrize("case", ["pointwise", "grouped", "groups of 4", "depthwise", "wide depthwise"])
@pytest.mark.slow
def test_bias_and_epilogue(device, case):
    x_shape, w_shape, options = CASES[case]
    x, w, bias = whole(*x_shape), whole(*w_shape), whole(w_shape[0])
    sums = convolved(x, w, **options) + bias
    residual, scale = whole(*sums.shape), whole(len(x), 1, 1, 1)
    fused = {"epilogue": lambda y, r, s: ckw.maximum(y * s + r, 0), "operands": (residual, scale)}
    same(ops.conv2d(x, w, bias, **options, **fused, device=device), np.maximum(sums * scale + residual, 0))


def test_the_staged_depthwise_kernel(oclgrind):
    """There are two work-groups, one for each half of the channels, and each takes several blocks."""
    x, w, options = whole(2, 5, 3, 8), whole(8, 3, 2, 1), {"stride": (1, 2), "padding": ((1, 0), (2, 1)), "groups": 8}
    blocking = depthwise.StagedBlocking(depthwise.Blocking(2, 1, 2), (1, 2, 2), depth=2, groups_per_unit=1)
    plan = plan_for(replace(H100, compute_units=3), x, w, **options, blocking=blocking)
    same(oclgrind.compile(plan)(x=x, w=w), convolved(x, w, **options))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "channels", "stride"),
    [("f2", 32, 1), ("f2", 144, 1), ("f2", 192, 2), *(("f4", n, 1) for n in (16, 96, 240, 512))],
)
def test_depthwise_by_tma(device, dtype, channels, stride):
    x, w, bias = whole(40, 19, 13, channels, dtype=dtype), whole(channels, 3, 3, 1, dtype=dtype), whole(channels)
    options, residual = {"stride": stride, "padding": 1, "groups": channels}, whole(*x[:, ::stride, ::stride].shape)
    result = ops.conv2d(x, w, bias, **options, epilogue=lambda y, r: y + r, operands=(residual,), device=device)
    same(result, convolved(x, w, **options) + bias + residual)
    assert ("tma" in device.last_paths) == (device.target.cuda_arch == 90)


@pytest.mark.parametrize(
    ("dtype", "channels", "size", "stride"),
    [("f4", 16, (3, 4), 1), ("f2", 144, (7, 7), 1), ("f2", 128, (5, 5), 2), ("f4", 96, (3, 3), 2)],
)
@pytest.mark.gpu
def test_a_gpu_stages_large_depthwise_windows(device, dtype, channels, size, stride):
    x, w = whole(43, 19, 13, channels, dtype=dtype), whole(channels, *size, 1, dtype=dtype)
    options = {"stride": stride, "padding": (2, (3, 1)), "groups": channels}
    same(ops.conv2d(x, w, **options, device=device), convolved(x, w, **options))
    assert ("tma" in device.last_paths) == (device.target.cuda_arch == 90)


def test_a_large_depthwise_window_under_oclgrind(oclgrind):
    x, w, options = whole(1, 9, 5, 16), whole(16, 3, 4, 1), {"padding": (1, (2, 0)), "groups": 16}
    plan = plan_for(H100, x, w, **options)
    assert "x_ring" in plan.steps[-1].kernel.emit(H100)
    same(oclgrind.compile(plan)(x=x, w=w), convolved(x, w, **options))


def test_a_gpus_epilogue(device):
    x, w, bias, rows = whole(3, 5, 6, 32), whole(14, 3, 3, 16), whole(14), whole(5, 1, 14)
    arrays, fusion = {"x": x, "w": w, "bias": bias, "rows": rows}, fuse("f", lambda y, r: y * r, [ckw.f32] * 2)
    plan = Conv2d(Window.of(1, 1), 2, fusion).plan(MALI, described(**arrays), SMALL)
    same(device.compile(plan)(**arrays), (convolved(x, w, padding=1, groups=2) + bias) * rows)


@pytest.mark.parametrize("case", ["leftovers", slow("pointwise")])
def test_views(device, case):
    (n, height, width, channels), (outputs, *size, each), options = CASES[case]
    x = whole(n, channels, height + 1, width).transpose(0, 2, 3, 1)[:, 1:, ::-1]
    w = whole(outputs, each, *size).transpose(0, 2, 3, 1)
    expected = convolved(x, w, **options)
    frame = np.full((n, *expected.shape[1:3], outputs + 2), 7, np.float32)
    ops.conv2d(x, w, **options, out=frame[..., 1:-1], device=device)
    same(frame, np.pad(expected, [(0, 0)] * 3 + [(1, 1)], constant_values=7))


@pytest.mark.parametrize(
    ("x_type", "w_type", "result_type"),
    [("f2", "f2", "f2"), ("i1", "i1", "i4"), ("u1", "f4", "f4")],
)
@pytest.mark.slow
def test_types(device, x_type, w_type, result_type):
    x, w = abs(whole(1, 4, 4, 16)).astype(x_type), whole(3, 2, 2, 16, dtype=w_type)
    result = ops.conv2d(x, w, device=device)
    assert result.dtype == result_type
    same(result, convolved(x, w))


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (18, {"padding": 1}),
        slow(17, {"padding": 1}),
        slow(200, {"dilation": 2}),
        slow(16, {"padding": 40, "stride": 9}),
    ],
)
def test_every_i8_is_multiplied_exactly(device, channels, options):
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape, np.int8) for shape in ((2, 9, 11, channels), (21, 3, 3, channels)))
    x[0], w[0] = -128, -128
    same(ops.conv2d(x, w, **options, device=device), convolved(x, w, **options))


def test_halves_sum_in_f32(device):
    x, w = np.ones((1, 4, 4, 1024), np.float16), np.ones((3, 2, 2, 1024), np.float16)
    assert (ops.conv2d(x, w, device=device) == 4096).all()


@pytest.mark.parametrize("case", ["leftovers", "stem", "groups of 4", "depthwise", "wide depthwise"])
def test_a_nan_reaches_only_its_own_windows(device, case):
    x_shape, w_shape, options = CASES[case]
    x, w = whole(*x_shape), whole(*w_shape)
    x[1, 4, 4, 0] = np.nan
    same(ops.conv2d(x, w, **options, device=device), convolved(x, w, **options))


@pytest.mark.parametrize("case", ["groups of 4", slow("depthwise"), slow("narrow groups")])
def test_groups_in_a_view_of_nchw(device, case):
    x_shape, w_shape, options = CASES[case]
    x, w = (np.moveaxis(whole(shape[0], shape[3], *shape[1:3]), 1, 3) for shape in (x_shape, w_shape))
    same(ops.conv2d(x, w, **options, device=device), convolved(x, w, **options))


@pytest.mark.parametrize("operator", [ops.conv2d, ops.conv_transpose2d])
def test_empty_arrays(device, operator):
    assert operator(whole(0, 4, 4, 2), whole(3, 3, 3, 2), padding=1, device=device).shape == (0, 4, 4, 3)
    assert operator(whole(1, 4, 4, 2), whole(0, 3, 3, 2), padding=1, device=device).shape == (1, 4, 4, 0)
    bias = whole(3)
    same(operator(whole(1, 2, 2, 0), whole(3, 3, 3, 0), bias, padding=1, device=device), np.tile(bias, (1, 2, 2, 1)))


TRANSPOSED = {
    "overlapping": ((2, 4, 5, 17), (19, 3, 4, 17), {"stride": 2, "padding": 1, "output_padding": (1, 0)}),
    "gaps": ((1, 3, 4, 32), (6, 2, 3, 16), {"stride": (3, 2), "dilation": (1, 2), "padding": (0, (1, 2)), "groups": 2}),
    "unstrided": ((1, 5, 4, 16), (3, 3, 2, 16), {"padding": (3, 0), "dilation": (1, 3)}),
    "depthwise": ((1, 3, 5, 9), (9, 4, 4, 1), {"stride": 2, "padding": 1, "groups": 9}),
}


@pytest.mark.parametrize("case", slow_but(TRANSPOSED, "overlapping", "depthwise"))
def test_conv_transpose2d(device, case):
    x_shape, w_shape, options = TRANSPOSED[case]
    x, w = whole(*x_shape), whole(*w_shape)
    expected = scattered(x, w, **options)
    bias = whole(*expected.shape[2:])
    same(ops.conv_transpose2d(x, w, bias, **options, device=device), expected + bias)


JOINED = {
    "odd padding": ((2, 3, 5, 17), (7, 4, 4, 17), {"stride": 2, "padding": 1}),
    "no overlap": ((1, 3, 2, 16), (5, 2, 3, 16), {"stride": (2, 3)}),
    "mixed": ((1, 4, 5, 3), (9, 6, 3, 3), {"stride": (2, 1), "padding": ((3, 2), 1), "output_padding": (1, 0)}),
    "cropped by whole strides": ((1, 5, 5, 16), (4, 3, 8, 16), {"stride": (3, 4), "padding": (3, 4)}),
}


@pytest.mark.parametrize("case", slow_but(JOINED, "odd padding"))
def test_a_gpu_takes_the_phases_of_a_small_transposed_convolution_at_once(device, case):
    x_shape, w_shape, options = JOINED[case]
    x, w = whole(*x_shape), whole(*w_shape)
    bias = whole(*(expected := scattered(x, w, **options)).shape[2:])
    op = ConvTranspose2d(Window.of(options["stride"], options.get("padding", 0)), options.get("output_padding", (0, 0)))
    plan = op.plan(ckw.Target.named("portable"), described(x=x, w=w, bias=bias))
    assert plan.steps[-1].kernel.name == "sum_parts"
    same(device.compile(plan, checked=True)(x=x, w=w, bias=bias), expected + bias)


@pytest.mark.parametrize(("dtype", "stride", "padding"), [("f4", 16, 32), slow("f2", 2, 1), slow("i1", 4, 0)])
def test_a_cpu_takes_the_phases_of_few_outputs_at_once(device, dtype, stride, padding):
    x, w = whole(2, 1, 9, 34).astype(dtype), whole(2, 1, 4 * stride, 34).astype(dtype)
    plan = ConvTranspose2d(Window.of((1, stride), (0, padding))).plan(ckw.Target.named("cpu"), described(x=x, w=w))
    assert [step.kernel.name for step in plan.steps].count("convolution") <= 1
    same(device.compile(plan, checked=True)(x=x, w=w), scattered(x, w, (1, stride), (0, padding)))


@pytest.mark.parametrize("target", [MALI, ckw.Target.named("portable")], ids=["direct", "staged"])
def test_a_gpus_transposed_schedule(oclgrind, target):
    x, w = whole(1, 2, 3, 5), whole(3, 3, 1, 5)
    plan = ConvTranspose2d(Window.of(2, 0)).plan(target, described(x=x, w=w))
    same(oclgrind.compile(plan)(x=x, w=w), scattered(x, w, 2))


@pytest.mark.parametrize("target", [H100, ckw.Target(name="cpu", kind="cpu", vector_bytes=32)])
def test_no_temporary_is_much_larger_than_the_operands(target):
    for channels, size, gap in itertools.product([1, 3, 64], [3, 11], [1, 50]):
        x, w = np.empty((4, 40, 40, channels), "f2"), np.empty((16, size, size, channels), "f2")
        window, arrays = Window.of(2, gap * (size // 2), gap), described(x=x, w=w)
        for kind in (Conv2d, ConvTranspose2d):
            plan = kind(window).plan(target, arrays)
            operands, temporaries = (sum(np.prod(a.shape) for a in each) for each in (plan.operands, plan.temporaries))
            assert temporaries <= 4 * operands


def test_one_kernel_serves_many_sizes():
    plans = [
        plan_for(H100, np.empty((64, n, n, c), "f2"), np.empty((256, 3, 3, c), "f2")) for n, c in [(58, 64), (74, 192)]
    ]
    assert plans[0].steps[-1].kernel is plans[1].steps[-1].kernel


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": whole(5, 5, 4)}, "'x' has shape"),
        ({"w": whole(6, 3, 4)}, "'w' has shape"),
        ({"w": whole(6, 3, 3, 3)}, "'groups' is 1"),
        ({"w": whole(3, 3, 3, 2), "groups": 2}, "'groups' must divide"),
        ({"groups": 0}, "'groups' must be"),
        ({"stride": 0}, "'stride' must be"),
        ({"stride": 1.5}, "'stride' must be"),
        ({"dilation": (1, 1, 1)}, "'dilation' must be"),
        ({"padding": -1}, "'padding' must be"),
        ({"padding": "same"}, "'padding' must be"),
        ({"dilation": 3}, "the window of 'w' covers"),
        ({"bias": whole(5)}, "'bias' has shape"),
        ({"operands": (whole(6),)}, "needs an 'epilogue'"),
        ({"out": whole(1, 5, 5, 6)}, "'out' is"),
    ],
)
def test_bad_arguments(device, changes, words):
    with pytest.raises(ckw.ArgumentError, match=words):
        ops.conv2d(**{"x": whole(1, 5, 5, 4), "w": whole(6, 3, 3, 4)} | changes, device=device)


def test_padding_that_cuts_everything_off(device):
    with pytest.raises(ckw.ArgumentError, match="'padding' leaves the result no pixel"):
        ops.conv_transpose2d(whole(1, 2, 2, 1), whole(1, 1, 1, 1), padding=1, device=device)


@pytest.mark.parametrize("case", ["uneven", slow("stem"), "depthwise", slow("wide depthwise")])
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_on_the_simulator(oclgrind, case, kind):
    (_, *pixels), (_, *taps), options = CASES[case]
    x, w = whole(1, *pixels)[:, :5, :5], whole(options.get("groups", 3), *taps)
    blocking = SMALL if kind == "gpu" and "depthwise" not in case else None
    plan = plan_for(ckw.Target(name=kind, kind=kind), x, w, **options, blocking=blocking)
    same(oclgrind.compile(plan)(x=x, w=w), convolved(x, w, **options))


PLACED = {"top": [1], "left": [2], "row_gap": [1], "column_gap": [1]}


def from_taps(x, weights, height, width):
    """What the kernels make of (group, ...) arrays at a stride of (1, 2), placed as in PLACED."""
    padding = (1, height + 2), (2, 2 * width + 2)
    groups = [convolved(x[g], weights[g].transpose(3, 0, 1, 2), (1, 2), padding) for g in range(len(x))]
    return np.stack(groups)[:, :, :height, :width]


@pytest.mark.slow
def test_the_gpu_kernel_with_the_kit(device):
    blocking = matmul_gpu.Blocking(4, 32, 4, 1, warps=(1, 1))
    kernel = conv_gpu.convolution(
        MALI, ckw.f32, ckw.f32, (2, 3), (1, 2), (1, 2, 2), False, Result(ckw.f32, 3), blocking
    )
    check(kernel, lambda x, w, *_, B2, M: from_taps(x, w, B2, M), device=device, sizes=PLACED, cases=0, atol=1e-4)


@pytest.mark.slow
def test_the_cpu_kernel_with_the_kit(device):
    def reference(x, panels, *_, B2, M, N):
        weights = np.moveaxis(panels, 1, -2)
        return from_taps(x, weights.reshape(*weights.shape[:4], -1)[..., :N], B2, M)

    kernel = conv_cpu.convolution(
        ckw.f32, Result(ckw.f32, 3), matmul_cpu.Blocking(3, 4, 2, 1, unroll=1), *[False] * 3, True
    )
    sizes = PLACED | {"row_stride": [1], "column_stride": [2], "KH": [1, 2], "KW": [3]}
    check(kernel, reference, device=device, sizes=sizes, cases=0, atol=1e-4)


@pytest.mark.slow
def test_the_depthwise_kernel_with_the_kit(device):
    def reference(x, w, *_, B2, M):
        return from_taps(x.swapaxes(0, 4), w.transpose(4, 2, 3, 1, 0), B2, M).swapaxes(0, 4)

    blocking = depthwise.Blocking(2, 2, 2)
    kernel = depthwise.convolution(
        ckw.f32, ckw.f32, 2, (2, 3), True, (1, 2), Result(ckw.f32, 3), blocking, False, False, True
    )
    check(kernel, reference, device=device, sizes=PLACED, cases=0, atol=1e-4)


@pytest.mark.parametrize("loops", [False, True])
def test_the_padding_kernel_with_the_kit(device, loops):
    def reference(source, top, left, rows, runs):
        padded = np.pad(source, [(0, 0), (0, 0), (top, rows), (left, 2 * runs), (0, 4)])[:, :, :rows, : 2 * runs, :4]
        return padded.reshape(*source.shape[:2], rows, runs, 8)

    kernel = windows.pad_feature_maps(ckw.f32, ckw.f32, 2, 4, loops)
    check(kernel, reference, device=device, sizes={"top": [1], "left": [0, 3]}, cases=0)


@pytest.mark.slow
@pytest.mark.parametrize("pixels", [(3, 4, 1), (3, 1, 1)])
def test_a_residual_follows_the_pixels_of_a_result_with_one_column(pixels, device):
    x, w, residual = whole(pixels[0], pixels[1] + 1, 2, 16), whole(8, 2, 2, 16), whole(*pixels, 8)
    arrays, fusion = {"x": x, "w": w, "r": residual}, fuse("epilogue", lambda y, r: y + r, [ckw.f32] * 2)
    plan = Conv2d(Window(), 1, fusion).plan(MALI, described(**arrays))
    same(device.compile(plan)(**arrays), convolved(x, w) + residual)
