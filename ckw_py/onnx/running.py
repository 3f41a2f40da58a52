"""One run of a model: the stages before its last, and the trips of its loops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ckw_py.errors import LimitError
from ckw_py.onnx.loops import Loop
from ckw_py.onnx.model import Model
from ckw_py.onnx.stages import EarlierStages, Extent, Progress
from ckw_py.ops import calling
from ckw_py.plan import Operand
from ckw_py.runtime import host, mirror
from ckw_py.runtime.carried import Carried
from ckw_py.runtime.network import LoadedNetwork
from ckw_py.runtime.stack import Stack
from ckw_py.runtime.store import Store
from ckw_py.sizes import any_free

# Size classes keep this far below the trips of a long loop, unless a node needs an exact extent that keeps changing.
MOST_PLANNED_TRIPS = 64

# A network, all of its inputs, and the values of its dims.
Ready: TypeAlias = tuple[LoadedNetwork, list[Any], list[int]]
Observer: TypeAlias = Callable[[LoadedNetwork, list[Any], list[int]], None]
# From the dims, the earlier stages and whether this is a loop's later trip, to the next network and whether it is new.
Staging: TypeAlias = Callable[[dict[Hashable, int], EarlierStages, bool], tuple[LoadedNetwork, bool]]


class OutOfPatienceError(Exception):
    """A loop's condition has held for more trips than the run's `patience`."""


@dataclass
class Run:
    """Or one trip of a loop in it."""

    model: Model
    store: Store
    staging: Staging
    # The model's inputs, those of them that a session has kept, and their dims.
    arrays: dict[str, Any]
    held: Mapping[str, Carried]
    dims: dict[Hashable, int]
    # Called before each early stage.
    observe: Observer | None = None
    patience: int | None = None
    earlier: EarlierStages = field(default_factory=EarlierStages)
    _is_repeat: bool = False
    _has_planned: bool = False

    def last_stage(self, of: Loop | None = None) -> Ready:
        """Of the run, or of the trip. The stages before it are run."""
        keys, earlier = self.model.random_keys, self.earlier
        if keys.of_node and (not of or of.is_random):
            earlier.passed[keys.input.name] = host.aligned_copy(keys.for_next_run())
        while True:
            dims = self.dims | earlier.dims
            network, is_new = self.staging(dims, earlier, self._is_repeat)
            self._has_planned |= is_new
            given = [*self.arrays.values(), *map(earlier.passed.get, network.input_names[len(self.arrays) :])]
            ready = network, given, list(dims.values())
            if not network.is_early_stage or (of and network.output_names[0] == of.counter):
                return ready
            self._early_stage(*ready)

    def _early_stage(self, network: LoadedNetwork, given: list[Any], dims: list[int]) -> None:
        """Adds its results to `earlier`. They are of the kind of the caller's arrays, as the run's outputs must be."""
        queue, names = self.store.device.queue, network.input_names
        on_host = all(isinstance(x, np.ndarray) or name in self.held for name, x in zip(names, given, strict=True))
        arrays = {name: self._without_room(name) for name in self.arrays}
        results = self._results(network, [*arrays.values(), *given[len(arrays) :]], dims)
        (name, first), *rest = zip(network.output_names, results, strict=True)
        passed, number = dict(rest), mirror.to_host(queue, first)
        if loop := self.model.loops.get(name):
            initial = {name: passed.pop(name) for name in loop.carried}
            passed |= self._loop(loop, int(number), initial, arrays, passed)
        else:
            self.earlier.read[name] = number
        for name, x in passed.items():
            is_astray = on_host and not isinstance(x, np.ndarray)
            self.earlier.passed[name] = host.aligned_copy(mirror.to_host(queue, x)) if is_astray else x

    def _without_room(self, name: str) -> Any:
        array, held = self.arrays[name], self.held.get(name)
        if not held or array.shape == held.shape:
            return array
        return held.moved(self.store, Operand(name, self.model.inputs[name].dtype, held.shape)).array

    def _results(self, network: LoadedNetwork, given: list[Any], dims: list[int]) -> list[Any]:
        if self.observe:
            self.observe(network, given, dims)
        return list(calling.as_arrays({str(n): x for n, x in enumerate(network.run(given, dims))}, {}).values())

    def _loop(
        self, loop: Loop, trips: int, initial: dict[str, Any], arrays: dict[str, Any], passed: dict[str, Any]
    ) -> dict[str, Any]:
        """Its results. Until it ends, all tensors stay on the device."""
        if trips <= 0:
            self.earlier.loops[loop.name] = Progress.SKIPPED
            return {}
        queue, around = self.store.device.queue, self.earlier.copy()
        around.loops[loop.name], around.passed = Progress.RUNNING, self._on_device(around.passed | passed)
        arrays, carried = self._on_device(arrays), self._on_device({loop.counter: np.zeros((), np.int64), **initial})
        stacks, planned = {name: Stack(self.store, f"a scan output of {loop.name!r}") for name in loop.stacked}, 0
        for number in range(trips):
            earlier = around.copy()
            for name, array in carried.items():
                earlier.add_from_loop(name, array, _extents(array, initial.get(name, array)))
            if loop.counts_on_host:
                earlier.read[loop.counter] = np.array(number)
            is_repeat = self._is_repeat or number > 0
            trip = replace(self, arrays=arrays, held={}, earlier=earlier, _is_repeat=is_repeat, _has_planned=False)
            network, given, dims = trip.last_stage(loop)
            self._has_planned |= trip._has_planned
            if (planned := planned + trip._has_planned) > MOST_PLANNED_TRIPS:
                raise LimitError(
                    f"at most {MOST_PLANNED_TRIPS} trips of a loop may need plans of their own, but {loop.name!r} "
                    "has a node that needs the exact value of an extent or a setting that keeps changing"
                )
            results = dict(zip(network.output_names, self._results(network, given, dims), strict=True))
            carried = {name: results[name] for name in carried}
            for name, stack in stacks.items():
                stack.append(results[name])
            if loop.trips in results and not mirror.to_host(queue, results[loop.trips]):
                break
            if loop.trips in results and number == self.patience:
                raise OutOfPatienceError
        self.earlier.loops[loop.name], finals = Progress.DONE, {name: carried[name] for name in initial}
        for name, array in finals.items():
            self.earlier.add_from_loop(name, array, _extents(array, initial[name]))
        for name, stack in stacks.items():
            finals[name], row = stack.array, network.output_shape(name)
            extents = [Extent.FREE if any_free(each) else each for each in row]
            self.earlier.add_from_loop(name, finals[name], (Extent.FREE, *extents))
        return finals

    def _on_device(self, arrays: dict[str, Any]) -> dict[str, Any]:
        queue = self.store.device.queue
        return {name: mirror.to_device(queue, x) if isinstance(x, np.ndarray) else x for name, x in arrays.items()}


def _extents(array: Any, initial: Any) -> tuple[Extent, ...]:
    """Only those that the loop has changed become dims."""
    if array.ndim != initial.ndim:
        return (Extent.FREE,) * len(array.shape)
    return tuple(Extent.INITIAL if x == y else Extent.FREE for x, y in zip(array.shape, initial.shape, strict=True))
