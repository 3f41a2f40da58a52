import ml_dtypes
import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.library.arrays import Array
from ckw_py.library.elementwise.kernels.maps import Fusion, Source
from ckw_py.library.normalisation.kernels import Normalisation, normalise
from ckw_py.library.normalisation.op import Normalise
from ckw_py.testing import check
from tests.cases import slow
from tests.ops.memory_bound import H100, assert_close, kernels_of, normal, planned_for

on_both = pytest.mark.parametrize("target", [None, H100], ids=["own", "h100"])
# Its rows stop fitting in registers early, which keeps tests of long rows small.
SMALL_GPU = ckw.Target(name="small", max_group_size=32)


def softmax(x, axis=-1):
    powers = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, eps=1e-5):
    return rms_norm(x - x.astype(float).mean(-1, keepdims=True), eps)


def rms_norm(x, eps=1e-5):
    return x / np.sqrt((x.astype(float) ** 2).mean(-1, keepdims=True) + eps)


@on_both
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((70, 17), -1, "f4"), slow((3, 1000), 1, "f2"), ((2, 45, 36), 1, "f4"), ((2, 40004), 1, "f4")],
)
def test_softmax(device, target, shape, axis, dtype):
    x = normal(shape, dtype) - 200  # exp(x) alone would be 0.
    with planned_for(target):
        assert_close(ops.softmax(x, axis, device=device), softmax(x, axis), dtype)


@pytest.mark.parametrize("target", [None, SMALL_GPU], ids=["own", "small"])
def test_softmax_of_masked_and_undefined_rows(device, target):
    x = normal((5, 1501))
    x[0, :1400], x[1], x[2, 3], x[3, 1500], x[4, ::2] = -np.inf, -np.inf, np.inf, np.nan, np.finfo("f4").min
    with planned_for(target), np.errstate(invalid="ignore"):
        np.testing.assert_allclose(ops.softmax(x, device=device), softmax(x), rtol=4e-6)


@on_both
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 601), np.float32), slow((5, 768), ml_dtypes.bfloat16)])
def test_layer_norm(device, target, shape, dtype):
    x, weight, bias = normal(shape, dtype), normal(shape[-1], dtype, 1), normal(shape[-1], dtype, 2)
    with planned_for(target):
        result = ops.layer_norm(x, weight, bias, 0.1, device=device)
    assert_close(result, layer_norm(x.astype(float), 0.1) * weight.astype(float) + bias.astype(float), dtype)


@pytest.mark.parametrize("target", [None, SMALL_GPU], ids=["own", "small"])
def test_a_variance_survives_a_large_mean_and_a_long_row(device, target):
    x = np.stack([normal(1_000_003) + 10_000, np.full(1_000_003, 12345.678, np.float32)])
    with planned_for(target):
        np.testing.assert_allclose(ops.layer_norm(x, device=device), layer_norm(x), atol=3e-6)


def test_known_answers(device):
    result = ops.rms_norm(np.float32([1, 1, 1, 1, -3]), eps=0, device=device)
    np.testing.assert_allclose(result, [0.620174] * 4 + [-1.860521], rtol=1e-6)
    assert ops.rms_norm(np.float16([300] * 4), device=device).tolist() == [1] * 4
    result = ops.softmax([-1, -2, -3], device=device)
    assert_close(result, np.array([0.665241, 0.244728, 0.090031]), np.float32, slack=3)
    assert_close(ops.softmax([1.0, 2.0], device=device), softmax(np.array([1, 2])), np.float64)


@on_both
def test_an_epilogue_reads_broadcast_operands_beside_views(device, target):
    x, residual, scale = normal((4, 6, 100))[:, ::-2, 1:], normal((99, 3), seed=1).T, normal((4, 1, 1), seed=2)
    weight, whole = normal(99, np.float16), np.zeros((4, 3, 101), np.float16)

    def epilogue(y, residual, scale):
        return (ops.relu(y) * scale + residual).astype(ckw.f16)

    with planned_for(target) as plans:
        ops.rms_norm(x, weight, epilogue=epilogue, operands=(residual, scale), out=whole[..., 1:-1], device=device)
    assert_close(whole[..., 1:-1], np.maximum(rms_norm(x) * weight, 0) * scale + residual, np.float16)
    assert not whole[..., [0, -1]].any() and len(plans[0].steps) == 1


def test_a_bias_alone_on_a_transposed_array(device):
    x, bias = normal((50, 21)).T, normal(50)
    assert_close(ops.layer_norm(x, bias=bias, device=device), layer_norm(x) + bias, np.float32)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_empty_arrays(shape):
    for operator in (ops.softmax, ops.layer_norm, ops.rms_norm):
        assert operator(np.ones(shape, np.float16)).shape == shape


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.softmax(x, 2), "'axis'"),
        (lambda x: ops.softmax(x, (0, 1)), "'axis'"),
        (lambda x: ops.softmax(x[0, 0]), "'x'"),
        (lambda x: ops.softmax(x, operands=(x,)), "'operands'"),
        (lambda x: ops.softmax(x, epilogue=np.add, operands=(x.T,)), r"'operands\[0\]' has shape"),
        (lambda x: ops.layer_norm(x, x[:, 0]), "'weight' has shape"),
        (lambda x: ops.layer_norm(x, eps=-1), "'eps'"),
        (lambda x: ops.rms_norm(x, None, x), "'eps'"),
        (lambda x: ops.rms_norm(x, out=x.astype(float)), "'out'"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ckw.ArgumentError, match=words):
        call(np.ones((2, 3), np.float32))


def test_row_lengths_share_kernels():
    arrays = [{"x": Array.fresh("x", ckw.f16, (7, n))} for n in range(4097, 5000, 2)]
    assert len(kernels_of(Normalise("softmax", 1).plan(H100, each) for each in arrays)) <= 2


@pytest.mark.slow
def test_the_kernel_at_every_edge(device):
    what = Normalisation("layer_norm", Fusion(ckw.f32), has_weight=True)
    kernel = normalise(what, ckw.f32, [Source(ckw.f32, spans_rows=False)], 2)
    check(kernel, lambda x, weight, eps: layer_norm(x, eps) * weight, values={"eps": 0.5}, device=device)


@pytest.mark.parametrize(("target", "shape"), [(H100, (2, 1100)), (H100, (9, 17)), (SMALL_GPU, (2, 1100))])
def test_on_oclgrind(oclgrind, target, shape):
    x = normal(shape)
    with planned_for(target):
        assert_close(ops.softmax(x, device=oclgrind), softmax(x), np.float32)
        assert_close(ops.layer_norm(x, device=oclgrind), layer_norm(x), np.float32)
