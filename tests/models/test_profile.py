"""Which nodes a profile puts each kernel down to."""

import numpy as np

import ckw_py as ckw
from tests.retargeting import emitting_for

from .building import Graph, network
from .test_size_classes import decoder_attention

i64 = np.int64


def test_fused_and_recognised_nodes_are_named(device):
    g = Graph()
    x = g.input(g.normal(6, 16))
    for _ in range(2):
        x = g.Relu(g.Add(g.MatMul(x, g.normal(16, 16)), g.normal(16)))
    y = g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), i64([-1])), 1e-5)))
    g.nodes[0].name = "first"
    profile = ckw.onnx.prepare(g.model(y, g.Transpose(y)), device).profile(g.inputs)
    assert {each.nodes: each.launches for each in profile} == {
        ("first", "v1", "v2", "v3", "v4", "v5"): 2,
        ("v6", "v7", "v8", "v9", "v10"): 1,
        ("v11",): 1,
    }


def test_both_launches_of_a_split_reduction_are_listed(device):
    g = Graph()
    model = g.model(g.ReduceMax(g.input(g.normal(10**6))))
    profile = ckw.onnx.prepare(model, emitting_for(device, compute_units=8)).profile(g.inputs)
    assert {each.name: each.nodes for each in profile} == {"max_along_axis_parts": ("v0",), "max_along_axis": ("v0",)}


def test_attention_names_its_own_nodes_and_not_those_before_it():
    g = Graph()
    outputs, make_inputs = decoder_attention(g, "triangle", past=True)
    made = network(g.model(*outputs), dict(zip(g.inputs, make_inputs(5), strict=True)))
    kinds = {node.output[0]: node.op_type for node in g.nodes}
    assert [[kinds[name] for name in nodes] for nodes in made.nodes] == [
        *[["Concat"]] * 4,
        ["MatMul", "Add", "Softmax", "MatMul"],
    ]


def test_a_node_that_runs_through_its_definition_keeps_its_name():
    g = Graph()
    model = g.model(g.Mish(g.input(g.normal(4))))
    model.graph.node[0].name = "gate"
    assert network(model, g.inputs).nodes == (("gate",),)
