"""A network with its weights on a device."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py.errors import OutOfBoundsError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.commands import Lister
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.shapes import image_extents
from ckw_py.launching.steps import Region
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan, View
from ckw_py.runtime.arguments import Description, DeviceArray, Meeting
from ckw_py.runtime.commands import Command
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.loading import Loader, Numbers, OpenCall
from ckw_py.runtime.schedule import Schedule
from ckw_py.runtime.stretches import SizedStretch, Stretch, stretches
from ckw_py.sizes import identity


class KernelTime(NamedTuple):
    """The `launches` of one kernel with one `shape` of result in a run, and their `seconds` on the device."""

    name: str
    shape: tuple[int, ...]
    launches: int
    seconds: float
    nodes: tuple[str, ...] = ()
    """The ONNX nodes whose work they do. A node that has no name goes by its first output."""


@dataclass(eq=False)
class _HeldImage:
    """Stands where a device array would, since a pyopencl.Image takes no weak reference."""

    base_data: cl.Image


class Store:
    """The weights and prepared arrays that the networks of one model share. Each lasts while some network needs it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._arrays: WeakValueDictionary[str | Plan, DeviceArray | _HeldImage] = WeakValueDictionary()
        self._lock = threading.Lock()

    def fetch(self, network: Network, name: str) -> DeviceArray | _HeldImage:
        if name in network.weights:
            return self._uploaded(name, network.weights[name])
        setup = network.makers[name]
        if (array := self._arrays.get(setup)) is None:
            sources = [self.fetch(network, operand.name) for operand in setup.operands[:-1]]
            array = self._arrays[setup] = self.empty(setup.operands[-1])
            # Waiting frees the sources before the next ones are sent.
            result = array.base_data if isinstance(array, _HeldImage) else array
            self.device.compile(setup).bind(*sources, result)().wait()
        return array

    def empty(self, operand: Operand) -> DeviceArray | _HeldImage:
        if operand.storage == "image2d":
            return _HeldImage(
                self.device._session.allocate_image(operand.name, operand.dtype, image_extents(operand.shape))
            )
        size = MemoryLayout.fresh(operand.dtype, operand.shape).span_bytes
        buffer = self.device._session.allocate(operand.name, size, at_once=True, scratch=False)
        return pyopencl.array.Array(self.device.queue, operand.shape, operand.dtype.dtype, data=buffer)

    def _uploaded(self, name: str, data: NDArray[Any]) -> DeviceArray | _HeldImage:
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


