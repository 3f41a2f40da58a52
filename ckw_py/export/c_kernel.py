"""The C launcher of one kernel."""

from ckw_py.export import c_text
from ckw_py.export.c_formulas import Statements, c_type, helpers
from ckw_py.export.c_plans import PlanTables, declarations
from ckw_py.export.c_text import comment, string
from ckw_py.export.stored_plans import StoredPlans
from ckw_py.ir.evaluate import describe
from ckw_py.ir.expr import Param, walk
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import TensorArgument
from ckw_py.templates import templates


def launcher(kernel: StoredPlans, numbers: dict[str, Param], name: str) -> tuple[str, str]:
    """The header and the source. `numbers` are the dims and scalars."""
    dims = [each.name for each in numbers.values() if each.kind == "dim"]
    fields = c_text.field_names([*(each.name for each in kernel.arguments), *dims])
    tensors, evaluation = tensors_of(kernel), _evaluation(kernel, numbers, fields).lines
    plans = PlanTables(tensors, list(numbers), fields)
    for plan in kernel.plans:
        plans.add(plan)
    launches = [plan.launches for plan in kernel.plans]
    source = templates("host/kernel.c")["kernel"].substitute(
        name=name,
        compact_limit=COMPACT_LIMIT,
        tensor_count=len(tensors),
        number_count=len(numbers),
        program_count=len(plans.programs),
        plan_count=len(kernel.plans),
        most_temporaries=max(len(each.temporaries) for each in launches),
        most_launches=max(len(each.kernels) for each in launches),
        tables="\n\n".join([declarations("ckw_declarations", tensors), *plans.tables()]),
        helpers="\n\n".join(helpers(evaluation + plans.choice)),
        evaluation="\n".join(f"    {line}" for line in evaluation),
        choice="\n".join(f"    {line}" for line in plans.choice),
    )
    header = c_text.header(
        "kernel_header",
        name=name,
        title=comment(repr(kernel.name)),
        target=comment(repr(kernel.exported_for)),
        fields="\n".join(f"    {line}" for line in _members(kernel, dims, fields)),
    )
    ranks = [len(x.shape) for x in (*tensors, *(temporary for each in launches for temporary in each.temporaries))]
    return header, f"{c_text.support(name, max(ranks, default=0))}\n\n{source}\n"


def _members(kernel: StoredPlans, dims: list[str], fields: dict[str, str]) -> list[str]:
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


def _evaluation(kernel: StoredPlans, numbers: dict[str, Param], fields: dict[str, str]) -> Statements:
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
    return statements
