"""Old opsets, ties in resizing, NaN and infinity: where onnxruntime settles what ONNX's text leaves open."""

from dataclasses import replace

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops
from ckw_py.onnx.model import Model
from ckw_py.runtime.network import LoadedNetwork
from ckw_py.runtime.store import Store
from tests.models.building import Graph, assert_agree, check, element_of, folded, launches, reference

f16, f32, i32 = np.float16, np.float32, np.int32


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (7, lambda g: g.Clip(f32([-1, 2, np.inf]), min=0.0)),
        (10, lambda g: g.Cast(g.Clip(f16([-1, 2, 9]), min=0.0, max=6.0), to=1)),
        (9, lambda g: g.Cast(g.Pad(np.ones((2, 2)), pads=[0, 1, -1, 2], value=2.5), to=1)),
        (7, lambda g: g.Pad(g.normal(4), pads=[2, 1], mode="reflect")),
        (9, lambda g: g.Slice(g.normal(4, 5), starts=[-3], ends=[99], axes=[1])),
        (10, lambda g: g.Slice(g.normal(4, 5), [3], [0], [1], [-2])),
        (7, lambda g: g.Dropout(g.normal(3), ratio=0.3)),
        (7, lambda g: g.BatchNormalization(g.normal(2, 3, 4), *[g.normal(3, 4) ** 2] * 4, spatial=0)),
        (8, lambda g: g.BatchNormalization(g.normal(2, 3, 4), *[g.normal(3) ** 2] * 4, spatial=1)),
        (7, lambda g: g.Unsqueeze(g.ReduceSum(g.normal(2, 3), axes=[0], keepdims=0), axes=[1])),
    ],
)
def test_an_operator_of_an_old_opset(opset, build):
    g = Graph(opset)
    model = g.model(build(g))
    assert_agree([folded(model)], reference(model, {}))


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (7, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
        (9, lambda g, x: g.Upsample(x, f32([1, 1, 2, 1.5]), mode="linear")),
        (10, lambda g, x: g.Resize(x, f32([1, 1, 1.5, 0.6]))),
        (18, lambda g, x: g.HardSwish(g.GroupNormalization(x, g.normal(2), g.normal(2), num_groups=2))),
    ],
)
def test_a_replaced_operator(opset, build, device):
    g = Graph(opset)
    check(g.model(build(g, g.input(g.normal(1, 4, 5, 10)))), g.inputs, device)


def test_resize_as_tensorflows_half_pixel(device):
    g, settings = Graph(11), {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    model = g.model(g.Resize(g.input(f32([10, 20, 30])), f32([]), f32([]), [7], **settings))
    assert ckw.onnx.run_model(model, g.inputs, device)[0].tolist() == [10, 10, 20, 20, 20, 30, 30]


@pytest.mark.parametrize(
    ("coordinates", "rounding"), [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "ceil")]
)
def test_nearest_resizing_breaks_ties_as_f32_does(coordinates, rounding, device):
    g, settings = Graph(), {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    x = g.input(np.arange(40, dtype=f32))
    scaled = [g.Resize(x, "", f32([tenths / 10]), **settings) for tenths in range(1, 80)]
    sized = [g.Resize(x, "", "", [size], **settings) for size in range(1, 200, 3)]
    check(g.model(*scaled, *sized), g.inputs, device, tolerance=0)


def test_a_whole_scale_is_one_launch():
    g = Graph()
    assert launches(g.model(g.Resize(g.input(g.normal(1, 1, 9, 9)), "", f32([1, 1, 3, 3]))), g.inputs) == ["resize"]


def test_a_model_and_the_operator_quantise_alike(device):
    g, x = Graph(), f32([np.nan, np.inf, -np.inf, 0.25, 0.75, -3])
    model = g.model(g.QuantizeLinear(g.input(x), 0.5, np.uint8(128)), element=2)
    assert ckw.onnx.run_model(model, g.inputs, device)[0].tolist() == [128, 255, 0, 128, 130, 122]
    assert ops.quantise(x, 0.5, 128, device=device).tolist() == [128, 255, 0, 128, 130, 122]
    g = Graph()
    assert folded(g.model(g.DequantizeLinear(i32([2**31 - 1]), 1.0, i32(-1)))).tolist() == [2**31]


def test_gelu_of_minus_infinity_is_nan_as_its_formula_says(device):
    g = Graph()
    x = g.input(f32([-np.inf, np.inf, np.nan, -3e38, 1]))
    check(g.model(g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0))), g.inputs, device)


def test_attention_gives_zero_weights_for_every_nan_that_the_model_replaces(device):
    g = Graph()
    q, k, v = (g.normal(1, 3, 5, 8) for _ in "qkv")
    q[0, 0, 1, 2] = k[0, 1, 3, 0] = k[0, 2, 0, 0] = v[0, 2, 4, 6] = v[0, 0, 0, 0] = np.nan
    weights = g.Softmax(g.MatMul(g.input(q), g.Transpose(g.input(k), perm=[0, 1, 3, 2])))
    model = g.model(g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights), g.input(v)))
    assert launches(model, g.inputs) == ["attention", "zero_nan_rows"]
    check(model, g.inputs, device)


def test_a_power_of_integers_needs_no_f64(device):
    g, base, exponent = Graph(), i32([3, -3, 16, 10, 2, 49]), f32([19, 3, 0.5, 1.5, -1, 0.5])
    model = g.model(g.Pow(g.input(base), g.input(exponent)), element=element_of(base))
    network = Model.load(model).network(replace(device.target, fp64=False), {})
    assert not any("double" in step.kernel.source for step in network.plan.steps)
    assert_agree(LoadedNetwork(Store(device), network).run([base, exponent]), reference(model, g.inputs), 0)
