"""A network that is ready to run on a device."""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array

from ckw_py.errors import OutOfBoundsError
from ckw_py.launching import commands as listed
from ckw_py.launching.commands import Lister
from ckw_py.launching.relays import in_relays
from ckw_py.launching.steps import Region
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan, View
from ckw_py.runtime.arguments import Description, Meeting
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.kept import STEP_BYTES
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.loading import Loader
from ckw_py.runtime.schedule import Schedule
from ckw_py.runtime.store import Store
from ckw_py.runtime.stretches import Slots, sized, stretches
from ckw_py.sizes import identity


class KernelTime(NamedTuple):
    """The `launches` of one kernel with one `shape` of result in a run, and their `seconds` on the device."""

    name: str
    shape: tuple[int, ...]
    launches: int
    seconds: float
    nodes: tuple[str, ...] = ()
    """The ONNX nodes whose work they do. A node that has no name goes by its first output."""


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
        self._in_slots = *self._passed.values(), *(ports[n] for n in self._cache_places), *weights
        # The last two have the relays' counts and the streak.
        self._streak_slot = (counts_slot := len(self._in_slots)) + 1
        self._loader, steps = self._list()
        has_relays = session.target.capabilities.relays and session.in_order
        pinning.workers.release()  # PoCL compiles at the first launch.
        commands = self._loader.load(
            in_relays(chain(*steps), session.target, counts_slot, range(len(self._passed)))
            if has_relays
            else chain(*steps)
        )
        with store._lock:
            self._fixed = [store.fetch(network, operand.name) for operand in weights]
        # The weights and prepared arrays that it keeps on the device.
        self.held = [each.base_data for each in self._fixed]
        fixed = [*self.held, session.relay_counts if has_relays else None]
        self._slots, self._is_cold = [*[None] * len(ports), *fixed, None], True
        scratch, caches = (
            {*self._loader.lister.buffers, *self._loader.lister.images},
            range(len(self._passed), len(ports)),
        )
        kinds = Slots(dict(enumerate(fixed, len(ports))), scratch, caches, self._streak_slot)
        self._commands: list[Any] = commands if session.is_simulator else list(stretches(session, commands, kinds))
        shapes = [port.shape for port in ports] + [cache.shape for cache in network.caches.values()]
        # Of the inputs' memory and the outputs', and last of each cache after a run.
        self.shapes_at = self.size_class.evaluator(shapes)
        self.shape_identities = [*map(identity, shapes)]
        self._sizes_at = self.size_class.evaluator(self._loader.sizes())
        self._host_types = [
            np.ndarray if x.access == "input" or x.name == FAULTS else type(None) for x in self._passed.values()
        ]
        # A CPU works on NumPy's memory where it lies, so it matters there whether arrays meet.
        self._from_host = None if session.target.kind == "cpu" or session.is_simulator else self._plan_for_host(steps)

    def _list(self) -> tuple[Loader, list[list[listed.Command]]]:
        """The commands of each step. Slots get the same numbers each time."""
        session, regions = self._session, {x.name: Region.whole(slot, x) for slot, x in enumerate(self._in_slots)}
        lister = Lister([session.target], self._streak_slot + 1, session.lower)
        return Loader(session, lister, moving_slots=range(len(self._passed))), lister.commands(self._plan, regions)

    def _plan_for_host(self, steps: list[list[listed.Command]]) -> Callable[[Sequence[int]], Schedule]:
        """For NumPy inputs and no outputs. Each token has new dims, and the device waits while its schedule is made."""
        formulas = Schedule(self._plan.name, on_host=True, slots=self._slots.copy())
        for slot, operand in enumerate(self._passed.values()):
            layout = formulas.place_on_host(self._session, slot, operand)
            if self._host_types[slot] is not np.ndarray:
                formulas.omitted.append((slot, operand.name, layout))
        # Only a kernel can be told at a run where its array starts.
        formulas.make_parcels({x.slot for command in chain(*steps) for x in command if isinstance(x, Region)})
        sizes = self._loader.moved(self._loader.sizes(), formulas.starts)
        formulas.finish(self._loader, self._commands, sizes)
        parts = formulas.omitted, formulas.transfers, formulas.buffers, formulas.starts, sizes
        evaluate = self.size_class.evaluator(parts)

        def schedule_at(dims: Sequence[int]) -> Schedule:
            schedule = Schedule(**vars(formulas))
            schedule.omitted, schedule.transfers, schedule.buffers, schedule.starts, sizes = evaluate(dims)
            schedule.commands = sized(formulas.commands, sizes)
            return schedule

        return schedule_at

    def output_shape(self, name: str) -> tuple[int, ...]:
        """With formulas for the extents that vary within the class."""
        return self._ports[self._input_count + self.output_names.index(name)].shape

    def run(
        self, inputs: Sequence[Any], dims: Sequence[int] = (), streak: object = None, facts: Hashable = None
    ) -> list[Any]:
        """The inputs, which outputs may follow, must be in C order, start at aligned addresses, and not lie in SVM.

        They must have the shapes of these `dims`. Runs with one `streak` must have the same caches.
        `facts` is their `fingerprint`, if known.
        """
        launch, _ = self._launch(inputs, dims, at_once=True, streak=streak, facts=facts)
        outputs = launch._returned[self._input_count - len(self._cache_places) :]
        for found, reason in zip(outputs.pop() if self._checks else (), self._checks, strict=True):
            if found:
                raise OutOfBoundsError(reason)
        return outputs

    def profile(self, inputs: Sequence[Any], dims: Sequence[int] = ()) -> list[KernelTime]:
        """Each kernel is launched by itself. Those with one shape of result count as one. The slowest comes first."""
        self.run(inputs, dims)
        steps, alike = self._plan.steps, dict[Any, list[int]]()
        # A step that writes only the parts of a split has no view of them, and goes by what it reads.
        shapes = [
            max((x for x in step.bindings if isinstance(x, View)), key=lambda x: x.name in step.written).shape
            for step in steps
        ]
        launch, event = self._launch(inputs, dims, at_once=False)
        event.wait()
        loader, listed_steps = self._list()
        commands = [loader.load(step) for step in listed_steps]
        shapes, sizes = self.size_class.evaluator((shapes, loader.sizes()))(dims)
        sizes = loader.moved(sizes, launch._schedule.starts)
        seconds = launch._time_steps([sized(step, sizes) for step in commands])
        for place, (step, shape) in enumerate(zip(steps, shapes, strict=True)):
            alike.setdefault((step.kernel, shape), []).append(place)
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

    def _launch(
        self, inputs: Sequence[Any], dims: Sequence[int], at_once: bool, streak: object = None, facts: Hashable = None
    ) -> tuple[BoundLaunch, cl.Event]:
        """It has been enqueued."""
        values = [inputs[n] if n < len(inputs) else None for n in self._passed]
        if self._checks:
            values[-1] = np.zeros(len(self._checks), np.int32)
        if self._from_host and [*map(type, values)] == self._host_types:
            key = tuple(dims)
            schedule = self._schedules.get(key) or self._schedules.add(key, self._from_host(dims), STEP_BYTES)
        elif known := self._schedules.get(facts):
            schedule = known
        else:
            schedule, values = self._schedule_for(dict(zip(self._names, values, strict=True), dims=dims), dims=dims)
            if facts:
                self._schedules.add(facts, schedule, STEP_BYTES * len(schedule.commands))
        if self._is_cold:
            schedule.is_cold, self._is_cold = True, False
        launch = BoundLaunch(self._session, schedule, values, self._outputs, at_once)
        launch._slots[self._streak_slot] = streak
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
        shapes, loader = self.shapes_at(arguments["dims"]), self._loader
        passed = tuple(Operand(x.name, x.dtype, shapes[n], x.access) for n, x in self._passed.items())
        schedule = Schedule(self._plan.name, slots=self._slots.copy())
        if meetings:
            regions, _ = schedule.place(self._session, loader.lister, passed, descriptions, meetings, self._names)
            starts = [each.layout.offset for each in regions.values()]
        else:
            starts = schedule.place_apart(self._session, passed, descriptions)
        schedule.borrows |= self._session.target.kind == "cpu"  # It works on the weights where they lie.
        schedule.starts = starts if any(starts) else None
        sizes = loader.moved(self._sizes_at(arguments["dims"]), schedule.starts)
        schedule.finish(loader, sized(self._commands, sizes), sizes)
        return schedule
