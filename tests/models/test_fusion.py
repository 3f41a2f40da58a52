"""What shares a kernel, what runs once, and what is reused. Every graph is also run against onnxruntime."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl.array
import pytest
from onnx import helper

import ckw_py as ckw
from tests.models.building import Graph, assert_agree, check, launches, network, reference


def layer_norm(g, x, axis=-1):
    deviation = g.Sub(x, g.ReduceMean(x, [axis]))
    return g.Div(deviation, g.Sqrt(g.Add(g.ReduceMean(g.Pow(deviation, 2.0), [axis]), 1e-5)))


def gelu(g, x, half=0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), half)


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


def rms_norm(g, x):
    return g.Mul(x, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-6))))


@pytest.mark.parametrize(("spelling", "kernel"), [(layer_norm, "layer_norm"), (rms_norm, "rms_norm")])
def test_a_spelled_out_norm_is_one_kernel_with_its_scale_and_bias(spelling, kernel, device):
    g = Graph()
    model = g.model(g.Add(g.Mul(spelling(g, g.input(g.normal(2, 5, 37) + 3)), g.normal(37)), g.normal(37)))
    assert launches(model, g.inputs) == [kernel]
    check(model, g.inputs, device)


@pytest.mark.parametrize("spelling", [gelu, tanh_gelu])
def test_a_spelled_out_gelu_joins_its_product_across_a_reshape(spelling, device):
    g = Graph()
    product = g.Gemm(g.input(g.normal(10, 19)), g.normal(19, 37), g.normal(37))
    model = g.model(spelling(g, g.Reshape(product, [2, 5, 37])))
    (step,) = network(model, g.inputs).plan.steps
    assert step.kernel.name == "matmul" and "erf(" not in step.kernel.source and "tanh(" not in step.kernel.source
    check(model, g.inputs, device)


@pytest.mark.parametrize("spelling", [lambda g, x: gelu(g, x, 0.501), lambda g, x: layer_norm(g, x, axis=0)])
def test_a_near_miss_is_not_taken_for_the_pattern(spelling, device):
    g = Graph()
    check(g.model(spelling(g, g.input(g.normal(6, 6)))), g.inputs, device)


def test_attention_is_one_kernel_between_free_views_and_keeps_the_nan_of_a_hidden_row(device):
    g = Graph()
    q, k, v = (g.Reshape(g.input(g.normal(2, 7, 24)), [2, 7, 3, 8]) for _ in "qkv")
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    mask = np.float32([[0, 0, -np.inf, 0, 0, -3e38, 1], [-np.inf] * 7]).reshape(2, 1, 1, 7)
    weights = g.Softmax(g.Add(g.Div(scores, 3.0), g.input(mask)))
    heads = g.MatMul(weights, g.Transpose(v, perm=[0, 2, 1, 3]))
    model = g.model(g.Reshape(g.Transpose(heads, perm=[0, 2, 1, 3]), [2, 7, 24]))
    assert launches(model, g.inputs) == ["attention"]
    (got,), (wanted,) = ckw.onnx.run_model(model, g.inputs, device), reference(model, g.inputs)
    assert_agree([got[0]], [wanted[0]])
    assert np.isnan(got[1]).all()


def test_onnxs_own_attention_is_one_kernel():
    g = Graph(opset=23)
    model = g.model(g.Attention(*(g.input(g.normal(2, 3, 40, 8)) for _ in "qkv"), is_causal=1))
    assert launches(model, g.inputs) == ["attention"]


def test_batch_norm_a_residual_and_an_activation_join_their_convolution(device):
    g = Graph()
    x = g.Transpose(g.input(g.normal(2, 5, 6, 16)), perm=[0, 3, 1, 2])
    y = g.Conv(x, g.normal(16, 16, 1, 1), g.normal(16))
    y = g.Relu(g.Add(g.BatchNormalization(y, g.normal(16), g.normal(16), g.normal(16), g.normal(16) ** 2), x))
    model = g.model(g.Transpose(y, perm=[0, 2, 3, 1]))
    assert len(launches(model, g.inputs)) == 1
    check(model, g.inputs, device)


def test_views_and_shape_arithmetic_launch_nothing():
    g = Graph()
    x = g.input(g.normal(4, 6, 8))
    rows = g.Mul(g.Gather(g.Shape(x), [0]), g.Gather(g.Shape(x), [1]))
    y = g.Slice(g.Reshape(x, g.Concat(rows, [-1], axis=0)), [-1], [-99], [0], [-2])
    assert launches(g.model(g.Expand(g.Unsqueeze(g.Neg(y), [0]), [1, 12, 8])), g.inputs) == ["elementwise"]


def layers(count, dims=None):
    g = Graph()
    x = g.input(g.normal(50, 40), dims=dims)
    for _ in range(count):
        x = g.MatMul(x, g.normal(40, 40) / 6)
    return g, g.model(x)


@pytest.mark.slow
def test_a_deep_network_needs_two_buffers():
    g, model = layers(1500)
    assert network(model, g.inputs).plan.share_buffers()[1] == [50 * 40 * 4] * 2


def test_a_long_chain_with_many_operands_is_cut_into_kernels_that_fit(device):
    g = Graph()
    x = g.input(g.normal(3, 9))
    for _ in range(21):
        x = g.Add(x, g.normal(9))
    assert 1 < len(launches(g.model(x), g.inputs)) <= 4
    check(g.model(x), g.inputs, device)


def test_weights_are_packed_once_for_all_shapes_and_threads(device):
    g, model = layers(3, dims=("rows", 40))
    prepared, inputs = ckw.onnx.prepare(model, device), [{"x0": g.normal(rows, 40)} for rows in (50, 61, 50, 0, 72) * 4]
    with ThreadPoolExecutor(4) as pool:
        for each, outputs in zip(inputs, pool.map(prepared.run, inputs), strict=True):
            assert_agree(outputs, reference(model, each))
    assert launches(model, g.inputs) == ["matmul"] * 3
    first, second = (prepared._find(each)[0]._fixed for each in (inputs[0], inputs[4]))
    assert first and first is not second and list(map(id, first)) == list(map(id, second))


def test_inputs_may_be_device_arrays_or_views(device):
    g, model = layers(3)
    (x,), prepared = g.inputs.values(), ckw.onnx.prepare(model, device)
    expected = reference(model, g.inputs)
    assert_agree(prepared.run(np.asfortranarray(x)), expected)
    for array in (pyopencl.array.to_device(device.queue, x), pyopencl.array.to_device(device.queue, x.T.copy()).T):
        assert_agree([each.get() for each in prepared.run(array)], expected)


def test_an_output_may_be_an_input_a_weight_or_another_output(device):
    g = Graph()
    x, weight = g.input(g.normal(3, 9)), g.weight(g.normal(3, 9))
    y = g.Neg(x)
    model = g.model(x, weight, y, g.Identity(y), g.Reshape(y, [27]))
    check(model, g.inputs, device)
    outputs = ckw.onnx.run_model(model, g.inputs, device)
    assert outputs[y] is outputs[2] and not np.shares_memory(outputs[x], g.inputs[x])


def test_an_input_that_decides_a_shape_or_a_branch_is_read_on_every_run(device):
    def branch(kind):
        result = helper.make_tensor_value_info(kind, 1, None)
        return helper.make_graph([helper.make_node(kind, [shaped], [kind])], kind, [], [result])

    g = Graph()
    shaped = g.Reshape(g.input(g.normal(3, 8)), g.input(np.int64([4, 6])))
    model = g.model(g.If(g.input(np.array(True)), then_branch=branch("Neg"), else_branch=branch("Identity")))
    prepared = ckw.onnx.prepare(model, device)
    for changes in ({}, {"x1": np.int64([2, 12])}, {"x2": np.array(False)}, {}):
        assert_agree(prepared.run(g.inputs | changes), reference(model, g.inputs | changes))


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_means_what_its_opset_says(opset, device):
    g = Graph(opset)
    check(g.model(g.Softmax(g.input(g.normal(2, 3, 4)))), g.inputs, device)


def test_keys_that_are_transposed_with_their_heads_in_the_batch_are_not_copied(device):
    g = Graph()
    q, k = (g.Transpose(g.input(g.normal(2, 5, 3, 8)), perm=[0, 2, 1, 3]) for _ in "qk")
    k = g.Reshape(g.Transpose(g.Reshape(k, np.int64([-1, 5, 8])), perm=[0, 2, 1]), np.int64([2, 3, 8, 5]))
    model = g.model(g.MatMul(g.Softmax(g.MatMul(q, k)), q))
    assert launches(model, g.inputs) == ["attention"]
    check(model, g.inputs, device)
