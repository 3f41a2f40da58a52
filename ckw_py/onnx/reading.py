"""From a model's file or message to its weights, and a checked outline in which functions are spelled out."""

import os
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ckw_py.errors import ModelError
from ckw_py.onnx.inlining import graphs_in, inline_definitions, inline_functions, nodes_in, opset_of

Source = onnx.ModelProto | str | os.PathLike[str] | bytes

_STANDARD_DOMAINS = ("", "ai.onnx")
# Shape inference needs the contents of small weights, which may be shapes.
_MOST_IN_OUTLINE = 64
_ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)


def read(source: Source) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The outline declares each large weight as an input, so that ONNX's own tools never copy it."""
    model, folder = _parse(source)
    if not _is_text(model):
        raise ModelError("the model is damaged: a name in it is not UTF-8")
    try:
        outline, weights = _separated(model, folder)
        _unify_domains(outline)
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
    if any(each.sparse_initializer for each in graphs_in(graph)):
        raise ModelError("the model has sparse weights, which are not supported")
    weights = {tensor.name: to_array(tensor, folder) for tensor in graph.initializer}
    nodes, inputs = [], {each.name for each in graph.input}
    for node in graph.node:
        is_tensor = node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]
        # A name that is taken stays with its node, for the checker to find.
        is_new = len(node.output) == 1 and node.output[0] not in weights and node.output[0] not in inputs
        if is_tensor and is_new and node.domain in _STANDARD_DOMAINS:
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
    light = onnx.ModelProto(
        ir_version=max(model.ir_version, 4), graph=outline, opset_import=model.opset_import, functions=model.functions
    )
    held = [each.t for node in nodes_in(light.graph, *light.functions) for each in node.attribute if each.HasField("t")]
    for tensor in (*held, *(each for inner in list(graphs_in(light.graph))[1:] for each in inner.initializer)):
        tensor.CopyFrom(numpy_helper.from_array(to_array(tensor, folder), tensor.name))
    return light, weights


def _unify_domains(model: onnx.ModelProto) -> None:
    """ONNX's tools know its domain by only one of its two names. If it is imported twice, the later opset counts."""
    owners: list[Any] = [model, *model.functions]
    imports = [each for owner in owners for each in owner.opset_import]
    for each in (*imports, *model.functions, *nodes_in(model.graph, *model.functions)):
        if each.domain == "ai.onnx":
            each.domain = ""
    for owner in owners:
        for each in owner.opset_import:
            each.version = each.version if each.domain else opset_of(owner)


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
    # Exporters often get an output's shape wrong. Its type is inferred too, and then compared.
    declared, made = {}, {name for node in model.graph.node for name in node.output}
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
            if output.name in made:
                declared[output.name] = output.type.tensor_type.elem_type
                output.type.tensor_type.ClearField("elem_type")
    model = inline_definitions(inline_functions(model))
    for output in model.graph.output:
        if (found := output.type.tensor_type.elem_type) and found != (wanted := declared.get(output.name, found)):
            raise ValueError(f"its output {output.name!r} is {type_name(found)}, but is declared {type_name(wanted)}")
    return model


def type_name(element: int) -> str:
    names = onnx.TensorProto.DataType
    return names.Name(element).lower() if element in names.values() else str(element)
