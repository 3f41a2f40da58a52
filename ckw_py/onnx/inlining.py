"""Inlines a model's own functions, and ONNX's definitions of the operators that we lack."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
import onnx.inliner
import onnx.version_converter

from ckw_py.errors import LimitError, UnsupportedError
from ckw_py.onnx.operators import OPERATORS

_DEEPEST_DEFINITIONS = 8
# The domain of operators that are on their way into ONNX's own.
_PREVIEW = "ai.onnx.preview"
# Operators whose meaning changed at these opsets, in a way that ONNX's version converter overlooks.
_MISCONVERTED = {"Pad": 11, "Resize": 11, "Hardmax": 13, "GroupNormalization": 21}
# With every call of a function inlined.
MOST_NODES, MOST_ADDED_BYTES = 100_000, 2**27
# Protobuf reads no message that is nested much deeper than 30 subgraphs.
DEEPEST_CALLS, DEEPEST_SUBGRAPHS = 100, 25
TOO_DEEP = f"a model's subgraphs may be nested at most {DEEPEST_SUBGRAPHS} deep"


def is_loop(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Loop", "Scan") and not node.domain


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for inner in subgraphs_of(node):
            yield from graphs_in(inner)


def nodes_in(*graphs: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    return (node for graph in graphs for each in graphs_in(graph) for node in each.node)


def bodies_of(model: onnx.ModelProto) -> list[tuple[Any, Any]]:
    """The graph and each function, each after the message that imports its opsets."""
    return [(model, model.graph), *((each, each) for each in model.functions)]


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return max((each.version for each in model.opset_import if not each.domain), default=0)


def schema_of(name: str, opset: int, domain: str = "") -> Any:
    """None if ONNX has no such operator at that opset."""
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


def origin_of(node: onnx.NodeProto) -> str:
    """The operator of whose definition the node is a part, or else its own."""
    return node.doc_string or node.op_type


class _Extent(NamedTuple):
    nodes: int
    size: int
    calls_deep: int
    subgraphs_deep: int


def check_limits(model: onnx.ModelProto) -> None:
    """Of the model as it will be with its functions inlined, but without doing that."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    sizes = {key: each.ByteSize() for key, each in functions.items()}
    measured: dict[tuple[str, str, str], _Extent] = {}

    def check_depths(calls: int, subgraphs: int) -> None:
        if calls > DEEPEST_CALLS:
            raise LimitError(f"a model's functions may call each other at most {DEEPEST_CALLS} deep")
        if subgraphs > DEEPEST_SUBGRAPHS:
            raise LimitError(TOO_DEEP)

    def measure(body: Any, callers: tuple[Any, ...], depth: int) -> _Extent:
        check_depths(len(callers), depth)
        nodes, size, calls, subgraphs = len(body.node), 0, 0, 0
        for node in body.node:
            parts = [(measure(inner, callers, depth + 1), 0, 1) for inner in subgraphs_of(node)]
            if (key := _callee(node)) in callers:
                raise ValueError("its functions call themselves")
            if key in functions:
                measured[key] = measured.get(key) or measure(functions[key], (*callers, key), depth)
                parts.append((measured[key], 1, 0))
                size += sizes[key]
            for part, call, subgraph in parts:
                nodes, size = nodes + part.nodes, size + part.size
                calls, subgraphs = max(calls, part.calls_deep + call), max(subgraphs, part.subgraphs_deep + subgraph)
        return _Extent(nodes, size, calls, subgraphs)

    whole = measure(model.graph, (), 0)
    check_depths(whole.calls_deep, whole.subgraphs_deep)
    if whole.nodes > MOST_NODES:
        raise LimitError(
            f"a model may have at most {MOST_NODES:,} nodes, but with its functions this has {whole.nodes:,}"
        )
    if whole.size - sum(sizes.values()) > MOST_ADDED_BYTES:
        raise LimitError(f"repeated calls of its functions may add at most {MOST_ADDED_BYTES:,} bytes to a model")


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """From the outermost inward, since ONNX's inliner ignores the defaults of attributes and each call needs them."""
    pending = {(each.domain, each.name, each.overload): each for each in model.functions}
    for imported in (each for function in model.functions for each in function.opset_import):
        if all(each.domain != imported.domain for each in model.opset_import):
            model.opset_import.append(imported)
    while wanted := pending.keys() & map(_callee, nodes_in(model.graph)):
        called = set(map(_callee, nodes_in(*_reachable(wanted, pending))))
        outermost = {key: pending.pop(key) for key in sorted(wanted - called)}
        for node in nodes_in(model.graph):
            if function := outermost.get(_callee(node)):
                given = {each.name for each in node.attribute}
                node.attribute.extend(each for each in function.attribute_proto if each.name not in given)
        others = [each for each in outermost.values() if not _adopt_opset(each, opset_of(model))]
        model.ClearField("functions")
        model.functions.extend(outermost.values())
        if others:
            model = _converted(model, others, list(pending.values()))
        else:
            model = onnx.inliner.inline_local_functions(model)
    model.ClearField("functions")
    return model


