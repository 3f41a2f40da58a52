"""Small models that ask for a great deal of work or memory."""

import cProfile
import functools
import gc
import pstats
import weakref

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ckw_py as ckw
from ckw_py.graph.values import MOST_FOLDED
from ckw_py.onnx import backend
from tests.cases import slow
from tests.models.building import Graph, add_function, assert_agree, branch, check, folded, network, refusal

f32 = np.float32


def calling(count, body, first=None):
    """Each of `count` functions has the `body` that calls the one before."""
    g = Graph()
    model = g.model(getattr(g, f"F{count}")(f32([2]), domain="local"))
    add_function(model, "F0", first or [helper.make_node("Neg", ["a"], ["b"])])
    for n in range(count):
        add_function(model, f"F{n + 1}", body(f"F{n}"))
    return model


def twice(name):
    return [helper.make_node(name, [x], [y], domain="local") for x, y in ("at", "tb")]


def once(name):
    return [helper.make_node(name, ["a"], ["b"], domain="local")]


def in_a_branch(name):
    branches = {
        "then_branch": branch((name, ["a"], "y", {"domain": "local"})),
        "else_branch": branch(("Abs", ["a"], "y")),
    }
    return [helper.make_node("Cast", ["a"], ["c"], to=9), helper.make_node("If", ["c"], ["b"], **branches)]


def test_functions_are_measured_before_they_are_spelled_out():
    assert folded(calling(5, twice)).tolist() == [2]
    assert folded(calling(25, in_a_branch)).tolist() == folded(calling(99, once)).tolist() == [-2]
    assert "at most 100,000 nodes" in refusal(calling(30, twice), ckw.LimitError)
    assert "nested at most 25 deep" in refusal(calling(26, in_a_branch), ckw.LimitError)
    assert "at most 100 deep" in refusal(calling(2000, once), ckw.LimitError)
    heavy = helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(np.zeros(2**18, f32)))
    assert "bytes" in refusal(calling(10, twice, [heavy]), ckw.LimitError)


def test_a_file_of_deeply_nested_branches_names_the_limit():
    g = Graph()
    model = g.model(g.Neg(g.normal(3)))
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    for source in (model, model.SerializeToString()):
        assert "nested at most 25 deep" in refusal(source, ckw.LimitError)


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda g: g.Range(0.0, 2e8, 1.0), "a range may have at most"),
        (lambda g: g.Reshape(g.normal(1), g.ReduceMax(g.Expand([1], [10**9]))), "decides shapes"),
        (lambda g: g.Reshape(g.normal(1), g.Expand([1], [10**6])), "a shape or setting"),
        (lambda g: g.ReduceSum(g.ConstantOfShape([10**6, 10**6])), "a tensor in a model"),
        (lambda g: g.Reshape(g.ConstantOfShape([10**6]), [-1] + [1] * 64), "64 axes"),
        (lambda g: g.OneHot([1], 10**15, f32([0, 1])), "a tensor in a model"),
    ],
)
def test_too_large_a_constant_is_refused(build, limit):
    g = Graph(21)
    with pytest.raises(ckw.LimitError, match=limit):
        network(g.model(build(g)), {})


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Range(0.0, 6e7, 1.0),
        lambda g: g.OneHot([1], 10**9, f32([0, 1])),
        lambda g: g.Trilu(g.ConstantOfShape([1, 10**9])),
        lambda g: g.AffineGrid(g.normal(1, 2, 3), [1, 1, 30_000, 30_000]),
        lambda g: g.Resize(g.normal(2), "", "", [10**9]),
        lambda g: g.AveragePool(g.normal(1, 1, 2), kernel_shape=[2], pads=[10**7, 0], count_include_pad=1),
        lambda g: g.DequantizeLinear(np.int8([[1, 2]]), f32([[1, 2]]).T[:1], block_size=10**12),
    ],
)
def test_the_host_builds_nothing_large(build):
    g = Graph(21)
    assert max(data.size for data in network(g.model(build(g)), {}).weights.values()) <= MOST_FOLDED


def test_a_long_range_is_filled_in_on_the_device(device):
    g = Graph()
    check(g.model(g.Range(-5, 9 * MOST_FOLDED, 3), element=onnx.TensorProto.INT64), {}, device, 0)


@pytest.mark.parametrize("size", [4, 10**8])
def test_lrn_takes_a_window_of_any_size(size, device):
    g = Graph()
    x = g.normal(2, 6, 3, 2)
    sums = np.stack([(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(6)], 1)
    outputs = ckw.onnx.run_model(g.model(g.LRN(g.input(x), size=size, alpha=float(size))), g.inputs, device)
    assert_agree(outputs, [x / (1 + sums) ** f32(0.75)])


def test_a_node_may_have_hundreds_of_inputs(device):
    g = Graph()
    parts = [g.input(g.normal(4)) for _ in range(300)]
    check(g.model(g.Sum(*parts), g.Concat(*parts, axis=0)), g.inputs, device)


@pytest.mark.parametrize("nodes", [40, slow(200)])
def test_the_work_of_planning_is_linear_in_the_nodes(nodes):
    def calls(count):
        """Each product has weights to pack, and each layer's result stays live to the end."""
        g = Graph()
        x, results = g.input(g.normal(20, 16)), []
        for _ in range(count // 4):
            results.append(x := g.Softmax(g.Relu(g.MatMul(x, g.normal(16, 16)))))
        model = g.model(functools.reduce(g.Add, reversed(results)))
        with cProfile.Profile() as profile:
            network(model, g.inputs).plan.share_buffers()
        return pstats.Stats(profile).total_calls

    # The first two record the kernels, which is done once.
    *_, few, many = (calls(count) for count in [nodes, 10 * nodes] * 2)
    assert many <= 10.5 * few


def test_kept_networks_are_weighed(device, monkeypatch):
    monkeypatch.setattr(backend, "_BYTES_KEPT", 1_000_000)
    g = Graph()
    x, side = g.input(g.normal(2, 1, 300), dims=[2, 1, "length"]), g.input(np.int64([300]))
    square = g.ConstantOfShape(g.Concat(side, side, axis=0), value=numpy_helper.from_array(f32([1])))
    prepared = ckw.onnx.prepare(g.model(g.Mul(g.Trilu(square), x)), device)
    # Each keeps a triangle of about 370,000 bytes.
    inputs = [[g.normal(2, 1, length), np.int64([length])] for length in (300, 304, 308, 300, 312)]
    networks = [weakref.ref(prepared._find(each)[0]) for each in inputs]
    gc.collect()
    assert [each() is not None for each in networks] == [True, False, True, True, True]


@pytest.mark.parametrize("of_weights", [False, True])
def test_a_long_chain_of_concatenations(device, of_weights):
    g = Graph()
    x = g.input(g.normal(1, 4))
    joined = g.weight(g.normal(MOST_FOLDED // 4, 4)) if of_weights else g.Neg(x)
    for _ in range(600):
        joined = g.Concat(joined, g.normal(1, 4) if of_weights else x, axis=0)
    check(g.model(g.MatMul(x, g.Transpose(joined)) if of_weights else joined), g.inputs, device)
