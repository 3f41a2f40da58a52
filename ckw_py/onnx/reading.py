"""From a model's file or message to its weights, and a checked outline in which functions are inlined."""

import copy
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from ckw_py.errors import LimitError, ModelError
from ckw_py.onnx import inlining
from ckw_py.onnx.appended_lists import stack_appended_lists
from ckw_py.onnx.inlining import bodies_of, graphs_in, nodes_in, opset_of, schema_of
from ckw_py.onnx.result_types import declare_result_types
from ckw_py.onnx.tensors import one_line, to_array
from ckw_py.onnx.tidying import tidy
from ckw_py.onnx.weight_memory import WeightMemory

Source = onnx.ModelProto | str | os.PathLike[str] | bytes

_STANDARD_DOMAINS = ("", "ai.onnx")
# Shape inference needs the contents of small weights, which may be shapes.
_MOST_IN_OUTLINE = 64
_UNCHECKED = "ckw.unchecked"
_ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)


class Contents(NamedTuple):
    # Declares each large weight as an input, so that ONNX's own tools never copy it.
    outline: onnx.ModelProto
    weights: WeightMemory
    # The inputs for which a weight is the default.
    optional: list[onnx.ValueInfoProto]


def read(source: Source, own: Collection[tuple[str, str]] = ()) -> Contents:
    """`own` has the domain and name of each operator that the user brings."""
    model, path = _parse(source)
    try:
        inlining.check_limits(model)
        if not _is_text(model):
            raise ModelError("the model is damaged: a name in it is not UTF-8")
        outline, weights = _separated(model, path)
        _make_way_for(own, outline, model)
        tidy(outline)
        # Copies, since a part of a message keeps all of it in memory.
        optional = [copy.copy(each) for each in model.graph.input if each.name in weights.arrays]
        return Contents(_inlined(outline), weights, optional)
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


def _separated(model: onnx.ModelProto, path: Path | None) -> tuple[onnx.ModelProto, WeightMemory]:
    graph = model.graph
    if any(each.sparse_initializer for each in graphs_in(graph)):
        raise ModelError("the model has sparse weights, which are not supported")
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes, inputs = [], {each.name for each in graph.input}
    for node in graph.node:
        is_tensor = node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]
        # A name that is taken stays with its node, for the checker to find.
        is_new = len(node.output) == 1 and node.output[0] not in tensors and node.output[0] not in inputs
        if is_tensor and is_new and node.domain in _STANDARD_DOMAINS:
            tensors[node.output[0]] = node.attribute[0].t
        else:
            nodes.append(node)
    weights = WeightMemory((name, to_array(tensor, path)) for name, tensor in tensors.items())
    outline = helper.make_graph(
        nodes, graph.name or "model", [x for x in graph.input if x.name not in tensors], graph.output
    )
    for name, data in weights.arrays.items():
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
        tensor.CopyFrom(numpy_helper.from_array(to_array(tensor, path), tensor.name))
    return light, weights


def _make_way_for(own: Collection[tuple[str, str]], outline: onnx.ModelProto, model: onnx.ModelProto) -> None:
    """Drops the functions that these operators replace, and keeps the declared types of their results."""
    for place in reversed(range(len(outline.functions))):
        if (outline.functions[place].domain, outline.functions[place].name) in own:
            del outline.functions[place]
    made = {name for node in outline.graph.node if (node.domain, node.op_type) in own for name in node.output}
    for each in model.graph.value_info:
        if each.name in made and (element := each.type.tensor_type.elem_type):
            outline.graph.value_info.append(helper.make_tensor_value_info(each.name, element, None))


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
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise LimitError(inlining.TOO_DEEP) from None
        raise ModelError(f"{what} is truncated, or is not an ONNX model") from None
    assert isinstance(model, onnx.ModelProto)
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{what} has no outputs or no opset: it is truncated, or is not an ONNX model")
    return model, path and path.absolute()


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the types of all values, and with ONNX's definitions in place of the operators that we lack."""
    _check(model)
    # Exporters often get an output's shape wrong. Its type is inferred too, and then compared.
    declared, made = {}, {name for node in model.graph.node for name in node.output}
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
            if output.name in made:
                declared[output.name] = output.type.tensor_type.elem_type
                output.type.tensor_type.ClearField("elem_type")
    model = inlining.inline_functions(model)
    declare_result_types(model)
    model = inlining.inline_definitions(model)
    stack_appended_lists(model)
    uninferred = {name for node in model.graph.node if node.domain for name in node.output}
    for output in model.graph.output:
        if output.name in uninferred and not output.type.tensor_type.elem_type and declared.get(output.name):
            output.type.tensor_type.elem_type = declared[output.name]
        if (found := output.type.tensor_type.elem_type) and found != (wanted := declared.get(output.name) or found):
            raise ValueError(f"its output {output.name!r} is {type_name(found)}, but is declared {type_name(wanted)}")
    return model


def _check(model: onnx.ModelProto) -> None:
    """By ONNX's checker, less what runtimes let pass. Operators that it does not know are for `support` to list."""
    model = copy.copy(model)
    for value in model.graph.output:
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for value in (*model.graph.input, *model.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    for owner, body in bodies_of(model):
        opset = opset_of(owner)
        owner.opset_import.add(domain=_UNCHECKED, version=1)
        for node in nodes_in(body):
            if node.domain or (opset and (not (schema := schema_of(node.op_type, opset)) or schema.deprecated)):
                node.domain = _UNCHECKED
        # Each alone, since the checker refuses a function of another opset than its model's.
        part = onnx.ModelProto(ir_version=min(model.ir_version, onnx.IR_VERSION), opset_import=owner.opset_import)
        if owner is model:
            part.graph.CopyFrom(model.graph)
        else:
            part.graph.name = "function"
            part.functions.append(owner)
        onnx.checker.check_model(part)


def type_name(element: int) -> str:
    names = onnx.TensorProto.DataType
    return names.Name(element).lower() if element in names.values() else str(element)
