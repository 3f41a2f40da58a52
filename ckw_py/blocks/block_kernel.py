"""The finished block kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NoReturn

from ckw_py.blocks import size_classes
from ckw_py.blocks.placer import Placer
from ckw_py.blocks.program import DIVISIBLE_BY, HIDDEN, Node, Program, is_whole, names_in
from ckw_py.blocks.scheduling.candidates import candidates
from ckw_py.blocks.scheduling.workload import Workload
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.evaluate import describe, evaluate
from ckw_py.ir.expr import Expr
from ckw_py.ir.variant import Variant
from ckw_py.kernel import Kernel, KernelPlan, Launches, Placement
from ckw_py.signature import Launch
from ckw_py.targets.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class BlockKernel(Kernel):
    """What `BlockWriter.finish` returns. It goes wherever a Kernel does, and becomes some of those for each call."""

    program: Program
    # The block sizes that are not left to the scheduler.
    pinned: Mapping[str, int] = field(default_factory=dict)

    _adapts = True

    @staticmethod
    def of(program: Program) -> BlockKernel:
        return BlockKernel(
            program.name, program.arguments, Launch((), None), program.requirements, None, (), (), (), program
        )

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def explicit(self, target: Target, /, **sizes: Number) -> list[Kernel]:
        """The kernels that a call would run on `target`, in order, for reading.

        `sizes` gives dims, block sizes and scalars by name. A dim that is left out counts as 4096.
        """
        if not isinstance(target, Target):
            raise ArgumentError(
                f"explicit takes a Target, such as device.target or Target.named('h100'), not {target!r}"
            )
        pinned: dict[str, Any] = {name: sizes.pop(name) for name in self.program.block_sizes if name in sizes}
        scalars = [each.name for each in self.arguments if each.name not in self.program.tensors]
        for name, size in sizes.items():
            if name not in (known := [*self.program.dims, *self.program.block_sizes, *scalars]):
                raise ArgumentError(f"{self.name} has no dim, block size or scalar {name!r}, only {', '.join(known)}")
            if name not in scalars:
                sizes[name] = _count(name, size, 0)
        return list(self.with_block_sizes(**pinned)._launches(target, self._placer.usual_sizes | sizes, {}).kernels)

    def with_block_sizes(self, /, **sizes: int) -> BlockKernel:
        """The same kernel, with these block sizes on every device."""
        for name in sizes.keys() - self.program.block_sizes:
            raise ArgumentError(f"{self.name} has no block size {name!r}, only {list(self.program.block_sizes)}")
        pinned = {**self.pinned, **{name: _count(name, size, 1) for name, size in sizes.items()}}
        values = {HIDDEN + name: pinned.get(name, DIVISIBLE_BY) for name in self.program.block_sizes}
        for pair in self.program.equal_extents:
            if evaluate(pair[0], values) != evaluate(pair[1], values):
                first, second = (describe(each).replace(HIDDEN, "") for each in pair)
                raise ArgumentError(f"{self.name} needs {first} to equal {second}, which {pinned} breaks")
        return replace(self, pinned=pinned) if sizes else self

    def emit(self, target: Target) -> str:
        """The sources of `explicit(target)`, one after another."""
        return "\n".join(kernel.emit(target) for kernel in self.explicit(target))

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self.program, self.pinned, sorted({name for x in self._formulas() for name in names_in(x)}))

    def _smallest(self, target: Target) -> tuple[Kernel, ...]:
        return self._launches(target, dict.fromkeys(self._placer.usual_sizes, 1), {}).kernels

    def _summary(self) -> str:
        steps = [each.detail if each.op == "map" else each.op for each in self.program.nodes]
        return repr((sorted(self.pinned.items()), steps))

    def _candidates(
        self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]
    ) -> list[tuple[dict[str, int], Kernel]]:
        work = Workload(self.program, target, sizes, placements, self.pinned)
        schedules = (schedule for _, schedule in self._placer.schedules(target, sizes, placements))
        return [(each, self.with_block_sizes(**each)) for each in candidates(work, schedules)]

    def _formulas(self) -> list[Expr]:
        wholes = [each.formula for each in self.program.extents if isinstance(each, Node) and is_whole(each)]
        return [*super()._formulas(), *filter(None, wholes)]

    def _launches(self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]) -> Launches:
        return self._placer.best(target, sizes, placements)

    def _plans(self, target: Target) -> list[KernelPlan]:
        return size_classes.plans(self._placer, target)

    def _lower(self, target: Target, variant: Variant) -> NoReturn:
        raise TypeError(f"{self.name} is a block kernel: only its launches can be lowered")


def _count(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__") or given < least:
        raise ArgumentError(f"{name!r} must be an integer of at least {least}, not {given!r}")
    return int(given)
