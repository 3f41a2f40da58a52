"""A network with its weights on a device."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py.errors import OutOfBoundsError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan, View
from ckw_py.runtime import host
from ckw_py.runtime.arguments import DeviceArray
from ckw_py.runtime.device import Device


class KernelTime(NamedTuple):
    """The `launches` of one kernel with one `shape` of result in a run, and their `seconds` on the device."""

    name: str
    shape: tuple[int, ...]
    launches: int
    seconds: float


class Store:
    """The weights and prepared arrays that the networks of one model share. Each lasts while some network needs it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._arrays: WeakValueDictionary[str | Plan, DeviceArray] = WeakValueDictionary()
        self._lock = threading.Lock()

    def fetch(self, network: Network, name: str) -> DeviceArray:
        if name in network.weights:
            return self._uploaded(name, network.weights[name])
        setup = next(plan for plan in network.setup if plan.operands[-1].name == name)
        if (array := self._arrays.get(setup)) is None:
            sources = [self.fetch(network, operand.name) for operand in setup.operands[:-1]]
            array = self._arrays[setup] = self.empty(setup.operands[-1])
            # Waiting frees the sources before the next ones are sent.
            self.device.compile(setup).bind(*sources, array)().wait()
        return array

    def empty(self, operand: Operand) -> DeviceArray:
        size = MemoryLayout.fresh(operand.dtype, operand.shape).span_bytes
        buffer = self.device._session.allocate(operand.name, size, at_once=True, scratch=False)
        return pyopencl.array.Array(self.device.queue, operand.shape, operand.dtype.dtype, data=buffer)

    def _uploaded(self, name: str, data: NDArray[Any]) -> DeviceArray:
        if (array := self._arrays.get(name)) is None:
            queue, buffer = self.device.queue, None
            shares = self.device.target.kind == "cpu" and data.ctypes.data % ALIGNMENT_BYTES == 0
            flags = cl.mem_flags.READ_ONLY | (cl.mem_flags.USE_HOST_PTR if shares else cl.mem_flags.COPY_HOST_PTR)
            try:
                if data.size:
                    buffer = cl.Buffer(queue.context, flags, hostbuf=data.reshape(-1).view(np.uint8))
            except cl.Error as error:
                raise self.device._session.failure("the upload of weights", error) from error
            array = self._arrays[name] = pyopencl.array.Array(queue, data.shape, data.dtype, data=buffer)
        return array


class LoadedNetwork:
    def __init__(self, store: Store, network: Network) -> None:
        self._store, self._plan, self._checks = store, network.plan, network.checks
        inputs, outputs = len(network.input_names), len(network.output_names)
        self._outputs = network.plan.operands[inputs : inputs + outputs]
        with store._lock:
            fixed = network.plan.operands[inputs + outputs + bool(network.checks) :]
            self._fixed = {operand.name: store.fetch(network, operand.name) for operand in fixed}
        self._compiled = store.device.compile(network.plan)
        # The bytes of each array that it keeps on the device.
        self.held = {id(array): array.nbytes for array in self._fixed.values()}

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs must be in C order."""
        outputs, faults = self._results(inputs)
        self._compiled(*inputs, *outputs, **faults, **self._fixed)
        for found, reason in zip(faults.get(FAULTS, ()), self._checks, strict=True):
            if found:
                raise OutOfBoundsError(reason)
        return outputs

    def profile(self, inputs: Sequence[Any]) -> list[KernelTime]:
        """Launches of one kernel with one shape of result count as one. The slowest comes first."""
        self.run(inputs)
        outputs, faults = self._results(inputs)
        totals: dict[Any, KernelTime] = {}
        launch = self._compiled.bind(*inputs, *outputs, **faults, **self._fixed)
        for step, seconds in zip(self._plan.steps, launch._time_steps(), strict=True):
            shape = next(x.shape for x in step.bindings if isinstance(x, View) and x.name in step.written)
            *_, launches, earlier = totals.get((step.kernel, shape), (0, 0.0))
            totals[step.kernel, shape] = KernelTime(step.kernel.name, shape, launches + 1, earlier + seconds)
        return sorted(totals.values(), key=lambda each: -each.seconds)

    def _results(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        if any(isinstance(each, DeviceArray) for each in inputs):
            outputs: list[Any] = [self._store.empty(each) for each in self._outputs]
        else:
            outputs = [host.empty(each.name, MemoryLayout.fresh(each.dtype, each.shape)) for each in self._outputs]
        faults = {FAULTS: np.zeros(len(self._checks), np.int32)} if self._checks else {}
        return outputs, faults


class KeptNetworks:
    """The most recently used networks. Those before the latest may hold `budget` bytes that it does not share."""

    def __init__(self, most: int, budget: int) -> None:
        self._most, self._budget = most, budget
        self._networks: OrderedDict[Hashable, tuple[LoadedNetwork, int]] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, key: Hashable, key_bytes: int, load: Callable[[], LoadedNetwork]) -> LoadedNetwork:
        with self._lock:
            if kept := self._networks.get(key):
                self._networks.move_to_end(key)
                return kept[0]
        latest = load()
        with self._lock:
            counted, total = set(latest.held), 0
            for age, (other, (network, other_bytes)) in enumerate(reversed(list(self._networks.items())), 1):
                total += other_bytes + sum(size for array, size in network.held.items() if array not in counted)
                counted.update(network.held)
                if age >= self._most or total > self._budget:
                    del self._networks[other]
            self._networks[key] = latest, key_bytes
        return latest
