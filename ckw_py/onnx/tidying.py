"""Puts what runtimes accept into the one form that ONNX's checker and the rest of this package expect."""

from collections import ChainMap
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx

from ckw_py.onnx.inlining import bodies_of, graphs_in, nodes_in, opset_of, subgraphs_of


def tidy(model: onnx.ModelProto) -> None:
    _unify_domains(model)
    for _, body in bodies_of(model):
        _name_apart(body, ChainMap(), set())
        _sort_nodes(body)
        for inner in list(graphs_in(body))[1:]:  # Shapes are inferred afresh, since tools leave stale ones.
            inner.ClearField("value_info")
            for output in inner.output:
                if output.type.HasField("tensor_type"):
                    output.type.tensor_type.ClearField("shape")
            for dim in (dim for each in inner.input for dim in each.type.tensor_type.shape.dim):
                dim.Clear()
        for attribute in (each for node in nodes_in(body) for each in node.attribute):
            if attribute.name == "auto_pad" and not attribute.s and not attribute.ref_attr_name:
                attribute.s = b"NOTSET"


def _unify_domains(model: onnx.ModelProto) -> None:
    """ONNX's tools know its domain by only one of its two names. If it is imported twice, the later opset counts."""
    imports = [each for owner, _ in bodies_of(model) for each in owner.opset_import]
    for each in (*imports, *model.functions, *nodes_in(model.graph, *model.functions)):
        if each.domain == "ai.onnx":
            each.domain = ""
    for owner, body in bodies_of(model):
        for each in owner.opset_import:
            each.version = each.version if each.domain else opset_of(owner)
        for domain in {node.domain for node in nodes_in(body)} - {"", *(each.domain for each in owner.opset_import)}:
            owner.opset_import.add(domain=domain, version=1)


def _name_apart(graph: Any, around: ChainMap[str, str], taken: set[str]) -> None:
    """Renames the values of a subgraph whose names are in use elsewhere, so that a name means one value."""
    is_function = isinstance(graph, onnx.FunctionProto)
    given = graph.input if is_function else [each.name for each in (*graph.input, *graph.initializer)]
    names = around.new_child()
    for name in filter(None, dict.fromkeys([*given, *(each for node in graph.node for each in node.output)])):
        names[name] = name
        while names[name] in taken:
            names[name] += f"_{len(taken)}"
        taken.add(names[name])
    is_inner = len(around.maps) > 1
    for each in (*graph.input, *graph.initializer, *graph.output) if is_inner else ():
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        for ports in (node.input, node.output) if is_inner else ():
            ports[:] = [names.get(name, name) for name in ports]
        for inner in subgraphs_of(node):
            _name_apart(inner, names, taken)


def _sort_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> set[str]:
    """Each after those that it reads from. Returns all names that the graph reads."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    reads = [set(node.input).union(*map(_sort_nodes, subgraphs_of(node))) for node in graph.node]
    needs = {place: [makers[name] for name in sorted(names) if name in makers] for place, names in enumerate(reads)}
    if any(other >= place for place, others in needs.items() for other in others):
        try:
            nodes = [graph.node[place] for place in TopologicalSorter(needs).static_order()]
        except CycleError as error:
            raise ValueError(f"{graph.node[error.args[1][0]].output[0]!r} is worked out from itself") from None
        graph.ClearField("node")
        graph.node.extend(nodes)
    return {getattr(each, "name", "") for each in graph.output}.union(*reads)
