"""What in a model cannot be run."""

from collections.abc import Callable, Iterator
from itertools import filterfalse
from typing import Any

import onnx
from onnx import helper

from ckw_py.errors import UnsupportedError
from ckw_py.onnx.inlining import graphs_in, has_definition, is_loop, opset_of, origin_of, schema_of, subgraphs_of
from ckw_py.onnx.operators import find_operator
from ckw_py.onnx.operators.registry import TYPES, Operator, full_name
from ckw_py.onnx.reading import type_name

# A model of another opset still runs, if none of its operators differ from those of the nearer of these.
OLDEST_OPSET, NEWEST_OPSET = 7, 29


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()}


def label(node: onnx.NodeProto) -> str:
    return repr(node.name or next(iter(node.output), ""))


class Support:
    """The causes for which each graph cannot run. A branch's own causes count only if it is taken."""

    def __init__(
        self,
        model: onnx.ModelProto,
        weights: dict[str, Any],
        is_own: Callable[[onnx.NodeProto], bool],
    ) -> None:
        graphs, opset = list(graphs_in(model.graph)), opset_of(model)
        types = {name: declared for graph in graphs for name, declared in _types_in(graph).items()}
        # By the identity of each graph, which these references keep.
        self._graphs, self._causes = graphs, dict[int, list[tuple[str, str]]]()
        for graph in graphs:
            causes = self._causes[id(graph)] = []
            for node in filterfalse(is_own, graph.node):
                within = f"{origin_of(node)}, whose definition needs " * (origin_of(node) != node.op_type)
                causes += [(within + each, label(node)) for each in _faults_of_node(node, opset, types, weights)]
            for name, declared in _types_in(graph).items():
                kind = declared.WhichOneof("value")
                if kind not in (None, "tensor_type"):
                    causes.append((f"the type {kind.removesuffix('_type')}", repr(name)))
                elif (element := declared.tensor_type.elem_type) and element not in TYPES:
                    causes.append((f"the type {type_name(element)}", repr(name)))

    def require(self, graph: onnx.GraphProto) -> None:
        """Lists each cause once, with the nodes or values that have it."""
        causes: dict[str, dict[str, None]] = {}
        for cause, place in self._certain(graph):
            causes.setdefault(cause, {})[place] = None
        listed = [
            f"{cause} (in {', '.join(list(places)[:3])}{f' and {len(places) - 3} more' * (len(places) > 3)})"
            for cause, places in causes.items()
        ]
        if listed:
            raise UnsupportedError(f"the model needs what is not supported: {'; '.join(listed)}")

    def _certain(self, graph: onnx.GraphProto) -> list[tuple[str, str]]:
        """The graph's own causes, and those of every node in it that has no subgraph that could run."""
        causes = list(self._causes[id(graph)])
        for node in graph.node:
            inner = [self._certain(each) for each in subgraphs_of(node) if each.output]
            if all(inner):
                causes += [cause for each in inner for cause in each]
        return causes


def _types_in(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    types = {each.name: each.type for each in (*graph.output, *graph.value_info, *graph.input) if each.HasField("type")}
    return types | {each.name: helper.make_tensor_type_proto(each.data_type, each.dims) for each in graph.initializer}


def _faults_of_node(
    node: onnx.NodeProto, opset: int, types: dict[str, onnx.TypeProto], weights: dict[str, Any]
) -> Iterator[str]:
    name, operator = node.op_type, find_operator(node, opset)
    if operator and not operator.is_standard:
        yield from _faults_of_use(node, operator, types, weights)
    elif node.domain:
        yield f"the operator {full_name(node)!r}"
    elif not (schema := schema_of(name, opset)):
        yield f"the operator {name!r}, which opset {opset} does not have"
    elif is_loop(node):
        yield from _faults_of_loop(node, schema.since_version)
    elif not operator:
        if has_definition(name, opset) and any(each and each not in types for each in node.input):
            yield f"{name} on a value of unknown type"
        elif name != "If":
            yield f"the operator {name}"
    elif (version := schema.since_version) > NEWEST_OPSET or (
        opset < OLDEST_OPSET and version != schema_of(name, OLDEST_OPSET).since_version
    ):
        yield f"{name} of opset {version}"
    else:
        yield from _faults_of_use(node, operator, types, weights)


def _faults_of_loop(node: onnx.NodeProto, version: int) -> Iterator[str]:
    (body,) = subgraphs_of(node)
    if version > NEWEST_OPSET or (node.op_type, version) == ("Scan", 8):
        yield f"{node.op_type} of opset {version}"
    elif node.op_type == "Loop" and not any(node.input[:2]):
        held = {each.name for each in body.input[1:2]}
        held.update(x.output[0] for x in body.node if x.op_type == "Identity" and x.input[0] in held)
        if any(each.name in held for each in body.output[:1]):
            yield "a Loop that never ends"


def _faults_of_use(
    node: onnx.NodeProto, operator: Operator, types: dict[str, onnx.TypeProto], weights: dict[str, Any]
) -> Iterator[str]:
    name, attributes = node.op_type, attributes_of(node)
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
