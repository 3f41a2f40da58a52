"""What in a model cannot be run, and which of its values are shape arithmetic."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper

from ckw_py.onnx.inlining import graphs_in, has_definition, nodes_in, opset_of, origin_of
from ckw_py.onnx.operators import OPERATORS
from ckw_py.onnx.operators.registry import TYPES
from ckw_py.onnx.reading import type_name

# A model of another opset still runs, if none of its operators differ from those of the nearer of these.
OLDEST_OPSET, NEWEST_OPSET = 11, 29


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()}


def label(node: onnx.NodeProto) -> str:
    return repr(node.name or next(iter(node.output), ""))


def find_shape_values(model: onnx.ModelProto) -> set[str]:
    """The values that decide shapes or settings, and all that those are worked out from."""
    wanted: set[str] = set()

    def visit(graph: onnx.GraphProto) -> None:
        for node in reversed(graph.node):
            is_wanted = not wanted.isdisjoint(node.output)
            if node.op_type == "If":
                wanted.update(node.input)
                for branch in node.attribute:
                    pairs = zip(branch.g.output, node.output, strict=False)
                    wanted.update(inner.name for inner, outer in pairs if outer in wanted)
                    visit(branch.g)
            elif operator := OPERATORS.get(node.op_type):
                for position, name in enumerate(node.input):
                    role = operator.input_name(position)
                    if name and (role in operator.settings or (is_wanted and role not in operator.unread)):
                        wanted.add(name)

    visit(model.graph)
    return wanted


def find_unsupported(model: onnx.ModelProto, shape_values: set[str], weights: dict[str, Any]) -> list[str]:
    """Each cause once, with the nodes or values that have it."""
    graphs, opset = list(graphs_in(model.graph)), opset_of(model)
    types = {each.name: each.type for graph in graphs for each in (*graph.output, *graph.value_info, *graph.input)}
    for tensor in (tensor for graph in graphs for tensor in graph.initializer):
        types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    causes: dict[str, dict[str, None]] = {}
    for node in nodes_in(model.graph):
        within = f"{origin_of(node)}, whose definition needs " * (origin_of(node) != node.op_type)
        for cause in _faults_of_node(node, opset, types, shape_values, weights):
            causes.setdefault(within + cause, {})[label(node)] = None
    for name, declared in types.items():
        kind = declared.WhichOneof("value")
        if kind not in (None, "tensor_type"):
            causes.setdefault(f"the type {kind.removesuffix('_type')}", {})[repr(name)] = None
        elif (element := declared.tensor_type.elem_type) and element not in TYPES:
            causes.setdefault(f"the type {type_name(element)}", {})[repr(name)] = None
    for each in model.graph.input:
        if each.name in shape_values and each.name not in weights and len(each.type.tensor_type.shape.dim) > 1:
            causes.setdefault("a shape or branch that depends on a tensor's contents", {})[repr(each.name)] = None
    return [
        f"{cause} (in {', '.join(list(places)[:3])}{f' and {len(places) - 3} more' * (len(places) > 3)})"
        for cause, places in causes.items()
    ]


def _faults_of_node(
    node: onnx.NodeProto, opset: int, types: dict[str, onnx.TypeProto], shape_values: set[str], weights: dict[str, Any]
) -> Iterator[str]:
    name, operator = node.op_type, OPERATORS.get(node.op_type)
    if node.domain:
        yield f"the operator {f'{node.domain}.{name}'!r}"
        return
    if not operator:
        if has_definition(name, opset) and any(each and each not in types for each in node.input):
            yield f"{name} on a value of unknown type"
        elif name != "If":
            yield f"the operator {name}"
        return
    version = onnx.defs.get_schema(name, opset).since_version
    is_old = opset < OLDEST_OPSET and version != onnx.defs.get_schema(name, OLDEST_OPSET).since_version
    if is_old or version > NEWEST_OPSET:
        yield f"{name} of opset {version}"
        return
    attributes = attributes_of(node)
    for attribute, value in attributes.items():
        if attribute not in operator.parameters:
            yield f"{name} with {attribute!r}"
        elif isinstance(value, onnx.TensorProto) and value.data_type not in TYPES:
            yield f"the type {type_name(value.data_type)}"
        elif attribute in operator.only and value not in operator.only[attribute]:
            yield f"{name} with {attribute} = {value!r}"
    if operator.most_outputs and any(node.output[operator.most_outputs :]):
        yield f"{name} with {len(node.output)} outputs"
    first = types.get(node.input[0] if node.input else "", onnx.TypeProto()).tensor_type
    if operator.ranks and first.HasField("shape") and len(first.shape.dim) not in operator.ranks:
        yield f"{name} on {len(first.shape.dim)} axes"
    if operator.lacks:
        fixed = {operator.input_name(n): weights[each] for n, each in enumerate(node.input) if each in weights}
        given = {operator.input_name(n): None for n, each in enumerate(node.input) if each}
        if what := operator.lacks(attributes | given | fixed, TYPES.get(first.elem_type)):
            yield f"{name} {what}"
    if not operator.folds and not shape_values.isdisjoint(node.output):
        yield f"a shape or branch that depends on the result of {name}"
