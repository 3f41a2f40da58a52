"""The sizes to try: around the edge of every tile and group, and past two trips of every loop."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.evaluate import describe, evaluate
from ckw_py.ir.expr import Expr
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes, conditions_of, names_in, nearest_allowed, shapes_at
from ckw_py.launching.shapes import image_extents, tensors_of
from ckw_py.signature import TensorArgument
from ckw_py.targets.target import PORTABLE
from ckw_py.testing.dry_run import DryRun, Goal, Outcome
from ckw_py.testing.scalars import Scalars
from ckw_py.testing.sources import Sources

_LARGEST_SIZE = 2**16
_LIGHT_ELEMENTS, _LIGHT_WORK = 2**16, 2**17
_HEAVY = 4
_MOST_ELEMENTS = 2**24
_LADDER = [2**power + 3 for power in range(1, 25)]


def tiles_of(kernel: Kernel, tensor: TensorArgument) -> list[tuple[int, ...]]:
    """The shapes that sample a tensor, with one extent for each of its axes."""
    rank = len(tensor.shape)
    shapes = [shape for name, shape in kernel.tiles if name == tensor.name] or [()]
    return [((1,) * rank + shape)[len(shape) :] for shape in shapes]


def tile_edges(kernel: Kernel) -> Iterator[tuple[Expr, int]]:
    """Each tensor's extents, with the length of each tile along them."""
    for tensor in tensors_of(kernel):
        for tile in tiles_of(kernel, tensor):
            yield from zip(tensor.shape, tile, strict=True)


