"""Loop and Scan while a stage is traced. A short one is unrolled. For any other, each trip is a stage of the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

import onnx

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, CkwError, ModelError, UnsupportedError
from ckw_py.graph import calls
from ckw_py.graph.values import Constant, Value, constant, has_sizes, where
from ckw_py.library.indexing.op import Gather
from ckw_py.onnx.inlining import nodes_in
from ckw_py.onnx.operators.registry import TYPES
from ckw_py.onnx.stages import Progress, Stage, StageEndError
from ckw_py.onnx.support import attributes_of

# The nodes that unrolling may add to one network. An export has no other way to run a loop.
UNROLLED_IN_RUN, UNROLLED_IN_EXPORT = 64, 10_000

# From the values of a body's inputs to those of its outputs.
Tracer: TypeAlias = Callable[[Sequence[Value]], list[Value]]


class Loop:
    """A Loop node. A stage that starts it gives the `trips` first, and one that ends a trip the next `counter`."""

    # Of the node's inputs and the body's, those that come before the carried ones.
    _controls = 2

    def __init__(self, node: onnx.NodeProto, counts_on_host: bool, is_random: bool) -> None:
        self._attributes = attributes_of(node)
        self.body: onnx.GraphProto = self._attributes["body"]
        self.name = next(filter(None, node.output), self.body.name)
        self.trips, self.counter = f"the trips of {self.name}", f"the trip of {self.name}"
        # Whether the trip's number decides shapes, and whether each trip needs new random keys.
        self.counts_on_host, self.is_random = counts_on_host, is_random
        count = len(node.input) - self._controls - self._attributes.get("num_scan_inputs", 0)
        # The body's names for the carried values, and ours for those that are stacked.
        self.carried = [each.name for each in self.body.input[self._controls :]][:count]
        self.stacked = [f"the stack {n} of {self.name}" for n in range(len(node.output) - count)]
        self._node_count = sum(1 for _ in nodes_in(self.body)) + 1
        counts = len(self.body.input), len(self.body.output) - bool(self._controls)
        self._fits = counts == (len(node.input), len(node.output)) and 0 <= count <= len(node.output)

    def results(self, inputs: Sequence[Any], stage: Stage, trace: Tracer) -> list[Value]:
        if not self._fits:
            raise ModelError("its inputs and outputs do not fit those of its body")
        initial, progress = list(inputs[self._controls :][: len(self.carried)]), stage.earlier.loops.get(self.name)
        trips = self._most_trips(inputs)
        if progress is Progress.RUNNING:
            self._end_trip(inputs, initial, stage, trace)
        if progress is Progress.DONE:
            finals = [stage.from_loop(name, like) for name, like in zip(self.carried, initial, strict=True)]
            return self._finished(finals, [*map(stage.from_loop, self.stacked)])
        known = int(trips.data) if isinstance(trips, Constant) and not has_sizes(trips) else None
        if progress is Progress.SKIPPED or (known is not None and known <= 0):
            return self._finished(initial, self._empty_stacks(inputs, initial, trace))
        if known and (unrolled := self._unrolled(known, inputs, initial, stage, trace)) is not None:
            return unrolled
        if stage.is_export:
            raise UnsupportedError(
                "it can be exported only if its trips and shapes depend on no data, it draws no random numbers, "
                f"and unrolling adds at most {UNROLLED_IN_EXPORT:,} nodes to the model"
            )
        raise StageEndError([(self.trips, trips), *zip(self.carried, initial, strict=True)])

    def _most_trips(self, inputs: Sequence[Any]) -> Value:
        most, condition = (each and _scalar(each) for each in inputs[:2])
        trips: Value = most or constant(2**63 - 1, dtypes.i64)
        if isinstance(condition, Constant):
            return trips if condition.data else constant(0, dtypes.i64)
        return where(condition, trips, 0) if condition else trips

    def _trip(self, number: Value, inputs: Sequence[Any], carried: Sequence[Value], trace: Tracer) -> list[Value]:
        """Whether to go on, the carried values, and those to stack."""
        ranks = (len(each.type.tensor_type.shape.dim) for each in self.body.input)
        controls = [x.reshape(*[1] * rank) for x, rank in zip((number, constant(True)), ranks, strict=False)]
        goes_on, *rest = trace([*controls, *carried])
        return [_scalar(goes_on), *rest]

    def _finished(self, finals: list[Value], stacks: list[Value]) -> list[Value]:
        return finals + stacks

    def _end_trip(self, inputs: Sequence[Any], initial: list[Value], stage: Stage, trace: Tracer) -> NoReturn:
        number = counter = stage.from_loop(self.counter)
        if self.counts_on_host:
            number = replace(constant(stage.read(self.counter, counter), dtypes.i64), varies=True)
        carried = [stage.from_loop(name, like) for name, like in zip(self.carried, initial, strict=True)]
        goes_on, *rest = self._trip(number, inputs, carried, trace)
        outputs = [(self.counter, counter + 1), *zip(self.carried + self.stacked, rest, strict=True)]
        # With no condition to read, the host need not wait for a trip.
        is_sure = isinstance(goes_on, Constant) and goes_on.data
        raise StageEndError(outputs if is_sure else [*outputs, (self.trips, goes_on)], passes_on=False)

    def _unrolled(
        self, trips: int, inputs: Sequence[Any], carried: list[Value], stage: Stage, trace: Tracer
    ) -> list[Value] | None:
        added, allowed = (trips - 1) * self._node_count, UNROLLED_IN_EXPORT if stage.is_export else UNROLLED_IN_RUN
        if self.is_random or stage.unrolled + added > allowed:
            return None
        stage.unrolled += added
        rows = []
        for number in range(trips):
            try:
                goes_on, *rest = self._trip(constant(number, dtypes.i64), inputs, carried, trace)
            except StageEndError:
                return None
            carried = rest[: len(carried)]
            rows.append([each.reshape(1, *each.shape) for each in rest[len(carried) :]])
            if not isinstance(goes_on, Constant) and number + 1 < trips:
                return None
            if isinstance(goes_on, Constant) and not goes_on.data:
                break
        return self._finished(carried, [calls.concat(column, 0) for column in zip(*rows, strict=True)])

    def _empty_stacks(self, inputs: Sequence[Any], initial: list[Value], trace: Tracer) -> list[Value]:
        """With the other extents of a first trip, if those can be told without one."""
        if not self.stacked:
            return []
        types = (each.type.tensor_type for each in self.body.output[-len(self.stacked) :])
        rows = [(TYPES.get(x.elem_type, dtypes.f32), tuple(dim.dim_value for dim in x.shape.dim)) for x in types]
        with suppress(StageEndError, CkwError):
            first = self._trip(constant(0, dtypes.i64), inputs, initial, trace)
            rows = [(each.dtype, each.shape) for each in first[1 + len(initial) :]]
        return [constant(0, dtype).broadcast_to((0, *shape)) for dtype, shape in rows]


class Scan(Loop):
    """Each trip takes one slice of the last inputs."""

    _controls = 0

    def _most_trips(self, inputs: Sequence[Any]) -> Value:
        lengths = [each.shape[0] for each in self._scanned(inputs)]
        if not lengths or any(each != lengths[0] for each in lengths):
            raise ArgumentError(f"it needs inputs to scan that have one length, but their lengths are {lengths}")
        return constant(lengths[0], dtypes.i64)

    def _trip(self, number: Value, inputs: Sequence[Any], carried: Sequence[Value], trace: Tracer) -> list[Value]:
        return [constant(True), *trace([*carried, *(_row(each, number) for each in self._scanned(inputs))])]

    def _finished(self, finals: list[Value], stacks: list[Value]) -> list[Value]:
        for x, axis, step in self._along("output", stacks):
            finals = [*finals, x.part(0, None, None, step).transpose(*range(1, axis + 1), 0, *range(axis + 1, x.rank))]
        return finals

    def _scanned(self, inputs: Sequence[Value]) -> list[Value]:
        """Each with its slices along the first axis, in the order of the trips."""
        return [
            x.transpose(axis, *range(axis), *range(axis + 1, x.rank)).part(0, None, None, step)
            for x, axis, step in self._along("input", inputs[len(self.carried) :])
        ]

    def _along(self, side: str, values: Sequence[Value]) -> list[tuple[Value, int, int]]:
        axes, reverses = (self._attributes.get(f"scan_{side}_{x}", [0] * len(values)) for x in ("axes", "directions"))
        if not len(values) == len(axes) == len(reverses):
            raise ArgumentError(f"it needs an axis and a direction for each of its {len(values)} scan {side}s")
        return [(x, x.axis(axis), -1 if back else 1) for x, axis, back in zip(values, axes, reverses, strict=True)]


def _scalar(x: Value) -> Value:
    if x.size != 1:
        raise ArgumentError(f"a trip count or a condition must be one element, but has shape {x.shape}")
    return x.reshape()


def _row(x: Value, number: Value) -> Value:
    if not x.size:
        return constant(0, x.dtype).broadcast_to(x.shape[1:])
    # A counter needs no check, for which each trip would have to wait.
    return calls.gather(x, number, 0) if isinstance(number, Constant) else calls.call(Gather(0), x=x, indices=number)
