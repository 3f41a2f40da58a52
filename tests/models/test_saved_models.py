"""Models and inputs as real tools save them."""

import os
import pickle
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckw_py as ckw
from ckw_py.cli import main
from ckw_py.onnx.inlining import graphs_in
from tests.models.building import (
    Graph,
    add_function,
    assert_agree,
    branch,
    check,
    folded,
    output_shape,
    reference,
    refusal,
)

f32, i64 = np.float32, np.int64
INT64 = onnx.TensorProto.INT64


@pytest.fixture
def saved(tmp_path):
    """A model and its weights file as the blobs of a Hugging Face cache, an empty snapshot, and the right result."""
    g, blobs, snapshot = Graph(), tmp_path / "blobs", tmp_path / "snapshots" / "main"
    model = g.model(g.Add(g.normal(100), g.normal(100)))
    expected = reference(model, {})
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "1f", save_as_external_data=True, location="weights.bin", size_threshold=0)
    (blobs / "weights.bin").rename(blobs / "2e")
    return blobs, snapshot, expected


@pytest.mark.parametrize(
    ("model_by", "weights_by"), [(os.symlink, os.symlink), (os.link, os.link), (os.symlink, shutil.copy)]
)
def test_a_model_and_its_weights_may_be_links(saved, model_by, weights_by):
    blobs, snapshot, expected = saved
    model_by(blobs / "1f", snapshot / "model.onnx")
    weights_by(blobs / "2e", snapshot / "weights.bin")
    assert_agree([folded(snapshot / "model.onnx")], expected)
    os.symlink(snapshot, blobs.parent / "latest")
    assert_agree([folded(blobs.parent / "latest" / "model.onnx")], expected)


def test_a_link_may_not_leave_the_models_real_folder(saved):
    blobs, snapshot, _ = saved
    shutil.copy(blobs / "1f", snapshot / "model.onnx")
    os.symlink(blobs / "2e", snapshot / "weights.bin")
    assert "outside the model's folder" in refusal(snapshot / "model.onnx", ckw.ModelError)


def test_an_input_with_a_default_may_be_given(device):
    g = Graph()
    x, gain, shape = g.input(g.normal(6)), g.weight(2.0), g.weight([2, 3])
    g.declared[:0] = [helper.make_tensor_value_info(gain, 1, []), helper.make_tensor_value_info(shape, INT64, ["n"])]
    model = g.model(g.Reshape(g.Mul(x, gain), shape))
    prepared = ckw.onnx.prepare(model, device)
    assert prepared.input_names == (x,) and set(prepared.input_types) == {x, gain, shape}
    for given in ({}, {gain: np.array(5, f32)}, {shape: i64([3, 1, 2])}, {}):
        assert_agree(prepared.run(g.inputs | given), reference(model, g.inputs | given))
    assert_agree(prepared.run([g.inputs[x]]), reference(model, g.inputs))


@pytest.mark.parametrize("name", ["None", "-1", "?", "*", "", "unk", -1])
def test_extents_that_are_merely_unknown_may_differ(name):
    g = Graph()
    assert output_shape(g.model(g.Neg(g.input(g.normal(2, 3), dims=[name, name]))), g.inputs) == (2, 3)


def test_nodes_may_be_in_any_order():
    g = Graph()
    late = g.HardSwish(g.Neg(g.normal(3)))
    inner = branch(("Mul", [late, late], "square"), ("Add", ["square", late], "sum"), ("Neg", ["sum"], "y"))
    model = g.model(g.Abs(g.If(np.array(True), then_branch=inner, else_branch=branch(("Neg", [late], "y")))))
    expected = reference(model, {})
    for graph in list(graphs_in(model.graph))[::-1]:
        graph.node.reverse()
    assert_agree([folded(model)], expected)


def test_nodes_in_a_circle_are_refused():
    g = Graph()
    assert "worked out from itself" in refusal(g.model(g.Abs(g.Neg("v1"))), ckw.ModelError)


def test_an_output_needs_only_its_name_and_the_result_can_be_pickled(device):
    g = Graph()
    weight = g.weight(g.normal(6))
    inner = g.Mul(g.input(g.normal(6)), 2.0)
    model = g.model(g.Identity(inner))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (inner, weight))
    outputs = pickle.loads(pickle.dumps(ckw.onnx.run_model(model, g.inputs, device)))
    assert_agree(outputs, reference(model, g.inputs))
    assert outputs[inner] is outputs[1] is outputs.v0


def test_an_empty_auto_pad_leaves_the_pads_in_force():
    g = Graph()
    model = g.model(g.MaxPool(g.input(g.normal(1, 1, 4, 4)), kernel_shape=[3, 3], pads=[1, 0, 1, 0], auto_pad=""))
    assert output_shape(model, g.inputs) == reference(model, g.inputs)[0].shape == (1, 1, 4, 2)


@pytest.mark.parametrize("condition", [True, False])
def test_two_branches_may_use_one_name_for_different_values(condition, device):
    g = Graph()
    x = g.input(g.normal(2, 3))
    as_shape = branch(("Shape", [x], "t"), ("Reshape", [x, "t"], "y"))
    own = [numpy_helper.from_array(g.normal(3), "later")]
    as_data = branch(("Softmax", [x], "t"), ("Add", ["t", "later"], "y"), weights=own)
    chosen = g.If(g.input(np.array(condition)), then_branch=as_shape, else_branch=as_data)
    check(g.model(*g.Identity(chosen, outputs=["later"])), g.inputs, device)


