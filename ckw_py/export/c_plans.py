"""A kernel's plans in C: the tables of their launches, and the statements that choose one."""

from collections.abc import Sequence

from ckw_py import dtypes
from ckw_py.export import c_text
from ckw_py.export.builds import Build, StoredKernel
from ckw_py.export.c_formulas import Statements
from ckw_py.export.c_text import braces, string, table
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import KernelPlan
from ckw_py.launching.scalars import as_element
from ckw_py.launching.shapes import tensors_of
from ckw_py.opencl.program import Parameter
from ckw_py.signature import TensorArgument

_ACCESS = {"input": "CKW_READ", "output": "CKW_WRITTEN", "inout": "CKW_READ | CKW_WRITTEN"}
_KINDS = {"buffer": "MEMORY", "image": "MEMORY", "dim": "NUMBER", "scalar": "NUMBER"}


class PlanTables:
    """A run's views are numbered: the caller's tensors, and then its plan's temporaries."""

    def __init__(self, tensors: list[TensorArgument], numbers: list[str], fields: dict[str, str]) -> None:
        # Each build with its work-group, and its number.
        self.programs: dict[tuple[Build, tuple[int, ...] | None], int] = {}
        # The body of `ckw_choose_plan`.
        self.choice: list[str] = []
        self._tensors, self._numbers, self._fields = tensors, numbers, fields
        self._tables: list[str] = []
        self._rows: list[str] = []

    def add(self, plan: KernelPlan) -> None:
        kernels, temporaries, number = plan.launches.kernels, plan.launches.temporaries, len(self._rows)
        views, steps = [each.name for each in (*self._tensors, *temporaries)], []
        for at, kernel in enumerate(kernels):
            assert isinstance(kernel, StoredKernel)
            steps.append(self._step(f"{number}_{at}", kernel, views))
        self._tables.append(table(f"static const ckw_step ckw_steps_{number}[]", steps))
        self._tables.append(declarations(f"ckw_temporaries_{number}", temporaries))
        self._rows.append(braces(f"ckw_steps_{number}", f"ckw_temporaries_{number}", len(kernels), len(temporaries)))
        self.choice += self._chosen(plan, number, views)

    def tables(self) -> list[str]:
        plans = table("static const ckw_plan ckw_plans[]", self._rows)
        return [*c_text.programs(list(self.programs)), *self._tables, plans]

    def _step(self, suffix: str, kernel: StoredKernel, views: list[str]) -> str:
        taken, variants = [each.name for each in tensors_of(kernel)], []
        for at, build in enumerate(kernel.builds):
            parameters = [*(self._parameter(x, views) for x in build.program.parameters), braces("CKW_END", 0, 0, 0)]
            self._tables.append(table(f"static const ckw_parameter ckw_parameters_{suffix}_{at}[]", parameters))
            key = build._replace(assumes=Variant()), kernel.launch.group
            forms = dict(zip(taken, map(_flags, build.assumes.forms), strict=True))
            assumed = build.assumes.compact, braces(*(forms.get(name, 0) for name in views), 0)
            program = self.programs.setdefault(key, len(self.programs))
            variants.append(braces(f"ckw_parameters_{suffix}_{at}", program, *assumed))
        self._tables.append(table(f"static const ckw_variant ckw_variants_{suffix}[]", variants))
        takes = braces(*(name in taken for name in views), 0)
        return braces(f"ckw_variants_{suffix}", len(variants), len(kernel.launch.items) or 1, takes)

    def _parameter(self, parameter: Parameter, views: list[str]) -> str:
        kind = _KINDS.get(parameter.kind, parameter.kind.upper())
        index = 0 if kind == "SCRATCH" else (self._numbers if kind == "NUMBER" else views).index(parameter.name)
        return braces(f"CKW_{kind}", index, parameter.axis, parameter.dtype.itemsize)

    def _chosen(self, plan: KernelPlan, number: int, views: list[str]) -> list[str]:
        statements = Statements(self._fields)
        aligned = [f"(call->forms[{views.index(name)}] & CKW_ALIGNED)" for name in sorted(plan.aligned)]
        test, lines = " && ".join([statements.value(plan.condition), *aligned]), statements.lines
        count = len(lines)
        for at, temporary in enumerate(plan.launches.temporaries, len(self._tensors)):
            for axis, extent in enumerate(temporary.shape):
                lines.append(f"call->views[{at}].shape[{axis}] = {statements.value(extent)};")
        for at, kernel in enumerate(plan.launches.kernels):
            for axis, items in enumerate(kernel.launch.items):
                lines.append(f"call->items[{at}][{axis}] = {statements.value(items)};")
        lines.append(f"return overflow ? NULL : &ckw_plans[{number}];")
        block = [*lines[:count], f"if ({test}) {{", *(f"    {line}" for line in lines[count:]), "}"]
        return ["{", *(f"    {line}" for line in block), "}"]


def declarations(name: str, tensors: Sequence[TensorArgument]) -> str:
    return table(f"static const ckw_declaration {name}[]", [*map(_declaration, tensors), braces("NULL", *[0] * 6)])


def _declaration(tensor: TensorArgument) -> str:
    is_image = tensor.storage == "image2d"
    value = dtypes.round_to(tensor.dtype, 0 if tensor.init is None else tensor.init)
    init = as_element(dtypes.f32 if is_image else tensor.dtype, value)
    facts = is_image, tensor.dtype.itemsize, len(tensor.shape), tensor.init is not None
    return braces(string(tensor.name), _ACCESS[tensor.access], *facts, c_text.bits(init))


def _flags(form: TensorForm) -> str:
    return " | ".join(f"CKW_{flag.upper()}" for flag in TensorForm._fields if getattr(form, flag)) or "0"
