"""On a GPU, small elementwise kernels that follow each other share a launch, which is all that they cost."""

from collections.abc import Callable, Iterable
from functools import reduce
from math import prod
from typing import NamedTuple

from ckw_py.library.arrays import Array, in_memory_order, merged
from ckw_py.library.elementwise.kernels.maps import Fusion, several
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import capacity, maximum

# Of each result, since a work-item takes one element.
_MOST_ELEMENTS = 2**14
# OpenCL promises a kernel only 1024 bytes of parameters.
_MOST_ARRAYS, _MOST_AXES = 14, 4


class _Map(NamedTuple):
    # The result, and then the inputs.
    arrays: list[Array]
    fusion: Fusion
    nodes: list[str]


class Batch:
    """`attribute` is told the nodes for which the latest steps were added."""

    def __init__(self, planner: Planner, attribute: Callable[[Iterable[str]], None]) -> None:
        self._planner, self._attribute = planner, attribute
        self._waiting: list[_Map] = []

    def writes(self, array: Array) -> bool:
        return any(each.arrays[0].name == array.name for each in self._waiting)

    def add(self, out: Array, arrays: list[Array], fusion: Fusion | None, nodes: list[str]) -> None:
        """None of the `arrays` may be one that the batch `writes`."""
        is_small = self._planner.target.kind == "gpu" and capacity(prod(out.shape)) <= _MOST_ELEMENTS
        # What follows from weights alone is left apart, so that it can run once.
        if is_small and 0 not in out.shape and not all(each.is_constant for each in arrays):
            every = [out, *(each.broadcast_to(out.shape) for each in arrays)]
            every = merged(every, in_memory_order(out, range(len(out.shape))))
            if len(every[0].shape) <= _MOST_AXES:
                others = [each for waiting in self._waiting for each in waiting.arrays]
                if len(others) + len(every) > _MOST_ARRAYS or any(each.name == out.name for each in others):
                    self.finish()
                self._waiting.append(_Map(every, fusion or Fusion(out.dtype), nodes))
                return
        self._planner.map(out, *arrays, fusion=fusion)
        self._attribute(nodes)

    def finish(self) -> None:
        maps, self._waiting = self._waiting, []
        if len(maps) == 1:
            self._planner.map(*maps[0].arrays, fusion=maps[0].fusion)
        elif maps:
            kinds = tuple((x.fusion, tuple(y.dtype for y in x.arrays[1:]), len(x.arrays[0].shape)) for x in maps)
            bindings = {f"x{m}_{n}": array for m, each in enumerate(maps) for n, array in enumerate(each.arrays)}
            count = reduce(maximum, (prod(each.arrays[0].shape) for each in maps))
            self._planner.run(recorded(several, kinds), **bindings, count=count)
        self._attribute(name for each in maps for name in each.nodes)
