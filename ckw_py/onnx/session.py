"""Runs of a model in which some outputs feed the next run's inputs."""

import threading
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ckw_py import progress
from ckw_py.errors import ArgumentError
from ckw_py.graph.values import Shape
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.onnx.arguments import as_input, by_name, named_outputs
from ckw_py.onnx.model import Model
from ckw_py.plan import Operand
from ckw_py.runtime import foreign, host, winners
from ckw_py.runtime.carried import Carried
from ckw_py.runtime.network import LoadedNetwork
from ckw_py.runtime.store import Store
from ckw_py.tuning import searching

# Pairs of an output and the input that it feeds, in the order of the outputs.
Carry: TypeAlias = tuple[tuple[str, str], ...]
# From the caller's inputs and those that a session holds, to the network, all its inputs and the values of its dims.
Finding: TypeAlias = Callable[[Any, Carry, Mapping[str, Carried]], tuple[LoadedNetwork, list[Any], list[int]]]


def read_carry(model: Model, carry: Any) -> Carry:
    if not isinstance(carry, Mapping) or not all(isinstance(name, str) for pair in carry.items() for name in pair):
        raise ArgumentError(
            "'carry' must be a dict from the names of outputs to the names of the inputs that they feed"
        )
    feeders: dict[str, str] = {}
    for output, name in carry.items():
        if output not in model.output_names:
            raise ArgumentError(f"the model has no output {output!r}; its outputs are {list(model.output_names)}")
        model.check_names([name])
        if feeders.setdefault(name, output) != output:
            raise ArgumentError(f"both {feeders[name]!r} and {output!r} feed the input {name!r}")
        if (dtype := model.output_types[output]) not in (None, wanted := model.inputs[name].dtype):
            raise ArgumentError(f"the output {output!r} is {dtype}, and cannot feed {name!r}, which is {wanted}")
    return tuple((output, carry[output]) for output in dict.fromkeys(model.output_names) if output in carry)


class _Streak:
    """Runs in one network, whose caches stay where they are. `shapes` are the network's for the latest."""

    def __init__(
        self, generation: int, network: LoadedNetwork, arguments: list[Any], shapes: list[Shape], model: Model
    ) -> None:
        self.generation, self.network, self.shapes, caches = generation, network, shapes, network.caches
        # Of the caller's inputs, which are not kept.
        self.places = {name: n for n, name in enumerate(network.input_names) if name not in caches}
        self.arguments = [x if name in caches else None for name, x in zip(network.input_names, arguments, strict=True)]
        # One of each kind of cache, with the place of its shape. The others say nothing more about the dims.
        kinds = {}
        for name, (room, grown) in caches.items():
            declared = model.inputs[name].shape
            kinds[name if None in (declared or [None]) else declared, network.shape_identities[grown]] = (
                name,
                grown,
                room,
            )
        self._grown, self._rooms = [x for _, x, _ in kinds.values()], [x for _, _, x in kinds.values()]
        known = self.places | {name: grown for name, grown, _ in kinds.values()}
        # For each of those inputs, a dim or a number on each axis.
        self._axes = [model.axes(name, len(shapes[n])) for name, n in known.items() if name in model.inputs]
        self.token = object()

    def dims(self, given: list[Any]) -> list[int] | None:
        """For the caller's next inputs, if the network takes those."""
        shapes = [*(each.shape for each in given), *map(self.shapes.__getitem__, self._grown)]
        extents, size_class = dict(zip(chain(*self._axes), chain(*shapes), strict=False)), self.network.size_class
        found = {name: extents.get(name, -1) for name in size_class.dims}
        agree = shapes == [tuple(map(found.get, axes, axes)) for axes in self._axes]
        return dims if agree and size_class.holds(dims := [*found.values()]) else None

    def has_room(self, shapes: list[Shape]) -> bool:
        return all(shapes[n] == self.shapes[n] for n in self._rooms)

    def held(self) -> dict[str, Carried]:
        caches = self.network.caches.items()
        return {name: Carried(self.arguments[room], self.shapes[grown]) for name, (room, grown) in caches}


