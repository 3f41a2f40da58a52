"""The kernel that a manifest's plans make."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ckw_py.dtypes import Number
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Expr
from ckw_py.ir.variant import Variant
from ckw_py.kernel import Kernel, KernelPlan, Launches, Placement, lower
from ckw_py.launching import limits
from ckw_py.opencl.program import Program
from ckw_py.targets.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class StoredPlans(Kernel):
    """Each launch is a StoredKernel. The last plan takes every call that meets the requirements."""

    plans: tuple[KernelPlan, ...] = field(repr=False)
    exported_for: str

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(each for plan in self.plans for each in plan.launches.kernels)

    @cached_property
    def source(self) -> str:
        return "\n".join(each.source for each in self.plans[-1].launches.kernels)

    def emit(self, target: Target) -> str:
        return "\n".join(each.emit(target) for each in self.plans[-1].launches.kernels)

    def _formulas(self) -> list[Expr]:
        own = [*super()._formulas(), *(plan.condition for plan in self.plans)]
        return own + [formula for each in self.kernels for formula in each._formulas()]

    def _launches(self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]) -> Launches:
        """docs/manifest.md specifies this, and exported C does the same."""
        unaligned = {name for name, each in placements.items() if each.turned or not each.aligned}
        return next(x.launches for x in self.plans if x.aligned.isdisjoint(unaligned) and evaluate(x.condition, sizes))

    def _plans(self, target: Target) -> list[KernelPlan]:
        return list(self.plans)

    def _lower(self, target: Target, variant: Variant) -> Program:
        """Only `compile` asks, to check a device. As in C, that has to take every plan."""
        for each in self.kernels:
            limits.check_program(each, program := lower(each, target, variant), target)
        return program
