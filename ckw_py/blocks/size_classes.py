"""The few plans that serve a block kernel at every size, for an export, which cannot schedule at run time.

Each is scheduled for the largest call of its class, and is right for any call that meets its kernels' requirements.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ckw_py.blocks.placer import Placer
from ckw_py.blocks.program import HIDDEN, Node, Program, is_whole, names_in
from ckw_py.blocks.schedule import LONGEST_PLAIN_SUM, Schedule
from ckw_py.dtypes import Number, i64
from ckw_py.errors import LimitError
from ckw_py.ir import build
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Const, Expr, Param, walk
from ckw_py.ir.variant import ALIGNMENT_BYTES, Variant
from ckw_py.kernel import KernelPlan, Launches, Placement, lower
from ckw_py.launching import limits
from ckw_py.signature import TensorArgument
from ckw_py.targets.target import Target

# The longest in each class. The last rung of a ladder also stands for all that are longer.
_WHOLE_RUNGS = 32, 128, 512, 1024, 4096, 16384, 2**20, 2**31
# A product takes far longer to emit, and loops over any extent past 256.
_PRODUCT_RUNGS = 64, 128, 256, LONGEST_PLAIN_SUM, 2**31
# For rows that block sizes cut up, where a wide block would be nearly empty on a narrow tensor.
_ROW_RUNGS = 8, 128, 4096
_LONG_LOOP = 2**31
# Up to these lengths, a split does not pay for its launch.
_UNSPLIT_WHOLE, _UNSPLIT_LOOP = 16384, 2048
_TRIAL_VALUES = sorted({2**power - less for power in range(1, 41) for less in (0, 1)})

_Sizes = dict[str, Number]


def plans(placer: Placer, target: Target) -> list[KernelPlan]:
    # A CPU's schedules take no account of alignment.
    tensors = placer.program.tensors.values() if target.kind == "gpu" else ()
    varying = frozenset(each.name for each in tensors if each.storage == "buffer" and _rows_align(each) is None)
    found = _Planner(placer, target, varying).plans() if varying else []
    return found + _Planner(placer, target, frozenset()).plans()


class _Planner:
    """For the calls in which some tensors are aligned."""

    def __init__(self, placer: Placer, target: Target, aligned: frozenset[str]) -> None:
        self._placer, self._target, self._aligned = placer, target, aligned
        self._usual, program = placer.usual_sizes, placer.program
        self._placements = {name: Placement(self._is_aligned(each)) for name, each in program.tensors.items()}
        self._axes = [axis for axis in program.grid if axis.origin]
        self._wholes = self._known(each for each in program.extents if is_whole(each))
        stops = [loop.operands[1] for loop in program.having("loop")]
        stops += [axis.length for axis in self._axes if any(names_in(axis.origin) <= names_in(x) for x in stops)]
        self._loops = [each for each in self._known(stops) if not names_in(each) & _names(self._wholes)]
        has_products = bool(program.having("product"))
        self._lengths = self._wholes
        self._rungs: Sequence[int] = _PRODUCT_RUNGS if has_products else _WHOLE_RUNGS
        if not self._wholes and not has_products and len(self._axes) > 1:
            self._lengths, self._rungs = self._known([self._axes[-1].length]), _ROW_RUNGS

    def plans(self) -> list[KernelPlan]:
        """Where no size fits, aligned calls are left to the plans for any call, and those raise."""
        long = _reaching(self._loops, _LONG_LOOP, self._usual)
        # Long sums are compensated, which short ones should not pay for.
        probe = _reaching(self._lengths, self._rungs[0], long)
        is_compensated = bool(self._loops) and any(each.long_sums for each in self._best(probe))
        short = _reaching(self._loops, LONGEST_PLAIN_SUM, self._usual) if is_compensated else self._usual
        found, errors = [], []
        for sizes, bounded in [(short, self._loops), (long, [])] if is_compensated else [(self._usual, [])]:
            try:
                found += self._ladder(sizes, _bounds(bounded, sizes))
            except LimitError as error:
                errors.append(error)
        if not found and not self._aligned:
            raise errors[0]
        return [*self._for_few_blocks(long), *found]

    def _ladder(self, sizes: _Sizes, bounds: list[Expr]) -> list[KernelPlan]:
        if not self._lengths:
            return [self._plan(self._launches(sizes), bounds)]
        fitting: dict[int, tuple[Launches, _Sizes]] = {}
        errors: list[LimitError] = []

        def fits(rung: int) -> bool:
            example = _reaching(self._lengths, rung, sizes)
            try:
                fitting[rung] = self._launches(example), example
            except LimitError as error:
                errors.append(error)
            return rung in fitting

        top = max(filter(fits, self._rungs), default=0)
        if top < self._rungs[-1]:
            # A whole extent is stored somewhere, so the last class reaches as far as there is room.
            rung = max(2 * top, 1)
            while fits(rung):
                if rung // 2 > top:
                    del fitting[rung // 2]
                rung *= 2
        if not fitting:
            raise errors[0]
        found: list[KernelPlan] = []
        for rung, (launches, example) in fitting.items():
            if found and found[-1].launches == launches:
                found.pop()
            own = _bounds(self._lengths, example) if rung < self._rungs[-1] else []
            found.append(self._plan(launches, bounds + own))
        return found

    def _for_few_blocks(self, long: _Sizes) -> list[KernelPlan]:
        """A plan that splits long loops or reductions, if the others would leave most of the device idle."""
        sizes, units = _reaching(self._wholes, self._rungs[-1], long), self._target.compute_units
        usual = next(self._best(sizes), None) if self._wholes or self._loops else None
        if not usual or usual.split:
            return []
        values = sizes | {HIDDEN + name: size for name, size in usual.block_sizes}
        counts = (build.ceil_divide(axis.length, max(_value(axis.block, values), 1)) for axis in self._axes)
        blocks = reduce(build.multiply, counts, build.ONE)
        spread = _names([blocks]) - _names(self._wholes + self._loops)
        while _value(blocks, sizes) > max(units // 8, 1) and any(sizes[name] > 1 for name in spread):
            sizes = sizes | {name: max(sizes[name] // 2, 1) for name in spread}
        if not any(each.split for each in self._best(sizes)):
            return []
        is_long = [build.less(_UNSPLIT_WHOLE, each) for each in self._wholes]
        is_long += [build.less(_UNSPLIT_LOOP, each) for each in self._loops]
        try:
            return [self._plan(self._launches(sizes), [build.less(blocks, units // 2 + 1), build.any_of(is_long)])]
        except LimitError:
            return []

    def _best(self, sizes: _Sizes) -> Iterator[Schedule]:
        """One schedule, or none."""
        for _, schedule in self._placer.schedules(self._target, sizes, self._placements):
            yield schedule
            return

    def _launches(self, sizes: _Sizes) -> Launches:
        schedules = self._placer.schedules(self._target, sizes, self._placements)
        launches = self._placer.first_that_fits(map(_for_any_shorter, schedules), self._target)
        # What a stored extent takes of a CPU's stack is known only once the code is emitted.
        for each in launches.kernels if self._wholes and self._target.kind == "cpu" else ():
            limits.check_program(each, lower(each, self._target, Variant()), self._target)
        return launches

    def _plan(self, launches: Launches, bounds: list[Expr]) -> KernelPlan:
        authors = self._placer.program.requirements
        needs = [each.condition for kernel in launches.kernels for each in kernel.requirements if each not in authors]
        tensors = *self._placer.program.tensors.values(), *launches.temporaries
        usually = frozenset(each.name for each in tensors if self._is_aligned(each))
        condition = build.all_of(dict.fromkeys(bounds + needs))
        return KernelPlan(launches, condition, self._aligned, usually if self._target.kind == "gpu" else None)

    def _is_aligned(self, tensor: TensorArgument) -> bool:
        return tensor.name in self._aligned or bool(_rows_align(tensor))

    def _known(self, lengths: Iterable[Any]) -> list[Expr]:
        """Each as a formula that the host can work out, or else the dims and scalars in it."""
        found = []
        for each in lengths:
            formula: Any = each.formula if isinstance(each, Node) else each
            if names_in(formula) <= self._usual.keys():
                found += [formula] * bool(names_in(formula))
            else:
                found += [x for x in walk([formula]) if isinstance(x, Param) and x.name in self._usual]
        return list(dict.fromkeys(build.cast(each, i64) for each in found))


def _rows_align(tensor: TensorArgument) -> bool | None:
    """In C order. None if that depends on the call."""
    if len(tensor.shape) < 2:
        return True
    row = tensor.shape[-1]
    return row.value * tensor.dtype.itemsize % ALIGNMENT_BYTES == 0 if isinstance(row, Const) else None


def _for_any_shorter(choice: tuple[Program, Schedule]) -> tuple[Program, Schedule]:
    program, schedule = choice
    extents = tuple((x, cut._replace(least=0) if is_whole(x) else cut) for x, cut in schedule.extents)
    return program, replace(schedule, extents=extents)


def _reaching(lengths: list[Expr], wanted: int, sizes: _Sizes) -> _Sizes:
    """`sizes`, changed so that each length is `wanted` or a little more, if any values make it so."""
    sizes = sizes | dict.fromkeys(_names(lengths), 1)
    for length in lengths:
        trials = [sizes, *(sizes | {x: n} for x in sorted(names_in(length)) for n in _TRIAL_VALUES if n > sizes[x])]
        reached = [_value(length, each) for each in trials]
        sizes = trials[reached.index(min((n for n in reached if n >= wanted), default=max(reached)))]
    return sizes


def _bounds(lengths: list[Expr], sizes: _Sizes) -> list[Expr]:
    return [build.apply("less_equal", each, _value(each, sizes)) for each in lengths]


def _value(length: Any, sizes: _Sizes) -> int:
    formula: Any = length.formula if isinstance(length, Node) else length
    return int(evaluate(formula, sizes) if isinstance(formula, Expr) else formula)


def _names(formulas: list[Expr]) -> set[str]:
    return {name for each in formulas for name in names_in(each)}