class Session:
    """What `PreparedModel.session` returns. It keeps the carried tensors, such as a KV cache, on the device."""

    def __init__(self, model: Model, store: Store, carry: Carry, find: Finding) -> None:
        self._model, self._store, self._carry, self._find = model, store, carry, find
        self._feeds = dict(carry)
        self._output_names = tuple(name for name in model.output_names if name not in self._feeds)
        # By the name of the input. A step replaces it whole, and only if it succeeds.
        self._held: dict[str, Carried] = {}
        # While there is one, the shapes in `_held` may be out of date.
        self._streak: _Streak | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> NoReturn:
        # A shallow copy would append to the same caches.
        raise TypeError("a session cannot be copied or pickled; start another with prepared.session(carry)")

    @property
    def input_names(self) -> tuple[str, ...]:
        """The inputs that the next `run` needs, in order."""
        return tuple(name for name in self._model.required_names if name not in self._held)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs that `run` returns, in order: those that are not carried."""
        return self._output_names

    def run(self, inputs: Any) -> tuple[Any, ...]:
        """As the model's own `run`. Only the first run takes the carried inputs. One that fails changes nothing."""
        with self._lock, progress.waiting("running", "the model", is_routine=True):
            inputs = inputs if type(inputs) is dict else by_name(inputs, self.input_names)
            if self._streak and (outputs := self._continue(self._streak, inputs)) is not None:
                return outputs
            if again := [name for name in inputs if name in self._held]:
                raise ArgumentError(
                    f"the input {again[0]!r} is carried from the last run; call reset() to give it anew"
                )
            if self._streak:
                self._held, self._streak = self._streak.held(), None
            return self._step(winners.generation, *self._find(inputs, self._carry, self._held))

    def reset(self) -> None:
        """Drops the carried tensors, so that the next run is a first run."""
        with self._lock:
            self._held, self._streak = {}, None

    def _step(self, generation: int, network: LoadedNetwork, arguments: list[Any], dims: list[int]) -> tuple[Any, ...]:
        """Of the memory that is held now, only spare room is written."""
        shapes, given = network.shapes_at(dims), {}
        for place, (name, array) in enumerate(zip(network.input_names, arguments.copy(), strict=True)):
            if (carried := self._held.get(name)) is None:
                given[name] = array
            # The caller's own cache is never written.
            if array.shape != shapes[place] or (carried is None and name in network.caches):
                port = Operand(name, network.types[place], shapes[place])
                arguments[place] = (carried or Carried(array, array.shape)).moved(self._store, port).array
        outputs, replaced = self._run(network, arguments, dims, shapes, given.values())
        streak = _Streak(generation, network, arguments, shapes, self._model)
        self._held = streak.held() | replaced
        self._streak = streak if self._model.goes_by_shapes and not (network.follows_stages or replaced) else None
        return outputs

    def _continue(self, streak: _Streak, inputs: Mapping[str, Any]) -> tuple[Any, ...] | None:
        """A run that does nothing for each cache. None if it needs another network, or more room."""
        if inputs.keys() != streak.places.keys() or streak.generation != winners.generation or searching.active.get():
            return None
        network, ports, arguments = streak.network, self._model.inputs, streak.arguments.copy()
        for name, place in streak.places.items():
            arguments[place] = as_input(self._store.device, name, inputs[name], ports[name].dtype)
        dims = streak.dims([*map(arguments.__getitem__, streak.places.values())])
        if dims is None or not streak.has_room(shapes := network.shapes_at(dims)):
            return None
        outputs = named_outputs(self._output_names, network.run(arguments, dims, streak.token))
        streak.shapes = shapes
        return outputs

    def _run(
        self, network: LoadedNetwork, arguments: list[Any], dims: list[int], shapes: list[Shape], given: Collection[Any]
    ) -> tuple[tuple[Any, ...], dict[str, Carried]]:
        """The outputs, and the carried tensors that have new memory. `given` has the caller's arrays."""
        on_host, results, returned, replaced = all(isinstance(array, np.ndarray) for array in given), [], [], {}
        for place, name in enumerate(network.output_names, len(arguments)):
            port = Operand(name, network.types[place], shapes[place])
            result: Any
            if name in self._feeds or not on_host:
                result = self._store.empty(port)
            else:
                result = host.empty(name, MemoryLayout.fresh(port.dtype, port.shape))
            if name in self._feeds:
                replaced[self._feeds[name]] = Carried(result, port.shape)
            else:
                returned.append(result)
            results.append(result)
        network.run([*arguments, *results], dims)
        returned = foreign.as_returned([*returned, *given], range(len(returned)))[: len(returned)]
        return named_outputs(self._output_names, returned), replaced