@pytest.mark.parametrize("lacking", [("Det", ["x0"], "t"), ("Mystery", ["x0"], "t")])
def test_a_branch_that_constants_rule_out_needs_no_support(lacking):
    def build(limit):
        g = Graph()
        x = g.input(g.normal(2, 3))
        dead = branch(lacking)
        chosen = g.If(g.Less(g.Add(1.0, 1.0), limit), then_branch=dead, else_branch=branch(("Transpose", [x], "t")))
        return g.model(g.HardSwish(chosen)), g.inputs

    assert output_shape(*build(0.0)) == (3, 2)
    assert lacking[0] in refusal(build(9.0)[0])


def test_a_branch_that_shapes_choose_needs_support_only_when_taken():
    g = Graph()
    x = g.input(g.normal(2, 3), dims=["rows", 3])
    is_square = g.Equal(g.Size(x), 9)
    model = g.model(g.If(is_square, then_branch=branch(("Det", [x], "y")), else_branch=branch(("Neg", [x], "y"))))
    assert output_shape(model, g.inputs) == (2, 3)
    with pytest.raises(ckw.UnsupportedError, match="the operator Det"):
        output_shape(model, {x: g.normal(3, 3)})


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.CumSum([2, 1, 1], 0),
        lambda g: g.Add(g.CumSum(g.Shape("x0"), 0, exclusive=1, reverse=1), [2]),
        lambda g: g.ArgMax(f32([[0, 1, 5], [0, 9, 9]]), axis=1, keepdims=0, select_last_index=1),
        lambda g: g.Cast(g.ReduceMean(f32([[1, 3], [2, 8]]), [1], keepdims=0), to=INT64),
        lambda g: g.MatMul([[1, 2], [0, 1]], [1, 3]),
        lambda g: g.ScatterND(g.Shape("x0"), [[-1]], [4]),
    ],
)
def test_a_shape_may_follow_from_operators_that_are_otherwise_for_the_device(build):
    g = Graph()
    g.input(g.normal(2, 3))
    model = g.model(g.ConstantOfShape(build(g)))
    assert output_shape(model, g.inputs) == reference(model, g.inputs)[0].shape


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (13, helper.make_node("Relu", ["t"], ["b"])),
        (11, helper.make_node("Unsqueeze", ["t"], ["b"], axes=[1])),
        (12, helper.make_node("ReduceMax", ["t"], ["b"], axes=[1])),
        (9, helper.make_node("Clip", ["t"], ["b"], max=0.0)),
    ],
)
def test_a_function_keeps_the_meaning_of_its_older_opset(opset, node):
    g = Graph(opset)
    data = g.normal(2, 3, 4)
    g.Neg(data, outputs=["t"])
    g.nodes.append(node)
    expected, g = reference(g.model("b"), {}), Graph(21)
    model = g.model(g.Outer(data, domain="local"))
    add_function(model, "Outer", [helper.make_node("Inner", ["a"], ["t"], domain="local"), node], opset)
    add_function(model, "Inner", [helper.make_node("Neg", ["a"], ["b"])], 7)
    assert_agree([folded(model)], expected)


def test_unknown_operators_are_listed():
    g = Graph(opset=14)
    x = g.input(g.normal(4, 4))
    g.LayerNormalization(x, g.normal(4))
    g.SimplerNormalization(x, g.normal(4))
    g.FusedGemm(x, x, domain="com.microsoft")
    causes = refusal(g.model(g.Neg(x))).split("; ")
    assert len(causes) == 3
    for cause, name in zip(
        causes, ["LayerNormalization", "SimplerNormalization", "com.microsoft.FusedGemm"], strict=False
    ):
        assert name in cause


def test_run_node_and_is_compatible(device):
    x = f32([1, 2, 3, 4, 5, 6])
    (y,) = ckw.onnx.run_node(helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0]), [x], device, opset_version=11)
    assert y.tolist() == [x.tolist()]
    assert ckw.onnx.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [x, x], device)["y"].tolist() == [*x * x]
    for kind, expected in (("Neg", True), ("Det", False)):
        g = Graph()
        assert ckw.onnx.is_compatible(g.model(getattr(g, kind)(g.input(g.normal(2, 2)))), device) is expected


@pytest.mark.parametrize(
    ("wanted", "saved", "cause"),
    [
        (f32, np.array([0.1, -np.inf]), None),
        (f32, np.array([1, 2], ">f4"), None),
        (f32, np.uint8([0, 255]), None),
        (i64, np.array([1, -2], ">i4"), None),
        (i64, np.array([True, False]), None),
        (f32, np.array([1, 1e300]), "cannot hold its value 1e+300"),
        (f32, i64([1, 2**24 + 1]), "cannot hold its value 16777217"),
        (i64, np.uint64([1, 2**63]), "cannot hold its value 9223372036854775808"),
        (i64, f32([1, 2.5]), ".astype('int64')"),
        (f32, np.array([1j, 2]), ".astype('float32')"),
    ],
)
def test_the_command_converts_what_fits_the_models_type(wanted, saved, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    onnx.save(g.model(g.Identity(g.input(np.zeros(2, wanted))), element=1 if wanted is f32 else INT64), "model.onnx")
    np.save("x.npy", saved)
    np.savez("x.npz", saved)
    for argument in ("x.npy", "x.npz", "x0=x.npz"):
        assert main(["run", "model.onnx", argument, "-o", "y.npy"]) == bool(cause)
        if cause:
            assert cause in capsys.readouterr().err
        else:
            np.testing.assert_array_equal(np.load("y.npy"), saved.astype(wanted), strict=True)
