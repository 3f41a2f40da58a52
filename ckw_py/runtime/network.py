"""A network with its weights on a device."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import OutOfBoundsError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.commands import Lister
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.shapes import image_extents
from ckw_py.launching.steps import Region
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan, View
from ckw_py.runtime.arguments import Description, DeviceArray, Meeting
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.loading import Loader
from ckw_py.runtime.replay import with_replays
from ckw_py.runtime.schedule import Schedule
from ckw_py.signature import ScalarArgument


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

    def __init__(self, store: Store, network: Network) -> None:
        session, plan, self.size_class = store.device._session, network.plan, network.size_class
        self._plan, self._checks, self._input_count = plan, network.checks, len(network.input_names)
        ports = plan.operands[: self._input_count + len(network.output_names) + bool(network.checks)]
        super().__init__(session, Plan(plan.name, ports, ()), checked=False, fits=None)
        self._nodes, self.is_early_stage = network.nodes, network.is_early_stage
        # A cache's memory does not tell its length, so the dims too decide which schedule a run takes.
        self._fixed_scalars = [ScalarArgument(f"dim{n}", dtypes.i64) for n in range(len(self.size_class.dims))]
        self.input_names, self._output_names, self._caches = network.input_names, network.output_names, network.caches
        regions = {x.name: Region.whole(slot, x) for slot, x in enumerate(plan.operands)}
        lister = Lister([session.target], len(regions), session.lower)
        self._ports, self._loader = ports, Loader(session, lister, moving_slots=range(len(ports)))
        pinning.workers.release()  # PoCL compiles at the first launch.
        self._steps = self._loader.load(lister.commands(plan, regions))
        sizes = [*self._loader.free_sizes(self._steps), *(size for _, size in lister.buffers.values())]
        self._evaluator = self.size_class.evaluator([*sizes, *(n for port in ports for n in port.shape)])
        shapes = [*(port.shape for port in ports), *(cache.shape for cache in self._caches.values())]
        self._port_evaluator = self.size_class.evaluator(n for shape in shapes for n in shape)
        with store._lock:
            self._fixed = [store.fetch(network, operand.name) for operand in plan.operands[len(ports) :]]
        # The weights and prepared arrays that it keeps on the device.
        self.held = [each.base_data for each in self._fixed]

    def ports_at(
        self, dims: Sequence[int]
    ) -> tuple[dict[str, Operand], list[tuple[str, Operand]], dict[str, tuple[int, ...]]]:
        """By the model's names: the inputs, the outputs, and the shape after a run of each input that is a cache."""
        value, inputs, outputs = self._port_evaluator(dims), self.input_names, self._output_names
        ports = [Operand(each.name, each.dtype, tuple(map(value, each.shape))) for each in self._ports]
        grown = {cache.input: tuple(map(value, cache.shape)) for cache in self._caches.values()}
        return dict(zip(inputs, ports, strict=False)), list(zip(outputs, ports[len(inputs) :], strict=False)), grown

    def run(self, inputs: Sequence[Any], dims: Sequence[int] = ()) -> list[Any]:
        """The inputs, which outputs may follow, must be in C order, start at aligned addresses, and not lie in SVM."""
        launch = self._launch(inputs, dims, at_once=True)
        launch()
        outputs = launch._returned[self._input_count :]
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
        seconds = self._launch(inputs, dims, False)._time_steps()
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

    def _launch(self, inputs: Sequence[Any], dims: Sequence[int], at_once: bool) -> BoundLaunch:
        arguments = dict(zip(self._names, inputs, strict=False), dims=dims)
        arguments.update(zip((each.name for each in self._fixed_scalars), dims, strict=True))
        if self._checks:
            arguments[FAULTS] = np.zeros(len(self._checks), np.int32)
        return BoundLaunch(self._session, *self._schedule_for(arguments), self._outputs, at_once)

    def _make_schedule(
        self, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...], arguments: dict[str, Any]
    ) -> Schedule:
        value, loader = self._evaluator(arguments["dims"]), self._loader
        ports = tuple(
            Operand(each.name, each.dtype, tuple(map(value, each.shape)), each.access) for each in self._ports
        )
        schedule = Schedule(self._plan.name, slots=[*[None] * len(ports), *self.held])
        regions, _ = schedule.place(self._session, loader.lister, ports, descriptions, meetings, self._names)
        schedule.borrows |= self._session.target.kind == "cpu"  # It works on the weights where they lie.
        starts = [each.layout.offset for each in regions.values()]
        schedule.finish(loader, loader.closed(self._steps, value, starts), value)
        if self._session.target.command_buffers and self._session.in_order:
            scratch = {slot for slot, _, _ in (*schedule.buffers, *schedule.images)}
            schedule.commands = list(with_replays(self._session, schedule.commands, len(ports), scratch))
        return schedule
