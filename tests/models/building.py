"""Small ONNX models for tests, and onnxruntime as the reference."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ckw_py as ckw
from ckw_py.onnx.model import Model


class Graph:
    """`g.Add(x, 1.5)` adds a node and returns its output's name. An array or a float becomes a weight."""

    def __init__(self, opset=18, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.declared, self.weights, self.inputs = [], [], [], {}

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def input(self, data, name=None, dims=None):
        name = name or f"x{len(self.inputs)}"
        self.inputs[name] = data
        element = helper.np_dtype_to_tensor_dtype(data.dtype)
        self.declared.append(helper.make_tensor_value_info(name, element, data.shape if dims is None else dims))
        return name

    def weight(self, data):
        array = np.asarray(data, np.float32 if isinstance(data, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, kind):
        def add(*inputs, outputs=None, **attributes):
            names = [each if isinstance(each, str) else self.weight(each) for each in inputs]
            self.nodes.append(helper.make_node(kind, names, outputs or [f"v{len(self.nodes)}"], **attributes))
            return outputs or self.nodes[-1].output[0]

        return add

    def model(self, *outputs, element=1):
        results = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.declared, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model if isinstance(model, str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, inputs)


def assert_agree(outputs, expected, tolerance=1e-5):
    for got, wanted in zip(outputs, expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * largest, strict=True)


def check(model, inputs, device, tolerance=1e-5):
    assert_agree(ckw.onnx.run_model(model, inputs, device), reference(model, inputs), tolerance)


def network(model, inputs, target="cpu"):
    return Model.load(model).network(ckw.Target.named(target), {name: x.shape for name, x in inputs.items()})


def launches(model, inputs):
    return [step.kernel.name for step in network(model, inputs).plan.steps]


def element_of(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def folded(model):
    """The output of a model of constants, which the host works out."""
    (data,) = network(model, {}).weights.values()
    return data


def output_shape(model, inputs):
    return network(model, inputs).plan.operands[len(inputs)].shape


def refusal(model, kind=ckw.UnsupportedError):
    with pytest.raises(kind) as caught:
        Model.load(model)
    return str(caught.value)


def branch(*nodes, weights=(), element=1):
    """Each node is an operator, its inputs and its output. The last is the result."""
    made = [
        helper.make_node(kind, inputs, [output], **settings[0] if settings else {})
        for kind, inputs, output, *settings in nodes
    ]
    return helper.make_graph(made, "branch", [], [helper.make_tensor_value_info(nodes[-1][2], element, None)], weights)


def add_function(model, name, nodes, opset=18):
    """In the domain "local", from "a" to "b"."""
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    model.functions.append(helper.make_function("local", name, ["a"], ["b"], nodes, opsets))
    if len(model.functions) == 1:
        model.opset_import.add(domain="local", version=1)
    return model
