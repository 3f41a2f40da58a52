"""A network's plans as C tables. Whatever plans or targets share is written once."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from ckw_py import dtypes
from ckw_py.export import c_text
from ckw_py.export.builds import Build
from ckw_py.export.c_formulas import Statements, helpers
from ckw_py.export.c_text import braces, string, table
from ckw_py.export.commands import Argument, Buffer, Command, Function, ListedPlan, TargetPlans, Value, zeroed
from ckw_py.export.weights import WeightsFile
from ckw_py.ir.expr import Expr
from ckw_py.opencl.program import Parameter, Program

_T = TypeVar("_T")
_KEPT_FAULTS = Buffer("faults", None)
# Each run sets its faults afresh. This keeps them until the caller asks.
_KEEP_FAULTS = Program(
    entry="keep_faults",
    source="__kernel void keep_faults(\n"
    "    __global const int *faults, __global int *kept, const int first, const int count)\n"
    "{\n    for (int at = 0; at < count; at++) kept[first + at] |= faults[at];\n}\n",
    options=(),
    parameters=(
        *(Parameter("buffer", name, dtypes.i32) for name in ("faults", "kept")),
        *(Parameter("scalar", name, dtypes.i32) for name in ("first", "count")),
    ),
    local_memory_bytes=0,
    needs=frozenset(),
    check_sites=(),
)


class NetworkTables:
    """cl_templates/host/commands.c says what the tables mean."""

    def __init__(self, targets: Sequence[TargetPlans]) -> None:
        plans = [plan for each in targets for plan in each.plans]
        self.weights, self._dims = WeightsFile(), targets[0].dims
        self.functions: dict[Function, int] = {}
        # The numbers of each target's functions.
        self.functions_of: list[list[int]] = []
        self.checks: list[str] = []
        self._first_checks: dict[tuple[str, ...], int] = {}
        for checks in dict.fromkeys(plan.checks for plan in plans):
            self._first_checks[checks] = len(self.checks)
            self.checks += checks
        self._temporary_count = max(len(plan.temporaries) for plan in plans)
        first = plans[0]
        counts = len(first.inputs), len(first.outputs), len(first.carried), self._temporary_count
        kinds = zip(("input", "output", "next", "temporary"), counts, strict=True)
        moving = [Buffer(kind, n) for kind, count in kinds for n in range(count)]  # type: ignore[arg-type]
        self._buffers = {each: n for n, each in enumerate([*moving, _KEPT_FAULTS])}
        self._values: dict[Value, int] = {}
        self._lists: dict[tuple[int, ...], int] = {}
        self._list_end = 0
        self._signatures: dict[tuple[str, ...], int] = {}
        self._signature_end = 0
        self._commands: dict[str, int] = {}
        self._plans: list[str] = []
        self.max_rank = max((len(port.shape) for port in (*first.inputs, *first.outputs)), default=0)
        self._targets = [self._target(each) for each in targets]

    def words(self) -> dict[str, object]:
        """For the template."""
        statements = Statements({name: f"at[{n}]" for n, name in enumerate(self._dims)})
        for value, number in self._values.items():
            if isinstance(value, Expr):
                statements.lines.append(f"values[{number}] = (int64_t){statements.bits(value)};")
        constants = ["0" if isinstance(each, Expr) else c_text.integer(each) for each in self._values]
        lists = (", ".join(map(str, (len(each), *each))) for each in self._lists)
        tables = [
            *c_text.programs(list(self.functions)),
            table("static const int64_t ckw_constants[]", constants),
            table("static const int ckw_list_items[]", lists),
            table("static const ckw_argument ckw_arguments[]", [*map(", ".join, self._signatures), "{0, 0, 0}"]),
            table("static const ckw_command ckw_commands[]", [*self._commands, braces(*[0] * 5)]),
            table("static const ckw_plan ckw_plans[]", self._plans),
            table("static const ckw_target ckw_targets[]", self._targets),
            table("static const char *const ckw_checks[]", [*map(string, self.checks), '""']),
        ]
        return {
            "tables": "\n".join(tables),
            "helpers": "\n\n".join(helpers(statements.lines)),
            "evaluation": "\n".join(f"    {line}" for line in statements.lines),
            "target_count": len(self._targets),
            "program_count": len(self.functions),
            "value_count": len(self._values),
            "buffer_count": len(self._buffers),
            "temporary_count": self._temporary_count,
            "check_count": len(self.checks),
        }

    def _target(self, plans: TargetPlans) -> str:
        target, first = plans.target, len(self._plans)
        setup = [*self.weights.setup(plans), *(zeroed(_KEPT_FAULTS, 4 * len(self.checks)) if self.checks else ())]
        self._used: dict[int, None] = {}
        commands = self._list(map(self._command, setup))
        self._plans += map(self._plan, plans.plans)
        self.functions_of.append(list(self._used))
        kind = target.kind == "cpu", target.cuda_arch, target.vector_bytes
        return braces(string(target.name), *kind, self._list(self._used), commands, first, len(plans.plans))

    def _plan(self, plan: ListedPlan) -> str:
        steps = plan.steps
        if plan.checks:
            numbers = (Argument("number", None, 4, n) for n in (self._first_checks[plan.checks], len(plan.checks)))
            passed = Argument("memory", Buffer("faults", plan.checks)), Argument("memory", _KEPT_FAULTS), *numbers
            steps = [*steps, Command("call", (Build(_KEEP_FAULTS, None), (1,)), (1,) * 7, passed)]
        shapes = [*(port.shape for port in (*plan.inputs, *plan.outputs)), *(each.next_shape for each in plan.carried)]
        return braces(
            _number(self._values, plan.condition),
            self._list(map(self._command, steps)),
            self._list(map(self._numbers, shapes)),
            self._list(self._numbers(each.room) for each in plan.carried),
            self._list(each.in_place for each in plan.carried),
            self._list(map(self._numbers, plan.temporaries)),
            self._list(map(self._numbers, plan.samples)),
        )

    def _command(self, command: Command) -> int:
        kind, subject, numbers, arguments = command
        if isinstance(subject, Buffer):
            index = _number(self._buffers, subject)
        else:
            self._used[index := _number(self.functions, subject)] = None
        if kind == "fill":
            self.max_rank = max(self.max_rank, (len(numbers) - 4) // 2)
        # Layers differ only in their buffers, so those are listed apart.
        rows = (f"{{CKW_{x.kind.upper()}, {x.size}, {_number(self._values, x.value)}}}" for x in arguments)
        if (signature := (*rows, "{CKW_END, 0, 0}")) not in self._signatures:
            self._signatures[signature] = self._signature_end
            self._signature_end += len(signature)
        buffers = self._list(_number(self._buffers, each.buffer) for each in arguments if each.buffer)
        row = braces(f"CKW_{kind.upper()}", index, self._numbers(numbers), self._signatures[signature], buffers)
        return _number(self._commands, row)

    def _numbers(self, values: Iterable[Value]) -> int:
        return self._list(_number(self._values, each) for each in values)

    def _list(self, items: Iterable[int]) -> int:
        if (key := tuple(map(int, items))) not in self._lists:
            self._lists[key] = self._list_end
            self._list_end += len(key) + 1
        return self._lists[key]


def _number(numbers: dict[_T, int], thing: _T) -> int:
    return numbers.setdefault(thing, len(numbers))
