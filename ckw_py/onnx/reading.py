"""From a model's file or message to its weights, and a checked outline in which functions are spelled out."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ckw_py.errors import ModelError
from ckw_py.onnx.operators import OPERATORS

Source = onnx.ModelProto | str | os.PathLike[str] | bytes

STANDARD_DOMAINS = ("", "ai.onnx")
# Shape inference needs the contents of small weights, which may be shapes.
_MOST_IN_OUTLINE = 64
_DEEPEST_FUNCTIONS = 8
_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError)


def read(source: Source) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The outline declares each large weight as an input, so that ONNX's own tools never copy it."""
    model, folder = _parse(source)
    if not _is_text(model):
        raise ModelError("the model is damaged: a name in it is not UTF-8")
    try:
        outline, weights = _separated(model, folder)
        return _spelled_out(outline), weights
    except _ONNX_ERRORS as error:
        raise ModelError(f"the model is not valid: {one_line(error)}") from None


def _is_text(message: Any) -> bool:
    """Protobuf gives bytes for a string that it cannot decode."""
    # Listing a tensor's fields would copy its data.
    if isinstance(message, onnx.TensorProto):
        return isinstance(message.name, str)
    for field, content in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != "doc_string":
            for each in [content] if field.has_presence else content:
                if not isinstance(each, str) and (isinstance(each, bytes) or not _is_text(each)):
                    return False
    return True


def _separated(model: onnx.ModelProto, folder: Path | None) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    graph = model.graph
    if graph.sparse_initializer:
        raise ModelError("the model has sparse weights, which are not supported")
    weights = {tensor.name: to_array(tensor, folder) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        is_tensor = node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]
        if is_tensor and node.domain in STANDARD_DOMAINS and len(node.output) == 1:
            weights[node.output[0]] = to_array(node.attribute[0].t, folder)
        else:
            nodes.append(node)
    outline = helper.make_graph(
        nodes, graph.name or "model", [x for x in graph.input if x.name not in weights], graph.output
    )
    for name, data in weights.items():
        if data.size <= _MOST_IN_OUTLINE:
            outline.initializer.append(numpy_helper.from_array(data, name))
        else:
            outline.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
            )
    for subgraph in list(graphs_in(outline))[1:]:
        held = [each.t for node in subgraph.node for each in node.attribute if each.HasField("t")]
        for tensor in (*subgraph.initializer, *held):
            tensor.CopyFrom(numpy_helper.from_array(to_array(tensor, folder), tensor.name))
    light = onnx.ModelProto(
        ir_version=max(model.ir_version, 4), graph=outline, opset_import=model.opset_import, functions=model.functions
    )
    return light, weights


def to_array(tensor: onnx.TensorProto, folder: Path | None = None) -> NDArray[Any]:
    try:
        if tensor.data_location == tensor.EXTERNAL:
            location = onnx.external_data_helper.ExternalDataInfo(tensor).location
            if folder is None:
                raise ValueError(f"they lie in the file {location!r}, so pass the model's path")
            if not os.path.lexists(folder / location):
                raise ValueError(f"their file {location!r} is missing from {folder}")
            # ONNX reads the file into the message, and a copy lets that memory go again.
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
        return numpy_helper.to_array(tensor, str(folder or ""))
    except (*_ONNX_ERRORS, OSError, TypeError, KeyError) as error:
        raise ModelError(f"the weights {tensor.name!r} cannot be read: {one_line(error)}") from None


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def one_line(error: Exception) -> str:
    return "".join(each if each.isprintable() else "?" for each in " ".join(str(error).split()))


def _parse(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    if not isinstance(source, onnx.ModelProto | str | os.PathLike | bytes):
        raise ModelError(f"a model must be an onnx.ModelProto, a path or bytes, not {type(source).__name__}")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    what = repr(str(path)) if path else "the model"
    try:
        content = path.read_bytes() if path else source
        model = onnx.ModelProto.FromString(content) if isinstance(content, bytes) else content
    except OSError as error:
        raise ModelError(f"{what} cannot be read: {error.strerror}") from None
    except DecodeError:
        raise ModelError(f"{what} is truncated, or is not an ONNX model") from None
    assert isinstance(model, onnx.ModelProto)
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{what} has no outputs or no opset: it is truncated, or is not an ONNX model")
    return model, path and path.absolute().parent


def _spelled_out(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the types of all values, and with ONNX's definitions in place of the operators that we lack."""
    # The checker wants every rank declared, but runtimes do not.
    ranked = onnx.ModelProto.FromString(model.SerializeToString())
    for value in (*ranked.graph.input, *ranked.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(ranked)
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")  # Exporters often get it wrong.
    model, tried = onnx.inliner.inline_local_functions(model) if model.functions else model, set[tuple[str, str]]()
    for _ in range(_DEEPEST_FUNCTIONS):
        model = onnx.shape_inference.infer_shapes(model, check_type=True)
        nodes = (node for graph in graphs_in(model.graph) for node in graph.node)
        lacking = {(node.domain, node.op_type) for node in nodes if node.op_type not in OPERATORS}
        lacking = {(domain, name) for domain, name in lacking if _has_definition(domain, name, model)}
        if not lacking or lacking == tried:
            break
        model = onnx.inliner.inline_selected_functions(model, list(tried := lacking), inline_schema_functions=True)
    return model


def opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), default=0)


def _has_definition(domain: str, name: str, model: onnx.ModelProto) -> bool:
    if domain not in STANDARD_DOMAINS:
        return False
    schema: Any = onnx.defs.get_schema(name, opset_of(model))
    return bool(schema.has_function or schema.has_context_dependent_function)
