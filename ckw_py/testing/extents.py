"""The sizes to try: around the edge of every tile and group, as far as the kernel's formulas allow."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.ir import build
from ckw_py.ir.evaluate import describe, evaluate
from ckw_py.ir.expr import Expr, Param, walk
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import TensorArgument

# A value for each dim, and for each scalar that a formula uses.
Sizes: TypeAlias = dict[str, Number]

_LARGEST_SIZE = 2**16
_FURTHEST_MOVE = 2**10


def tiles_of(kernel: Kernel, tensor: TensorArgument) -> list[tuple[int, ...]]:
    """The shapes that sample a tensor, with one extent for each of its axes."""
    rank = len(tensor.shape)
    shapes = [shape for name, shape in kernel.tiles if name == tensor.name] or [()]
    return [((1,) * rank + shape)[len(shape) :] for shape in shapes]


def names_in(*formulas: Expr) -> list[str]:
    return sorted({node.name for node in walk(formulas) if isinstance(node, Param)})


class Extents:
    def __init__(self, kernel: Kernel, given: Mapping[str, Sequence[Number]]) -> None:
        self._kernel, self._given = kernel, given
        shapes = [extent for tensor in tensors_of(kernel) for extent in tensor.shape]
        self._conditions = [requirement.condition for requirement in kernel.requirements]
        # NumPy refuses many operations on empty arrays, so those are tried only on request.
        least = 0 if any(0 in each for each in given.values()) else 1
        self._conditions += [build.less(build.index(least - 1), extent) for extent in shapes if names_in(extent)]
        self.names = sorted({*names_in(*shapes, *self._conditions, *kernel.launch.items), *given})
        found: dict[str, set[Number]] = {name: {1, 2} for name in self.names}
        for formula, names, length in self._edges():
            for size in self._reaching(formula, names, {1, length - 1, length, length + 1, 2 * length + 3}):
                for name in names:
                    found[name].add(size)
        self._choices = {name: sorted(given.get(name, found[name])) for name in self.names}

    def cases(self, count: int, rng: np.random.Generator) -> list[Sizes]:
        """Every choice of every name, then other combinations up to `count`. The smallest comes first."""
        choices = list(self._choices.values())
        longest = max(map(len, choices), default=1)
        diagonal = [[each[step * len(each) // longest] for each in choices] for step in range(longest)]
        others: Iterable[Sequence[Number]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > count:
            others = ([each[rng.integers(len(each))] for each in choices] for _ in range(4 * count))
        cases: list[Sizes] = []
        for number, combination in enumerate(itertools.chain(diagonal, others)):
            if number >= longest and len(cases) >= count:
                break
            case = self._nearest_allowed(dict(zip(self.names, combination, strict=True)))
            if case is not None and case not in cases:
                cases.append(case)
        if not cases:
            needs = " and ".join(dict.fromkeys(describe(each, nested=True) for each in self._conditions))
            raise ArgumentError(
                f"found no sizes for {self._kernel.name} that meet {needs}; pass some that do in sizes="
            )
        return sorted(cases, key=self._volume)

    def smaller(self, case: Sizes) -> list[Sizes]:
        """The allowed cases that lower one name of `case`, smallest first."""
        lowered = [case | {name: size} for name in self.names for size in self._choices[name] if size < case[name]]
        allowed = [each for each in map(self._nearest_allowed, lowered) if each is not None]
        return sorted((each for each in allowed if self._volume(each) < self._volume(case)), key=self._volume)

    def _edges(self) -> Iterator[tuple[Expr, list[str], int]]:
        """A formula, the names that move it, and the length of the blocks that divide it."""
        for tensor in tensors_of(self._kernel):
            for tile in tiles_of(self._kernel, tensor):
                for extent, length in zip(tensor.shape, tile, strict=True):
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

    def _nearest_allowed(self, case: Sizes) -> Sizes | None:
        """Meets one condition after another, each by the least change to one name that keeps the earlier ones."""
        for count, condition in enumerate(self._conditions, 1):
            if evaluate(condition, case):
                continue
            free = [name for name in names_in(condition) if name not in self._given]
            moves = (
                case | {name: size}
                for distance in range(1, _FURTHEST_MOVE)
                for name in free
                for size in (case[name] + distance, case[name] - distance)
                if size > 0
            )
            so_far = self._conditions[count - 1 :: -1]
            if (moved := next((each for each in moves if all(evaluate(c, each) for c in so_far)), None)) is None:
                return None
            case = moved
        return case

    def _volume(self, case: Sizes) -> Number:
        return sum(math.prod(evaluate(extent, case) for extent in each.shape) for each in tensors_of(self._kernel))
