"""Models of one node, whose inputs have free dims."""

import numpy as np
from onnx import helper

import ckw_py as ckw
from tests.models.building import Graph, assert_agree, reference


class Fixed:
    """An argument that is a weight. Any other array is an input."""

    def __init__(self, data, dtype=None):
        self.data = np.asarray(data, dtype)


def draws():
    """A function that gives normal numbers of any shape, the same ones in each test."""
    return Graph().normal


def finished(g, *outputs):
    """The model, with its outputs' types left to be inferred."""
    model = g.model()
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def node(kind, *arguments, outputs=1, opset=21, **attributes):
    """The model and its inputs. None leaves an argument out."""
    g = Graph(opset)
    names = [
        "" if x is None else g.weight(x.data) if isinstance(x, Fixed) else g.input(x, dims=[None] * x.ndim)
        for x in arguments
    ]
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    getattr(g, kind)(*names, outputs=results, **attributes)
    return finished(g, *filter(None, results)), g.inputs


def run(device, *arguments, **attributes):
    return ckw.onnx.run_model(*node(*arguments, **attributes), device)


def agrees(device, *arguments, tolerance=1e-5, **attributes):
    """With onnxruntime."""
    model, inputs = node(*arguments, **attributes)
    assert_agree(ckw.onnx.run_model(model, inputs, device), reference(model, inputs), tolerance)