def _reachable(keys: set[Any], functions: dict[Any, onnx.FunctionProto]) -> list[onnx.FunctionProto]:
    found, pending = set(keys), list(keys)
    while pending:
        new = (functions.keys() & map(_callee, nodes_in(functions[pending.pop()]))) - found
        found |= new
        pending += new
    return [functions[key] for key in found]


def _converted(
    model: onnx.ModelProto, others: list[onnx.FunctionProto], inner: list[onnx.FunctionProto]
) -> onnx.ModelProto:
    """Inlined by way of ONNX's version converter, which needs the types around each call."""
    opset, count = opset_of(model), len(model.functions)
    for function in others:
        for name in {node.op_type for node in nodes_in(function)} & _MISCONVERTED.keys():
            if (opset < _MISCONVERTED[name]) != (opset_of(function) < _MISCONVERTED[name]):
                raise UnsupportedError(
                    f"{name} of opset {opset_of(function)} is not supported in a model of opset {opset} "
                    f"(in the function {function.name!r})"
                )
    model.functions.extend(inner)
    model = onnx.shape_inference.infer_shapes(model)
    _declare_weights(model.graph)
    del model.functions[count:]
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        names = ", ".join(f"{each.name!r} of opset {opset_of(each)}" for each in others)
        cause = " ".join(str(error).rpartition("failed: ")[2].split())
        raise UnsupportedError(
            f"the functions {names} cannot be brought to the model's opset {opset}: {cause}"
        ) from None


def _callee(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _adopt_opset(function: onnx.FunctionProto, opset: int) -> bool:
    """Does so if all of its operators are the same in both opsets."""
    names, own = {node.op_type for node in nodes_in(function) if not node.domain}, opset_of(function)
    pairs = [(schema_of(name, own), schema_of(name, opset)) for name in names]
    if any(old and (not new or old.since_version != new.since_version) for old, new in pairs):
        return False
    for each in function.opset_import:
        each.version = each.version if each.domain else opset
    return True


def inline_definitions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Also infers the types of all values, on which a definition may depend."""
    lacking, tried = _find_lacking(model), set[tuple[str, str]]()
    origins = {
        name: node if (node.domain, node.op_type) in lacking else None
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
            # If an input's type is unknown, the operator stays, and is listed as unsupported.
            with suppress(RuntimeError):
                model = onnx.inliner.inline_selected_functions(model, [name], inline_schema_functions=True)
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


def _find_lacking(model: onnx.ModelProto) -> set[tuple[str, str]]:
    """Each as its domain and its name."""
    opsets = {each.domain: each.version for each in model.opset_import if each.domain in ("", _PREVIEW)}
    names = {(x.domain, x.op_type) for x in nodes_in(model.graph) if x.domain in opsets and x.op_type not in OPERATORS}
    return {(domain, name) for domain, name in names if has_definition(name, opsets[domain], domain)}


def has_definition(name: str, opset: int, domain: str = "") -> bool:
    schema = schema_of(name, opset, domain)
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def _note_origins(
    graph: onnx.GraphProto, origins: dict[str, onnx.NodeProto | None], origin: onnx.NodeProto | None
) -> None:
    """So that errors name what the model holds. A definition's nodes come just before those that make its outputs."""
    for node in reversed(graph.node):
        origin = next((origins[name] for name in node.output if name in origins), origin)
        node.doc_string = origin.op_type if origin else ""
        node.name = (origin.name or origin.output[0]) if origin else node.name
        for inner in subgraphs_of(node):
            _note_origins(inner, origins, origin)
