"""Graphs as onnxruntime's dynamic quantisation writes them."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ckw_py as ckw
from tests.cases import slow, slow_but
from tests.models.building import Graph, check, network, reference
from tests.models.test_quantised_products import as_a_gpu, kernels, levels


def quantise(g, x):
    return g.DynamicQuantizeLinear(x, outputs=[f"{x}_{part}" for part in ("levels", "scale", "zero")])


def quantiser(x, order=None):
    g = Graph()
    name = g.input(x, dims=[None] * x.ndim)
    model = g.model(*quantise(g, g.Transpose(name, perm=order) if order else name), element=TensorProto.UINT8)
    model.graph.output[1].CopyFrom(helper.make_tensor_value_info(model.graph.output[1].name, TensorProto.FLOAT, None))
    return model, g.inputs


def normal(*shape):
    return Graph().normal(*shape)


INPUTS = {
    "both signs": lambda: quantiser(normal(5, 13)),
    "ties": lambda: quantiser(np.arange(-21, 490, dtype=np.float32).reshape(7, 73) / 2),
    "positive": lambda: quantiser(abs(normal(5, 13)) + 1),
    "negative": lambda: quantiser(-abs(normal(5, 13)) - 1),
    "zeros": lambda: quantiser(np.zeros((5, 13), np.float32)),
    "one number": lambda: quantiser(np.array(-3, np.float32)),
    "empty": lambda: quantiser(normal(0, 13)),
    "transposed": lambda: quantiser(normal(3, 5, 7), [2, 0, 1]),
    "in parts": lambda: quantiser(normal(701, 501)),
}


@pytest.mark.parametrize("kind", slow_but(["cpu", "gpu"], "cpu"))
@pytest.mark.parametrize("case", slow_but(INPUTS, "ties", "zeros"))
def test_the_levels_scale_and_zero_point_are_exactly_onnxruntimes(case, kind, device):
    model, inputs = INPUTS[case]()
    found = ckw.onnx.run_model(model, inputs, as_a_gpu(device) if kind == "gpu" else device)
    for got, wanted in zip(found, reference(model, inputs), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def layer(weights="i1", rows=(2, 9), width=48):
    """Three products of one input: with only a bias, with a GELU, and with a residual."""
    g = Graph(20)
    x = g.input(g.normal(*rows, width), dims=["batch", "length", width])
    a, scale, zero = quantise(g, x)

    def linear():
        # Seven bits, since onnxruntime's sums of pairs saturate on some processors.
        b = g.random.integers(0, 128, (width, width)).astype(weights) - np.array(64 * (weights == "i1"), weights)
        b_zero = np.zeros(width, "i1") if weights == "i1" else levels("u1", width)
        total = g.Cast(g.MatMulInteger(a, b, zero, b_zero), to=TensorProto.FLOAT)
        return g.Add(g.normal(width), g.Mul(total, g.Mul(scale, abs(g.normal(width)) / 100)))

    return g.model(linear(), g.Gelu(linear()), g.Add(linear(), x)), g.inputs


@pytest.mark.parametrize(
    ("weights", "rows", "width"),
    [("u1", (2, 9), 48), slow("i1", (2, 9), 48), slow("i1", (1, 1), 300), slow("u1", (3, 150), 400)],
)
@pytest.mark.parametrize("kind", slow_but(["cpu", "gpu"], "cpu"))
def test_a_layer_agrees_with_onnxruntime(weights, rows, width, kind, device):
    check(*layer(weights, rows, width), as_a_gpu(device) if kind == "gpu" else device)


@pytest.mark.parametrize("target", slow_but(["cpu", "h100", "mali-g52"], "cpu"))
def test_products_share_one_quantiser_and_need_nothing_after_them(target):
    products = ["matmul"] * 3
    assert kernels(*layer(), target) == ["quantise_dynamically", *products]
    assert kernels(*layer("u1"), target) == ["quantise_dynamically", "sum_along_axis", *products]
    assert kernels(*layer(rows=(64, 128)), target) == ["quantise_dynamically_parts", "quantise_dynamically", *products]


@pytest.mark.parametrize("weights", ["i1", "u1"])
def test_a_run_reads_large_weights_only_as_they_were_packed(weights):
    planned = network(*layer(weights, (1, 16), 512))
    large = [x for x in planned.plan.operands if np.prod(x.shape) > 2**16]
    assert len(large) == 3 and all(x.dtype is ckw.i32 and "prepared" in x.name for x in large)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_convolution_agrees_with_onnxruntime(size, kind, device):
    g = Graph()
    x, scale, zero = quantise(g, g.input(g.normal(2, 8, 7, 6)))
    total = g.ConvInteger(x, levels("u1", 12, 8, size, size), zero, np.uint8(120), pads=[size // 2] * 4)
    y = g.Mul(g.Cast(total, to=TensorProto.FLOAT), g.Mul(scale, 0.01))
    check(g.model(y), g.inputs, as_a_gpu(device) if kind == "gpu" else device)
