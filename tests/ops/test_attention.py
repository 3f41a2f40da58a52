from dataclasses import replace
from math import prod

import ml_dtypes
import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.library.attention.op import Attention
from ckw_py.library.attention.schedules import Blocks
from ckw_py.ops import calling
from tests.cases import slow

RNG = np.random.default_rng(0)
H100, PHONE = ckw.Target.named("h100"), ckw.Target.named("mali-g52")
TOLERANCES = {"float16": 3e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}


def operands(dtype, queries, keys, depth, value_depth=None, heads=(4, 2), batch=2):
    shapes = (heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, value_depth or depth)
    return {name: RNG.standard_normal((batch, *shape)).astype(dtype) for name, shape in zip("qkv", shapes, strict=True)}


def reference(q, k, v, causal=False, mask=None, scale=None):
    k, v = (np.repeat(each.astype(np.float64), q.shape[1] // k.shape[1], axis=1) for each in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], k.shape[2] - q.shape[2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def assert_close(result, arrays, **settings):
    assert result.dtype == arrays["q"].dtype
    tolerance = TOLERANCES[result.dtype.name]
    np.testing.assert_allclose(result.astype("f8"), reference(**arrays, **settings), rtol=tolerance, atol=tolerance)


def planned(device, target, blocks, arrays, causal):
    described = {name: calling.describe(name, x.dtype, x.shape, x.strides, 0) for name, x in arrays.items()}
    return device.compile(Attention(causal).plan(target, described, blocks and Blocks(*blocks)))(**arrays)


@pytest.mark.parametrize(
    ("dtype", "depth", "causal"),
    [(np.float32, 20, False), slow(np.float32, 20, True), slow(np.float16, 128, False), slow(np.float16, 128, True)],
)
def test_any_lengths(device, dtype, depth, causal):
    for queries, keys in [(1, 1), (1, 300), (17, 95), (127, 97), (129, 129), (259, 128), (130, 387), (3, 0), (0, 3)]:
        arrays = operands(dtype, queries, keys, depth)
        assert_close(ckw.ops.attention(**arrays, causal=causal, device=device), arrays, causal=causal)


@pytest.mark.parametrize(("dtype", "depth", "value_depth"), [(ml_dtypes.bfloat16, 64, 37), (np.float64, 5, 150)])
@pytest.mark.slow
def test_other_types_and_depths(device, dtype, depth, value_depth):
    arrays = operands(dtype, 70, 150, depth, value_depth)
    arrays["k"] = arrays["k"].swapaxes(1, 2).copy().swapaxes(1, 2)  # as a projection leaves it
    assert_close(ckw.ops.attention(**arrays, scale=-0.3, device=device), arrays, scale=-0.3)


@pytest.mark.parametrize("dtype", [slow(np.float16), np.float32])
@pytest.mark.parametrize("kind", ["padding", "added"])
def test_masks(device, dtype, kind):
    arrays = operands(dtype, 40, 150, 24)
    if kind == "padding":
        arrays["mask"] = np.arange(150) >= np.array([140, 150]).reshape(2, 1, 1, 1)  # The second sees no key.
    else:
        arrays["mask"] = np.where(RNG.random((4, 40, 150)) < 0.3, -np.inf, RNG.random((4, 40, 150))).astype(np.float32)
    assert_close(ckw.ops.attention(**arrays, causal=True, device=device), arrays, causal=True)


def test_large_scores_do_not_overflow(device):
    arrays = operands(np.float16, 9, 200, 128)
    arrays["q"] *= 8000
    arrays["k"] *= 8000
    assert_close(ckw.ops.attention(**arrays, device=device), arrays)


def test_a_mask_of_the_lowest_float_still_shares_among_the_keys(device):
    arrays = operands(np.float32, 40, 150, 24)
    arrays["mask"] = np.full((4, 40, 150), np.finfo(np.float32).min)
    assert_close(ckw.ops.attention(**arrays, causal=True, device=device), arrays, causal=True)


@pytest.mark.slow
@pytest.mark.parametrize("arch", [90, 80])
def test_the_tensor_core_kernel(device, arch):
    arrays = operands(np.float16, 70, 99, 24, batch=1)
    for factor in (1, 8000):
        arrays |= {name: arrays[name] * np.float16(factor) for name in "qk"}
        result = planned(device, replace(H100, cuda_arch=arch), (64, 16, 2), arrays, causal=arch == 90)
        assert_close(result, arrays, causal=arch == 90)


@pytest.mark.slow
def test_few_keys_on_tensor_cores_give_the_nearest_half(device):
    arrays = {name: abs(each) for name, each in operands(np.float16, 40, 5, 24, batch=1).items()}
    result, exact = planned(device, H100, (64, 16, 2), arrays, causal=False), reference(**arrays)
    assert (abs(result - exact) <= 0.51 * np.spacing(result)).all()


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
def test_a_persistent_kernel(device, causal):
    arrays = operands(np.float16, 70, 45, 24, heads=(3, 1), batch=1)
    assert_close(planned(device, replace(H100, compute_units=2), (64, 16, 2), arrays, causal), arrays, causal=causal)


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("batch", "heads", "queries", "keys", "depth"),
    [(9, 32, 50, 77, 64), (5, 16, 197, 300, 80), (9, 8, 183, 183, 256), (9, 8, 150, 183, 160), (1, 24, 1601, 3011, 40)],
)
def test_each_shape_of_block_on_a_full_card(device, batch, heads, queries, keys, depth, causal):
    arrays = operands(np.float16, queries, keys, depth, heads=(heads, heads // 2), batch=batch)
    assert_close(ckw.ops.attention(**arrays, causal=causal, device=device), arrays, causal=causal)


def test_nvidias_f32_kernel(oclgrind):
    arrays = operands(np.float32, 9, 37, 40, heads=(1, 1), batch=1)
    arrays["mask"] = RNG.standard_normal(37).astype(np.float32)
    assert_close(planned(oclgrind, replace(H100, cuda_arch=80), (16, 32, 1), arrays, causal=True), arrays, causal=True)


@pytest.mark.parametrize(
    ("target", "blocks"),
    [(H100, (64, 16, 2)), (PHONE, None), (replace(PHONE, kind="cpu"), None)],
    ids=["h100", "gpu", "cpu"],
)
def test_kernels_are_clean_under_oclgrind(oclgrind, target, blocks):
    arrays = operands(np.float16, 9, 37, 7, heads=(1, 1), batch=1)
    assert_close(planned(oclgrind, target, blocks, arrays, causal=True), arrays, causal=True)


def test_the_kernel_for_any_gpu_takes_masks_and_shared_heads(oclgrind):
    arrays = operands(np.float32, 9, 37, 5, 11, heads=(2, 1))
    arrays["mask"] = RNG.random((2, 1, 1, 37)) * np.reshape([1, 0], (2, 1, 1, 1)) > 0.2  # The second sees no key.
    assert_close(planned(oclgrind, ckw.Target.named("portable"), None, arrays, causal=True), arrays, causal=True)


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "depth", "value_depth", "kind", "launches"),
    [
        (np.float16, 1, 131, 64, 64, "added", 1),
        slow(np.float32, 2, 170, 70, 37, "padding", 2),
        slow(ml_dtypes.bfloat16, 3, 5, 7, 20, None, 1),
        slow(np.float16, 1, 700, 64, 64, "padding", 2),
    ],
)
def test_few_queries_over_a_short_cache(oclgrind, device, dtype, queries, keys, depth, value_depth, kind, launches):
    arrays = operands(dtype, queries, keys, depth, value_depth, heads=(2, 1))
    if kind == "padding":
        arrays["mask"] = np.arange(keys) >= np.array([keys - 9, keys]).reshape(2, 1, 1, 1)  # The second sees no key.
    elif kind:
        arrays["mask"] = np.where(RNG.random((2, 1, keys)) < 0.3, -np.inf, RNG.random((2, 1, keys))).astype(dtype)
    described = {name: calling.describe(name, x.dtype, x.shape, x.strides, 0) for name, x in arrays.items()}
    steps = Attention().plan(H100, described).steps
    assert (len(steps), steps[0].kernel.launch.group) == (launches, (256,))
    assert_close(planned(oclgrind, H100, None, arrays, causal=False), arrays)
    assert_close(ckw.ops.attention(**arrays, device=device), arrays)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("depth", [129, 256, 2048])
def test_a_gpu_takes_long_heads(device, dtype, depth):
    arrays = operands(dtype, 70, 150, depth)
    assert_close(ckw.ops.attention(**arrays, causal=True, device=device), arrays, causal=True)


def test_memory_is_linear_in_length():
    shape = (1, 1, 100_000, 64)
    described = {name: calling.describe(name, np.dtype("f2"), shape, (0, 0, 128, 2), 0) for name in "qkv"}
    assert not Attention(True).plan(H100, described).temporaries
    assert sum(prod(each.shape) for each in Attention(True).plan(PHONE, described).temporaries) <= 4 * prod(shape)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"q": np.ones((4, 3, 8), "f4")}, "'q' has shape"),
        ({"k": np.ones((2, 2, 5, 8), "f2")}, "'k' is f16"),
        ({"k": np.ones((2, 2, 5, 9), "f4")}, "'k' has shape"),
        ({"v": np.ones((2, 2, 6, 8), "f4")}, "'v' has shape"),
        ({"q": np.ones((2, 3, 3, 8), "f4")}, "heads"),
        ({"mask": np.ones((3, 4), bool)}, "'mask' has shape"),
        ({"mask": np.ones((3, 5), int)}, "'mask' is i64"),
        ({"scale": float("nan")}, "'scale'"),
    ],
)
def test_bad_arguments_are_named(device, arguments, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        ckw.ops.attention(**operands(np.float32, 3, 5, 8) | arguments, device=device)