class LoadedNetwork(CompiledKernel):
    """Its commands are listed and built once. Other sizes of its class only change their numbers."""

    _may_build = False

    def __init__(self, store: Store, network: Network) -> None:
        session, plan, self.size_class = store.device._session, network.plan, network.size_class
        self._plan, self._checks, self._input_count = plan, network.checks, len(network.input_names)
        ports = plan.operands[: self._input_count + len(network.output_names) + bool(network.checks)]
        self._ports, weights = ports, plan.operands[len(ports) :]
        # A cache is memory that only its session sees. So it goes straight to its slot, and needs no checks.
        self._cache_places = [n for n, each in enumerate(ports) if each.access == "inout"]
        self._passed = {n: each for n, each in enumerate(ports) if each.access != "inout"}
        super().__init__(session, Plan(plan.name, tuple(self._passed.values()), ()), checked=False, fits=None)
        self._nodes, self.is_early_stage = network.nodes, network.is_early_stage
        self.input_names, self.output_names = network.input_names, network.output_names
        self.types, self.follows_stages = [each.dtype for each in ports], network.follows_stages
        # By the name of each input that is a cache: the places in `shapes_at` of its memory, and of it after a run.
        self.caches = {
            x.input: (self.input_names.index(x.input), n) for n, x in enumerate(network.caches.values(), len(ports))
        }
        in_slots = *self._passed.values(), *(ports[n] for n in self._cache_places), *weights
        regions = {x.name: Region.whole(slot, x) for slot, x in enumerate(in_slots)}
        lister = Lister([session.target], len(regions), session.lower)
        self._loader = Loader(session, lister, moving_slots=range(len(self._passed)))
        pinning.workers.release()  # PoCL compiles at the first launch.
        self._steps = self._loader.load(lister.commands(plan, regions))
        sizes = [*self._loader.free_sizes(self._steps), *(size for _, size in lister.buffers.values())]
        self._evaluator = self.size_class.evaluator([*sizes, *(n for port in ports for n in port.shape)])
        # Most caches have one shape, which is worked out once.
        shapes = [port.shape for port in ports] + [cache.shape for cache in network.caches.values()]
        distinct = {identity(shape): shape for shape in shapes}
        self._shapes, self.shape_numbers = [*distinct.values()], [[*distinct].index(identity(x)) for x in shapes]
        self._shape_evaluator = self.size_class.evaluator(n for shape in self._shapes for n in shape)
        with store._lock:
            self._fixed = [store.fetch(network, operand.name) for operand in weights]
        # The weights and prepared arrays that it keeps on the device.
        self.held = [each.base_data for each in self._fixed]
        self._commands, self._is_cold = [each for step in self._steps for each in step], True
        if not session.is_simulator:
            held, scratch = dict(enumerate(self.held, len(ports))), lister.buffers.keys() | lister.images.keys()
            self._commands = list(stretches(session, self._commands, held, scratch))

    def shapes_at(self, dims: Sequence[int]) -> list[tuple[int, ...]]:
        """Of the inputs' memory and the outputs', and last of each cache after a run."""
        value = self._shape_evaluator(dims)
        return [*map([tuple(map(value, shape)) for shape in self._shapes].__getitem__, self.shape_numbers)]

    def output_shape(self, name: str) -> tuple[int, ...]:
        """With formulas for the extents that vary within the class."""
        return self._ports[self._input_count + self.output_names.index(name)].shape

    def run(self, inputs: Sequence[Any], dims: Sequence[int] = ()) -> list[Any]:
        """The inputs, which outputs may follow, must be in C order, start at aligned addresses, and not lie in SVM."""
        launch, _ = self._launch(inputs, dims, at_once=True)
        outputs = launch._returned[self._input_count - len(self._cache_places) :]
        for found, reason in zip(outputs.pop() if self._checks else (), self._checks, strict=True):
            if found:
                raise OutOfBoundsError(reason)
        return outputs

    def profile(self, inputs: Sequence[Any], dims: Sequence[int] = ()) -> list[KernelTime]:
        """Launches of one kernel with one shape of result count as one. The slowest comes first."""
        self.run(inputs, dims)
        steps, alike = self._plan.steps, dict[Any, list[int]]()
        # A step that writes only the parts of a split has no view of them, and goes by what it reads.
        shapes = [
            max((x for x in step.bindings if isinstance(x, View)), key=lambda x: x.name in step.written).shape
            for step in steps
        ]
        value = self.size_class.evaluator(n for shape in shapes for n in shape)(dims)
        launch, event = self._launch(inputs, dims, at_once=False)
        event.wait()
        seconds = launch._time_steps()
        for place, (step, sizes) in enumerate(zip(steps, shapes, strict=True)):
            alike.setdefault((step.kernel, tuple(map(value, sizes))), []).append(place)
        totals = [
            KernelTime(
                kernel.name,
                shape,
                len(places),
                sum(seconds[n] for n in places),
                tuple(dict.fromkeys(name for n in places for name in self._nodes[n])),
            )
            for (kernel, shape), places in alike.items()
        ]
        return sorted(totals, key=lambda each: -each.seconds)

    def _launch(self, inputs: Sequence[Any], dims: Sequence[int], at_once: bool) -> tuple[BoundLaunch, cl.Event]:
        """It has been enqueued."""
        arguments = {port.name: inputs[n] for n, port in self._passed.items() if n < len(inputs)}
        arguments["dims"] = dims
        if self._checks:
            arguments[FAULTS] = np.zeros(len(self._checks), np.int32)
        launch = BoundLaunch(self._session, *self._schedule_for(arguments, dims=dims), self._outputs, at_once)
        caches = [inputs[n] for n in self._cache_places]
        launch._slots[len(self._passed) : len(self._ports)] = [each.base_data for each in caches]
        if self._session.in_order:
            return launch, launch()
        event = launch(wait_for={event for each in caches for event in each.events})
        for each in caches:
            each.events[:] = [event]
        return launch, event

    def _make_schedule(
        self, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...], arguments: dict[str, Any]
    ) -> Schedule:
        value, loader = self._evaluator(arguments["dims"]), self._loader
        passed = tuple(Operand(x.name, x.dtype, tuple(map(value, x.shape)), x.access) for x in self._passed.values())
        schedule = Schedule(self._plan.name, slots=[*[None] * len(self._ports), *self.held])
        if meetings:
            regions, _ = schedule.place(self._session, loader.lister, passed, descriptions, meetings, self._names)
            starts = [each.layout.offset for each in regions.values()]
        else:
            starts = schedule.place_apart(self._session, passed, descriptions)
        schedule.borrows |= self._session.target.kind == "cpu"  # It works on the weights where they lie.
        numbers = loader.numbers(value, starts)
        schedule.finish(loader, _sized(numbers, value, self._commands), value)
        schedule.steps = partial(map, partial(_sized, numbers, value), self._steps)
        schedule.is_cold, self._is_cold = self._is_cold, False
        return schedule


def _sized(numbers: Numbers, value: Callable[[Any], int], commands: list[Any]) -> list[Command]:
    def sized(command: Any) -> Any:
        if isinstance(command, Stretch):
            return SizedStretch(command, numbers, value)
        return command.closed(numbers, value) if isinstance(command, OpenCall) else command

    return [*map(sized, commands)]
