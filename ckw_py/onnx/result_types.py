"""The types of the results of onnxruntime's own operators, which ONNX cannot infer."""

import copy

import onnx
from onnx import helper

from ckw_py.onnx.inlining import graphs_in, nodes_in, opset_of
from ckw_py.onnx.operators import Operator, find_operator


def declare_result_types(model: onnx.ModelProto) -> None:
    """So that inference goes on past them. Their shapes stay unknown."""
    opset = opset_of(model)
    made = {x for node in nodes_in(model.graph) if _onnxruntimes(node, opset) for x in node.output if x}
    if not made:
        return
    inferred = onnx.shape_inference.infer_shapes(_with_stand_ins(model))
    values = (x for graph in graphs_in(inferred.graph) for x in (*graph.value_info, *graph.output))
    types = {x.name: element for x in values if x.name in made and (element := x.type.tensor_type.elem_type)}
    for graph in graphs_in(model.graph):
        outputs = {each.name: each for each in graph.output}
        for name in (name for node in graph.node for name in node.output if name in types):
            (outputs.get(name) or graph.value_info.add(name=name)).type.tensor_type.elem_type = types[name]


def _onnxruntimes(node: onnx.NodeProto, opset: int) -> Operator | None:
    operator = find_operator(node, opset)
    return operator if operator and not operator.is_standard else None


def _with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each such result is a value of its type, reshaped to a shape that nothing tells."""
    model, opset = copy.copy(model), opset_of(model)
    unknowns: dict[str, int] = {"ckw.shape": onnx.TensorProto.INT64}
    for graph in reversed(list(graphs_in(model.graph))):
        nodes = []
        for node in graph.node:
            if not (operator := _onnxruntimes(node, opset)):
                nodes.append(node)
                continue
            for place, name in enumerate(node.output):
                like = operator.result_types[min(place, len(operator.result_types) - 1)]
                if isinstance(like, int):
                    source = node.input[like] if like < len(node.input) else ""
                else:
                    unknowns[source := f"ckw.{like}"] = helper.np_dtype_to_tensor_dtype(like.dtype)
                if source and name:
                    nodes.append(helper.make_node("Reshape", [source, "ckw.shape"], [name]))
        graph.ClearField("node")
        graph.node.extend(nodes)
    model.graph.input.extend(helper.make_tensor_value_info(name, element, None) for name, element in unknowns.items())
    return model