class Extents:
    """`given` has the caller's choices for some names, and `values` the contents of some arguments."""

    def __init__(self, kernel: Kernel, given: Mapping[str, Sequence[Number]], values: Mapping[str, object]) -> None:
        self._kernel, self._given = kernel, given
        # NumPy refuses many operations on empty arrays, so those are tried only on request.
        self._conditions = conditions_of(kernel, 0 if any(0 in each for each in given.values()) else 1)
        # The rest of a case's names are scalars that no formula uses.
        extents = [extent for tensor in tensors_of(kernel) for extent in tensor.shape]
        self.names = sorted({*names_in(*extents, *self._conditions, *kernel.launch.items), *given})
        sources = Sources(kernel)
        self.scalars = Scalars(kernel, sources, self._conditions, {*given, *values})
        self._constants = {name: value for name, value in values.items() if isinstance(value, int | float)}
        self._dry_run = DryRun(kernel, sources)
        self._outcomes: dict[tuple[tuple[str, Number], ...], Outcome] = {}
        self._nearest: dict[tuple[tuple[str, Number], ...], Sizes | None] = {}

        found: dict[str, set[Number]] = {name: {1, 2} for name in self.names}
        found |= {name: self.scalars.magnitudes(name) for name in self.scalars.types}
        for formula, names, length in self._edges():
            for size in self._reaching(formula, names, {1, length - 1, length, length + 1, 2 * length + 3}):
                for name in names:
                    found[name].add(size)
        self._choices = {name: sorted(given.get(name, found[name])) for name in sorted(found)}
        # Before any loop has its say.
        self._largest: Sizes = {name: each[-1] for name, each in self._choices.items()}
        self._base = {name: each[-1] if name in given else each[:2][-1] for name, each in self._choices.items()}
        self._needed = [(goal, case) for goal in self._dry_run.goals for case in self._pursue(goal)]

    def cases(self, count: int, rng: np.random.Generator) -> list[Sizes]:
        """Every choice of every name, then other combinations up to `count`. The smallest comes first."""
        cases: list[Sizes] = []
        for case in map(self._trimmed, self._covering()):
            if case is not None and case not in cases:
                cases.append(case)
        # A requirement may tie given sizes together, so that they are allowed only in step.
        longest = max(map(len, self._given.values()), default=0)
        for step in range(longest):
            tied = {name: sorted(each)[step * len(each) // longest] for name, each in self._given.items()}
            untried = any(all(each[name] != size for each in cases) for name, size in tied.items())
            if untried and (case := self._allowed(self._base | tied)) is not None:
                cases.append(case)
        for goal, case in self._needed:
            if case not in cases and (goal.guessed or not any(self._meets(each, goal) for each in cases)):
                cases.append(case)
        choices = [self._choices[name] for name in self.names]
        others: Iterable[Sequence[Number]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > count:
            others = ([each[rng.integers(len(each))] for each in choices] for _ in range(4 * count))
        seen = [[case[name] for name in self.names] for case in cases]
        for combination in itertools.takewhile(lambda _: len(cases) < count, others):
            drawn = {name: each[rng.integers(len(each))] for name, each in self._choices.items()}
            case = self._trimmed(drawn | dict(zip(self.names, combination, strict=True)))
            if case is not None and (sizes := [case[name] for name in self.names]) not in seen:
                seen.append(sizes)
                cases.append(case)
        if not cases:
            needs = " and ".join(dict.fromkeys(describe(each, nested=True) for each in self._conditions))
            raise ArgumentError(
                f"found no sizes for {self._kernel.name} that meet {needs}; pass some that do in sizes="
            )
        return sorted(cases, key=self._order)

    def smaller(self, case: Sizes) -> list[Sizes]:
        """The allowed cases that lower one name of `case`, smallest first."""
        lowered = [case | {name: size} for name, each in self._choices.items() for size in each if size < case[name]]
        allowed = [each for each in map(self._allowed, lowered) if each is not None]
        return sorted((each for each in allowed if self._order(each) < self._order(case)), key=self._order)

    def starts(self) -> list[Sizes]:
        """Small cases that between them have each size that the caller gave."""
        longest = max(map(len, self._given.values()), default=1)
        steps = [
            {x: sorted(each)[at * len(each) // longest] for x, each in self._given.items()} for at in range(longest)
        ]
        return [case for each in steps if (case := self._allowed(self._base | each)) is not None]

    def moved(self, case: Sizes, sizes: Sizes) -> Sizes:
        """With those of these sizes that the caller left open, if the requirements allow."""
        return self._allowed(case | {name: size for name, size in sizes.items() if name not in self._given}) or case

    def grown(self, case: Sizes, formula: Expr, goal: int) -> Sizes:
        """With the formula at `goal` or beyond, if a name that the caller left open can take it there."""

        def value_with(name: str, size: int) -> int:
            return int(evaluate(formula, case | {name: size}))

        for name in (each for each in names_in(formula) if each not in self._given):
            sizes = range(int(case[name]), _MOST_ELEMENTS)
            at = bisect.bisect_left(sizes, goal, key=partial(value_with, name))
            if at < len(sizes) and (moved := self._allowed(case | {name: sizes[at]})) and self._is_possible(moved):
                return moved
        return case

    def weight(self, case: Sizes) -> float:
        """Up to 1, a case is light: it is quick even on Oclgrind."""
        return max(self._elements(case) / _LIGHT_ELEMENTS, self._outcome(case).work / _LIGHT_WORK)

    def _trimmed(self, case: Sizes) -> Sizes | None:
        """Sizes for loops multiply, so the largest are taken back until the case is no longer heavy."""
        for name in sorted(case, key=lambda name: -case[name]):
            if case[name] > self._largest[name] and self.weight(case) > _HEAVY:
                case = case | {name: self._largest[name]}
        return self._allowed(case)

    def _covering(self) -> Iterator[Sizes]:
        """All small; all large; and each name's choices out of step with the others', so that no two stay equal."""
        yield {name: each[0] for name, each in self._choices.items()}
        yield {name: each[-1] for name, each in self._choices.items()}
        rests = {name: each[1:] or each for name, each in self._choices.items()}
        for step in range(max(map(len, rests.values()), default=0)):
            yield {name: each[(-1 - step - shift) % len(each)] for shift, (name, each) in enumerate(rests.items())}

    def _pursue(self, goal: Goal) -> list[Sizes]:
        """Cases that meet the goal. Where one name does it at little cost, its sizes join that name's choices."""
        if self._meets(self._base, goal):
            return [case] if (case := self._allowed(self._base)) is not None else []
        free = [name for name in self._choices if name not in self._given]
        dims = [name for name in free if name not in self.scalars.types]
        ways = [([name], size) for name in free if (size := self._least([name], goal, goal.amount))]
        ways = ways or [(names, size) for names in (dims, free) if (size := self._least(names, goal, goal.amount))]
        ways.sort(key=lambda way: self._elements(self._from_base(*way)))
        cases = []
        for names, size in ways if goal.guessed else ways[:1]:
            edges: Sequence[int] = size - 1, size
            if goal.value is None:  # One whole trip, a little more, and a third that is not whole.
                second = self._least(names, goal, 2) or size
                size += 2 * self._meets(self._from_base(names, size + 2), goal)
                edges = second - 1, second, size
            case = self._allowed(self._from_base(names, size))
            assert case is not None
            is_scalar = names[0] in self.scalars.types
            light = self.weight(case) <= 1
            if light and len(names) == 1 and not goal.guessed and (goal.value is None or is_scalar):
                self._choices[names[0]] = sorted({*self._choices[names[0]], *filter(None, edges)})
            cases += [case] * (light or goal.value is None)
        return cases

    def _least(self, names: list[str], goal: Goal, amount: Number) -> int | None:
        """The least size for these names that takes the goal to `amount`."""

        def enough(size: int) -> bool:
            case = self._allowed(self._from_base(names, size))
            return case is not None and self._outcome(case).reached[goal] >= amount

        below = 0
        for size in _LADDER:
            if not self._is_possible(self._from_base(names, size)):
                break
            if enough(size):
                return bisect.bisect_left(range(size), True, below + 1, key=enough)
            below = size
        return None

    def _from_base(self, names: list[str], size: int) -> Sizes:
        return self._base | dict.fromkeys(names, size)

    def _is_possible(self, case: Sizes) -> bool:
        shapes = shapes_at(self._kernel, case)
        images = [image_extents(shapes[each.name]) for each in tensors_of(self._kernel) if each.storage == "image2d"]
        return (
            self._elements(case) <= _MOST_ELEMENTS
            and all(max(each) <= min(PORTABLE.max_image_shape) for each in images)
            and all(dtypes.holds(dtype, case[name]) for name, dtype in self.scalars.types.items())
        )

    def _meets(self, case: Sizes, goal: Goal) -> bool:
        allowed = self._allowed(case)
        return allowed is not None and self._outcome(allowed).reached[goal] >= goal.amount

    def _outcome(self, case: Sizes) -> Outcome:
        if (key := tuple(case.items())) not in self._outcomes:
            self._outcomes[key] = self._dry_run.at(self._constants | case)
        return self._outcomes[key]

    def _edges(self) -> Iterator[tuple[Expr, list[str], int]]:
        """A formula, the names that move it, and the length of the blocks that divide it."""
        for extent, length in tile_edges(self._kernel):
            yield from ((extent, [name], length) for name in names_in(extent))
        launch = self._kernel.launch
        for items, length in zip(launch.items, launch.group or (), strict=False):
            yield items, names_in(items), length

    def _reaching(self, formula: Expr, names: list[str], goals: set[int]) -> Iterator[int]:
        """For each goal, the least size that takes the formula there or beyond."""
        held: Sizes = {name: min(self._given.get(name, [1])) for name in self.names}

        def at(size: int) -> int:
            return int(evaluate(formula, held | dict.fromkeys(names, size)))

        sizes = range(1, _LARGEST_SIZE)
        yield from (sizes[bisect.bisect_left(sizes, goal, key=at)] for goal in goals if at(sizes[-1]) >= goal)

    def _allowed(self, case: Sizes) -> Sizes | None:
        if (key := tuple(case.items())) not in self._nearest:
            self._nearest[key] = nearest_allowed(case, self._conditions, self._given)
        return self._nearest[key]

    def _elements(self, case: Sizes) -> int:
        return sum(map(math.prod, shapes_at(self._kernel, case).values()))

    def _order(self, case: Sizes) -> tuple[int, Number]:
        return self._elements(case), sum(map(abs, case.values()))
