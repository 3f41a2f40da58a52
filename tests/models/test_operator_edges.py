"""Corners of operators and of the model format that ONNX's node cases leave out. Most of these build no kernel."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckw_py as ckw
from ckw_py.graph.values import MOST_FOLDED
from tests.models.building import (
    Graph,
    assert_agree,
    branch,
    check,
    element_of,
    folded,
    network,
    output_shape,
    reference,
    refusal,
)

f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64


BOTH_WAYS = [
    ("Div", [i64([-7, 7, -7, -(2**63)]), i64([2, -2, -2, 3])], {}, i64([-3, -3, 3, -(2**63 // 3)])),
    ("Pow", [i32([2, -1, -1, -3]), i64([-1, -3, 2**31 + 1, 3])], {}, i32([0, -1, -1, -27])),
    ("Pow", [f32([-1, -1, -2]), i64([2**25 + 1, 2**25, -3])], {}, f32([-1, 1, -0.125])),
    ("Mean", [f16([60000, 1]), f16([60000, 2])], {}, f16([60000, 1.5])),
    ("Cast", [np.array([-2.75, 3], ml_dtypes.bfloat16)], {"to": onnx.TensorProto.INT64}, i64([-2, 3])),
    ("ReduceSum", [f16([2048, 1, 1])], {}, f16([2050])),
]


@pytest.mark.parametrize(("kind", "operands", "attributes", "expected"), BOTH_WAYS, ids=[x[0] for x in BOTH_WAYS])
def test_the_host_and_the_device_agree(kind, operands, attributes, expected, device):
    g = Graph()
    on_host = g.model(getattr(g, kind)(*operands, **attributes), element=element_of(expected))
    np.testing.assert_array_equal(folded(on_host), expected, strict=True)
    g = Graph()
    on_device = g.model(getattr(g, kind)(*map(g.input, operands), **attributes), element=element_of(expected))
    assert_agree(ckw.onnx.run_model(on_device, g.inputs, device), [expected], 1e-6 * (expected.dtype == f32))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Range(0.0, 0.3, 0.1),
        lambda g: g.Range(1.0, 2.2, 0.4),
        lambda g: g.Pad(g.normal(3), [-4, 4], 7.0),
        lambda g: g.Pad(g.normal(2, 3), [1, 5, 0, -4]),
        lambda g: g.Pad(g.normal(5), [-2, 2], mode="wrap"),
        lambda g: g.Pad(g.normal(2, 3), [1, -1], "", [-1], mode="reflect"),
        lambda g: g.Slice(g.normal(5), [-9], [-20], "", [-1]),
        lambda g: g.CenterCropPad(g.normal(4, 5), [6, 2]),  # Its definition depends on the types of these weights.
        lambda g: g.Clip(g.normal(5), "", 0.0),
    ],
)
def test_a_corner_of_an_operator_is_as_in_onnxruntime(build):
    g = Graph(opset=21)
    model = g.model(build(g))
    assert_agree([folded(model)], reference(model, {}))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda g: g.Slice(g.Add(np.arange(MOST_FOLDED + 1), [2]), [0], [2]), (2, 3)),
        (lambda g: g.Concat(g.ReduceProd(g.Shape("x0", end=0)), [-1], axis=0), (1, 6)),
        (lambda g: g.Concat(g.Cast(g.ReduceMax(f32([1, 3])), to=onnx.TensorProto.INT64), [-1], axis=0), (3, 2)),
        (lambda g: g.Pad([6, 1], [0, 1], mode="edge"), (6, 1, 1)),
    ],
)
def test_a_shape_may_follow_from_any_constants(build, shape):
    g = Graph()
    assert output_shape(g.model(g.Reshape(g.input(g.normal(6)), build(g))), g.inputs) == shape


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda g: g.Hardmax(g.input(g.normal(2, 0))), (2, 0)),
        (lambda g: g.Resize(g.input(g.normal(0, 2, 2, 2)), "", "", [0, 2, 4, 4]), (0, 2, 4, 4)),
        (lambda g: g.DequantizeLinear(g.input(np.zeros((0, 4), np.int8)), g.normal(0, 2), block_size=2), (0, 4)),
    ],
)
def test_an_empty_tensor_passes_through(build, shape):
    g = Graph(opset=21)
    assert output_shape(g.model(build(g)), g.inputs) == shape


def test_erf_takes_integers_in_opset_11(device):
    g = Graph(opset=11)
    model = g.model(g.Erf(g.input(i32([0, 1, -9]))), element=onnx.TensorProto.INT32)
    assert ckw.onnx.run_model(model, g.inputs, device)[0].tolist() == [0, 0, -1]


def test_a_half_that_overflows_within_a_kernel_is_infinite(device):
    g = Graph(opset=21)
    x = g.input(f16([300, 200]))
    model = g.model(g.IsInf(g.Mul(x, x)), element=onnx.TensorProto.BOOL)
    assert ckw.onnx.run_model(model, g.inputs, device)[0].tolist() == [True, False]


def test_an_affine_grid_may_be_for_one_picture(device):
    g = Graph(opset=21)
    check(g.model(g.AffineGrid(g.input(g.normal(1, 2, 3)), [1, 1, 2, 3])), g.inputs, device)


def test_resize_takes_any_rank(device):
    g = Graph()
    volume = g.Resize(g.input(g.normal(2, 2, 3, 4, 5)), "", "", [2, 2, 5, 3, 9], mode="linear")
    matrix = g.Resize(g.input(g.normal(3, 4)), "", f32([2, 1.5]), mode="linear")
    check(g.model(volume, matrix), g.inputs, device)


@pytest.mark.parametrize("setting", [{"pads": [1, 1]}, {"strides": [2]}, {"dilations": [2]}])
def test_a_window_setting_for_too_few_axes_is_refused(setting):
    g = Graph()
    model = g.model(g.Conv(g.input(g.normal(1, 1, 4, 4)), g.normal(1, 1, 2, 2), **setting))
    with pytest.raises(ckw.ArgumentError, match=f"'{next(iter(setting))}' is .* must have length"):
        network(model, g.inputs)


def test_a_long_chain_of_views_and_steps_does_not_overflow_the_stack():
    g = Graph()
    x = g.input(g.normal(4, 6))
    for _ in range(600):
        x = g.Relu(g.Reshape(g.Transpose(x), [4, 6]))
    assert output_shape(g.model(x), g.inputs) == (4, 6)


def test_a_large_constant_that_depends_on_a_shape_is_prepared_for_each(device):
    g = Graph()
    x = g.input(g.normal(MOST_FOLDED + 1, 1), dims=("rows", "columns"))
    columns = g.Cast(g.Shape(x, start=1), to=onnx.TensorProto.FLOAT)
    model = g.model(g.Add(x, g.Mul(g.normal(MOST_FOLDED + 1, 1), columns)))
    prepared = ckw.onnx.prepare(model, device)
    for inputs in ({x: g.normal(MOST_FOLDED + 1, count)} for count in (2, 3, 2)):
        assert_agree(prepared.run(inputs), reference(model, inputs))


@pytest.mark.parametrize(("imported", "used"), [("ai.onnx", ""), ("", "ai.onnx"), ("ai.onnx", "ai.onnx")])
def test_onnxs_domain_has_two_names(imported, used):
    g = Graph()
    model = g.model(g.HardSwish(g.normal(3), domain=used))
    model.opset_import[0].domain = imported
    assert_agree([folded(model)], reference(model, {}))


def with_functions(model, opset=18):
    """Inner is a leaky ReLU whose slope is 0.5 by default. Outer passes on to it a slope that has no default."""

    def function(name, node, attribute, **settings):
        node.attribute.add(name=attribute, ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
        return helper.make_function("local", name, ["a"], ["b"], [node], opsets, **settings)

    default = helper.make_attribute("slope", 0.5)
    inner = function("Inner", helper.make_node("LeakyRelu", ["a"], ["b"]), "alpha", attribute_protos=[default])
    outer = function("Outer", helper.make_node("Inner", ["a"], ["b"], domain="local"), "slope", attributes=["slope"])
    model.functions.extend([inner, outer])
    model.opset_import.add(domain="local", version=1)
    return model


@pytest.mark.parametrize("opset", [16, 18])
def test_a_functions_attribute_takes_its_default_at_any_depth(opset):
    g = Graph()
    calls = [
        call(f32([-4]), domain="local", **settings) for call in (g.Inner, g.Outer) for settings in ({}, {"slope": 0.25})
    ]
    assert folded(with_functions(g.model(g.Concat(*calls, axis=0)), opset)).tolist() == [-2, -1, -2, -1]


def test_a_model_of_calls_alone_needs_no_opset_of_its_own():
    g = Graph()
    model = with_functions(g.model(g.Outer(f32([-4]), domain="local")))
    del model.opset_import[0]
    assert folded(model).tolist() == [-2]


def test_a_branch_sees_its_own_weights_and_the_values_around_it():
    def branch(kind):
        nodes = [helper.make_node(kind, [outer, "own"], ["inner"]), helper.make_node("HardSwish", ["inner"], ["y"])]
        result, own = helper.make_tensor_value_info("y", 1, None), numpy_helper.from_array(g.normal(3), "own")
        return helper.make_graph(nodes, kind, [], [result], [own])

    g = Graph()
    outer = g.Neg(g.normal(3))
    model = g.model(g.If(np.array([False]), then_branch=branch("Add"), else_branch=branch("Mul")))
    assert_agree([folded(model)], reference(model, {}))


def test_an_output_of_another_type_than_declared_is_refused():
    g = Graph()
    model = g.model(g.Neg(g.input(g.normal(3))), element=onnx.TensorProto.INT64)
    assert "'v0' is float, but is declared int64" in refusal(model, ckw.ModelError)


def test_a_constant_may_not_take_the_name_of_a_weight():
    g = Graph()
    taken = g.Constant(value=numpy_helper.from_array(g.normal(3)), outputs=[g.weight(g.normal(3))])
    assert "'w0'" in refusal(g.model(g.Neg(*taken)), ckw.ModelError)


def test_prepare_names_the_models_own_operators_and_all_that_a_run_would_refuse():
    g = Graph(opset=23)
    x, picture = g.input(g.normal(1, 1, 2, 4)), g.input(np.ones((1, 1, 2, 2), np.uint8))
    body = branch(("Neg", ["item"], "negated"))
    body.input.append(helper.make_tensor_value_info("item", 1, None))
    g.SequenceMap(g.SplitToSequence(g.HardSwish(x)), name="each", body=body)
    g.Attention(*[g.Mystery(x, domain="com.example")] * 3)
    g.Resize(picture, "", f32([1, 1, 2, 2]), mode="linear")
    g.ConvInteger(picture, picture, auto_pad="SAME")
    model = g.model(g.Dropout(x, "", np.array(True)))
    model.opset_import.add(domain="com.example", version=1)
    message = refusal(model)
    causes = ["SequenceMap, whose definition needs the operator SequenceAt (in 'each')", "com.example.Mystery"]
    causes += ["Resize of integers", "ConvInteger with auto_pad = 'SAME'", "Dropout in training mode"]
    causes += ["Attention on a value of unknown type"]
    assert [each for each in causes if each not in message] == [] and "HardSwish" not in message
