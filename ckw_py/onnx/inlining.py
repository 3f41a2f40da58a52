"""Spells out a model's own functions, and ONNX's definitions of the operators that we lack."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import onnx
import onnx.inliner

from ckw_py.onnx.operators import OPERATORS

_DEEPEST_DEFINITIONS = 8


def graphs_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def nodes_in(*graphs: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in graphs for each in graphs_in(graph) for node in each.node)


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return max((each.version for each in model.opset_import if not each.domain), default=0)


def origin_of(node: onnx.NodeProto) -> str:
    """The operator of whose definition the node is a part, or else its own."""
    return node.doc_string or node.op_type


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """From the outermost inward, since ONNX's inliner ignores the defaults of attributes and each call needs them."""
    pending = {(each.domain, each.name, each.overload): each for each in model.functions}
    for wanted in (each for function in model.functions for each in function.opset_import):
        if all(each.domain != wanted.domain for each in model.opset_import):
            model.opset_import.append(wanted)
    while pending:
        called = set(map(_callee, nodes_in(*pending.values())))
        outermost = {key: pending.pop(key) for key in list(pending) if key not in called}
        if not outermost:
            raise ValueError("its functions call themselves")
        for node in nodes_in(model.graph):
            if function := outermost.get(_callee(node)):
                given = {each.name for each in node.attribute}
                node.attribute.extend(each for each in function.attribute_proto if each.name not in given)
        for function in outermost.values():
            _adopt_opset(function, opset_of(model))
        outer = onnx.ModelProto(
            ir_version=model.ir_version,
            graph=model.graph,
            opset_import=model.opset_import,
            functions=outermost.values(),
        )
        model = onnx.inliner.inline_local_functions(outer)
    return model


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _adopt_opset(function: onnx.FunctionProto, opset: int) -> None:
    """The inliner skips a function of another opset, even if all of its operators mean the same in both."""
    names, own = {node.op_type for node in nodes_in(function) if not node.domain}, opset_of(function)
    with suppress(onnx.defs.SchemaError):
        if all(len({onnx.defs.get_schema(name, n).since_version for n in (own, opset)}) == 1 for name in names):
            for each in function.opset_import:
                each.version = each.version if each.domain else opset


def inline_definitions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Also infers the types of all values, on which a definition may depend."""
    lacking, tried = _find_lacking(model), set[str]()
    origins = {
        name: node if node.op_type in lacking else None
        for node in nodes_in(model.graph)
        for name in node.output
        if name
    }
    model = onnx.shape_inference.infer_shapes(model, check_type=True)
    for _ in range(_DEEPEST_DEFINITIONS):
        if not lacking or lacking == tried:
            break
        _declare_weights(model.graph)
        for name in sorted(tried := lacking):
            with suppress(
                RuntimeError
            ):  # An input's type is unknown. The operator stays, and is listed as unsupported.
                model = onnx.inliner.inline_selected_functions(model, [("", name)], inline_schema_functions=True)
        model = onnx.shape_inference.infer_shapes(model, check_type=True)
        lacking = _find_lacking(model)
    _note_origins(model.graph, origins, None)
    return model


def _declare_weights(graph: onnx.GraphProto) -> None:
    """The inliner does not look for types in initializers."""
    for each in graphs_in(graph):
        declared = {value.name for value in each.value_info}
        weights = (tensor for tensor in each.initializer if tensor.name not in declared)
        each.value_info.extend(onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights)


def _find_lacking(model: onnx.ModelProto) -> set[str]:
    names = {node.op_type for node in nodes_in(model.graph) if not node.domain} - set(OPERATORS)
    return {name for name in names if has_definition(name, opset_of(model))}


def has_definition(name: str, opset: int) -> bool:
    schema: Any = onnx.defs.get_schema(name, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)


def _note_origins(
    graph: onnx.GraphProto, origins: dict[str, onnx.NodeProto | None], origin: onnx.NodeProto | None
) -> None:
    """So that errors name what the model holds. A definition's nodes come just before those that make its outputs."""
    for node in reversed(graph.node):
        origin = next((origins[name] for name in node.output if name in origins), origin)
        node.doc_string = origin.op_type if origin else ""
        node.name = (origin.name or origin.output[0]) if origin else node.name
        for attribute in node.attribute:
            _note_origins(attribute.g, origins, origin)
