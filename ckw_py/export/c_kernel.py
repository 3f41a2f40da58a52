"""The C launcher of one kernel."""

from ckw_py import dtypes
from ckw_py.export import c_text
from ckw_py.export.builds import Build, StoredKernel
from ckw_py.export.c_formulas import Statements, c_type
from ckw_py.export.c_text import braces, comment, string, table
from ckw_py.ir.evaluate import describe
from ckw_py.ir.expr import Param, walk
from ckw_py.ir.variant import COMPACT_LIMIT, TensorForm
from ckw_py.launching.scalars import as_element
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import TensorArgument
from ckw_py.templates import templates

_ACCESS = {"input": "CKW_READ", "output": "CKW_WRITTEN", "inout": "CKW_READ | CKW_WRITTEN"}
_KINDS = {"buffer": "MEMORY", "image": "MEMORY", "dim": "NUMBER", "scalar": "NUMBER"}


def launcher(kernel: StoredKernel, numbers: dict[str, Param], name: str) -> tuple[str, str]:
    """The header and the source. `numbers` are the dims and scalars."""
    dims = [each.name for each in numbers.values() if each.kind == "dim"]
    fields = c_text.field_names([*(each.name for each in kernel.arguments), *dims])
    tensors, statements = tensors_of(kernel), _evaluation(kernel, numbers, fields)
    indices = {each: at for names in (numbers, [tensor.name for tensor in tensors]) for at, each in enumerate(names)}
    tables = [
        *c_text.programs([(build, kernel.launch.group) for build in kernel.builds]),
        *(_parameters(number, build, indices) for number, build in enumerate(kernel.builds)),
        table("static const ckw_variant ckw_variants[]", (_variant(*each) for each in enumerate(kernel.builds))),
        table(
            "static const ckw_declaration ckw_declarations[]",
            [*map(_declaration, tensors), braces("NULL", *[0] * 6)],
        ),
    ]
    source = templates("host/kernel.c")["kernel"].substitute(
        name=name,
        compact_limit=COMPACT_LIMIT,
        tensor_count=len(tensors),
        variant_count=len(kernel.builds),
        number_count=len(numbers),
        axes=len(kernel.launch.items) or 1,
        tables="\n\n".join(tables),
        helpers="\n\n".join(statements.helpers()),
        evaluation="\n".join(f"    {line}" for line in statements.lines),
    )
    header = c_text.header(
        "kernel_header",
        name=name,
        title=comment(repr(kernel.name)),
        target=comment(repr(kernel.exported_for)),
        fields="\n".join(f"    {line}" for line in _members(kernel, dims, fields)),
    )
    support = c_text.support(name, max((len(each.shape) for each in tensors), default=0))
    return header, f"{support}\n\n{source}\n"


def _members(kernel: StoredKernel, dims: list[str], fields: dict[str, str]) -> list[str]:
    lines = [f"int64_t {fields[dim]}; /* the dim {comment(dim)} */" for dim in dims]
    for each in kernel.arguments:
        if isinstance(each, TensorArgument):
            about = f"{each.access} {each.name}: {each.dtype} ({', '.join(map(describe, each.shape))})"
            about += ", an image" * (each.storage == "image2d") + f", first set to {each.init}" * (
                each.init is not None
            )
            lines.append(f"ckw_tensor {fields[each.name]}; /* {comment(about)} */")
        else:
            lines.append(f"{c_type(each.dtype)} {fields[each.name]}; /* the scalar {comment(each.name)} */")
    conditions = [f"/* Requires {comment(describe(each.condition))} */" for each in kernel.requirements]
    return (lines or ["char unused;"]) + conditions


def _evaluation(kernel: StoredKernel, numbers: dict[str, Param], fields: dict[str, str]) -> Statements:
    statements = Statements(fields)
    lines = statements.lines
    for at, number in enumerate(numbers.values()):
        lines.append(f"call->numbers[{at}] = {statements.bits(number)};")
        if number.kind == "dim":
            refusal = f'ckw_fail(error, CKW_BAD_ARGUMENT, "the dim %s is negative", {string(number.name)})'
            lines.append(f"if ({statements.value(number)} < 0) return {refusal};")
    for requirement in kernel.requirements:
        refusal = f'ckw_fail(error, CKW_PRECONDITION_FAILED, "%s", {string(requirement.message)})'
        lines.append(f"if (!{statements.value(requirement.condition)} && !overflow) return {refusal};")
    for at, tensor in enumerate(tensors_of(kernel)):
        lines.append(f"call->tensors[{at}] = &arguments->{fields[tensor.name]};")
        for axis, extent in enumerate(tensor.shape):
            lines.append(f"call->views[{at}].shape[{axis}] = {statements.value(extent)};")
            # C fills the members that an initialiser leaves out with 0, so an empty tensor has to be meant.
            for dim in dict.fromkeys(each for each in walk([extent]) if isinstance(each, Param) and each.kind == "dim"):
                words = f"the dim {dim.name} is 0, which makes {tensor.name!r} empty, but that has memory; "
                words += f"set {fields[dim.name]}, or pass NULL as the memory of an empty tensor"
                emptied = " && ".join(dict.fromkeys(f"!{statements.value(each)}" for each in (dim, extent)))
                refusal = f'ckw_fail(error, CKW_BAD_ARGUMENT, "%s", {string(words)})'
                lines.append(f"if ({emptied} && call->tensors[{at}]->memory) return {refusal};")
    for axis, count in enumerate(kernel.launch.items):
        lines.append(f"call->items[{axis}] = {statements.value(count)};")
    return statements


def _parameters(number: int, build: Build, indices: dict[str, int]) -> str:
    rows = []
    for each in build.program.parameters:
        index = 0 if each.kind == "scratch" else indices[each.name]
        rows.append(braces(f"CKW_{_KINDS.get(each.kind, each.kind.upper())}", index, each.axis, each.dtype.itemsize))
    return table(f"static const ckw_parameter ckw_parameters_{number}[]", [*rows, braces("CKW_END", 0, 0, 0)])


def _variant(number: int, build: Build) -> str:
    forms = [
        " | ".join(f"CKW_{flag.upper()}" for flag in TensorForm._fields if getattr(form, flag)) or 0
        for form in build.assumes.forms
    ]
    return braces(f"ckw_parameters_{number}", build.assumes.compact, braces(*forms, 0))


def _declaration(tensor: TensorArgument) -> str:
    is_image = tensor.storage == "image2d"
    value = dtypes.round_to(tensor.dtype, 0 if tensor.init is None else tensor.init)
    init = as_element(dtypes.f32 if is_image else tensor.dtype, value)
    facts = is_image, tensor.dtype.itemsize, len(tensor.shape), tensor.init is not None
    return braces(string(tensor.name), _ACCESS[tensor.access], *facts, c_text.bits(init))
