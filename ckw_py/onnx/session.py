"""Runs of a model in which some outputs feed the next run's inputs."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ckw_py import progress
from ckw_py.errors import ArgumentError
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.onnx.arguments import by_name, named_outputs
from ckw_py.onnx.model import Model
from ckw_py.plan import Operand
from ckw_py.runtime import foreign, host
from ckw_py.runtime.carried import Carried
from ckw_py.runtime.network import LoadedNetwork, Store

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


class Session:
    """What `PreparedModel.session` returns. It keeps the carried tensors, such as a KV cache, on the device."""

    def __init__(self, model: Model, store: Store, carry: Carry, find: Finding) -> None:
        self._model, self._store, self._carry, self._find = model, store, carry, find
        self._feeds = dict(carry)
        self._output_names = tuple(name for name in model.output_names if name not in self._feeds)
        # By the name of the input. A step replaces it whole, and only if it succeeds.
        self._held: dict[str, Carried] = {}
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
            if again := [name for name in inputs if name in self._held]:
                raise ArgumentError(
                    f"the input {again[0]!r} is carried from the last run; call reset() to give it anew"
                )
            outputs, self._held = self._step(*self._find(inputs, self._carry, self._held))
        return outputs

    def reset(self) -> None:
        """Drops the carried tensors, so that the next run is a first run."""
        with self._lock:
            self._held = {}

    def _step(
        self, network: LoadedNetwork, arrays: list[Any], dims: list[int]
    ) -> tuple[tuple[Any, ...], dict[str, Carried]]:
        """The outputs, and what to hold next. Of the memory that is held now, only spare room is written."""
        shapes, caches, arguments = network.shapes_at(dims), network.cache_inputs, arrays.copy()
        grown, given = dict(zip(caches, shapes[len(shapes) - len(caches) :], strict=True)), []
        held = {}
        for place, (name, array) in enumerate(zip(network.input_names, arrays, strict=True)):
            if (carried := self._held.get(name)) is None:
                given.append(array)
            # The caller's own cache is never written.
            if array.shape != shapes[place] or (carried is None and name in grown):
                port = Operand(name, network.types[place], shapes[place])
                array = arguments[place] = (carried or Carried(array, array.shape)).moved(self._store, port).array
            if name in grown:
                held[name] = Carried(array, grown[name])
        on_host, returned = all(isinstance(array, np.ndarray) for array in given), []
        for place, name in enumerate(network.output_names, len(arrays)):
            port = Operand(name, network.types[place], shapes[place])
            result: Any
            if name in self._feeds or not on_host:
                result = self._store.empty(port)
            else:
                result = host.empty(name, MemoryLayout.fresh(port.dtype, port.shape))
            if name in self._feeds:
                held[self._feeds[name]] = Carried(result, port.shape)
            else:
                returned.append(result)
            arguments.append(result)
        network.run(arguments, dims)
        returned = foreign.as_returned([*returned, *given], range(len(returned)))[: len(returned)]
        return named_outputs(self.output_names, returned), held
