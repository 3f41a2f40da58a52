"""From a graph to a network: where each value lies in memory, and the steps that put it there."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import LimitError
from ckw_py.graph import elements
from ckw_py.graph.passes import appending, grouping, hoisting, sinking
from ckw_py.graph.values import Call, Constant, Input, LaterResult, Shape, Value, View, has_sizes, name_nodes
from ckw_py.library.arrays import Array, Arrays, in_memory_order, inverse_order
from ckw_py.library.fusion import Fusion
from ckw_py.library.indexing.kernels import find_out_of_range, write_number
from ckw_py.library.indexing.op import Concat
from ckw_py.library.matmul.op import Matmul
from ckw_py.library.op import Op
from ckw_py.library.planning import Planner, recorded
from ckw_py.network import FAULTS, Cache, Network
from ckw_py.plan import Operand, Plan, Temporary
from ckw_py.sizes import any_free, capacity, surely_equal
from ckw_py.targets.target import Target

# A broadcast takes no memory, so nothing else bounds the work of reading one.
_LARGEST = 2**36
# NumPy's limit.
_MOST_AXES = 64


# Makes the plan of an operator for these arrays.
Planning: TypeAlias = Callable[[Op, Arrays], Plan]


def build(
    target: Target,
    planning: Planning,
    inputs: Sequence[Input],
    outputs: Sequence[tuple[str, Value]],
    carry: Mapping[str, str],
    keeps_packed: bool,
) -> Network:
    """`carry` gives the input that an output will feed in the next run, so that the two may share memory.

    Unless it `keeps_packed` copies, a product reads its weights as they lie, or packs them in each run.
    """
    for each in grouping.in_order(value for _, value in outputs):
        if each.size > _LARGEST:
            raise LimitError(f"a tensor in a model may have at most {_LARGEST:,} elements, but one is {each.shape}")
    if any(value.rank > _MOST_AXES for _, value in outputs):
        raise LimitError(f"a model's output may have at most {_MOST_AXES} axes")
    name_nodes()
    last_nodes = {name: value.nodes for name, value in outputs}
    outputs = list(zip((name for name, _ in outputs), sinking.sink_views([x for _, x in outputs]), strict=True))
    caches = appending.find_caches(outputs, carry)
    grown = [(caches[name], value) for name, value in outputs if name in caches]
    outputs = [(name, value) for name, value in outputs if name not in caches]
    builder = _Builder(target, planning, inputs, [value for _, value in outputs], grown, keeps_packed)
    builder.store_outputs(last_nodes[name] for name, _ in outputs)
    checks, planner = builder.checks, builder.planner
    operands = [*builder.operands, *([Operand(FAULTS, dtypes.i32, (len(checks),), "output")] if checks else [])]
    whole = Plan("network", tuple(operands), tuple(planner.steps), tuple(planner.temporaries))
    setup, plan, places = hoisting.split(whole, builder.weights, builder.per_run)
    used = {operand.name for each in (*setup, plan) for operand in each.operands}
    weights = {name: data for name, data in builder.weights.items() if name in used}
    names = tuple(each.name for each in inputs), tuple(name for name, _ in outputs)
    nodes = tuple(builder.nodes[place] for place in places)
    return Network(*names, weights, setup, plan, tuple(checks), nodes=nodes, caches=caches)


class _Builder:
    def __init__(
        self,
        target: Target,
        planning: Planning,
        inputs: Sequence[Input],
        outputs: Sequence[Value],
        grown: Sequence[tuple[Cache, Value]],
        keeps_packed: bool,
    ) -> None:
        self.planner, self._planning = Planner(target), planning
        self.operands: list[Operand] = []
        self.weights: dict[str, NDArray[Any]] = {}
        self.checks: list[str] = []
        # The temporaries that are made in each run, even from weights alone.
        self.per_run: list[str] = []
        self._keeps_packed = keeps_packed
        # Those of each step.
        self.nodes: list[tuple[str, ...]] = []
        rooms = {cache.input: cache.room for cache, _ in grown}
        self._arrays: dict[Value, Array] = {
            each: self._declare("input", n, each, rooms.get(each.name)) for n, each in enumerate(inputs)
        }
        # For each concatenation onto a cache, the parts that it adds and where they go.
        self._appended = {value: self._tails(value) for _, value in grown if isinstance(value, Call)}
        self._in_caches = {part: tail for tails in self._appended.values() for part, tail in tails}
        results = [self._declare("output", n, each) for n, each in enumerate(outputs)]
        self._outputs = list(zip(outputs, results, strict=True))
        self._results = dict(self._outputs)
        values = grouping.in_order(wanted := [*outputs, *self._appended])
        self._users = grouping.find_users(values, wanted)
        groups = grouping.find_groups(values, self._users)
        for value in values:
            if value in groups and value is groups[value].steps[-1]:
                self._add_group(group := groups[value])
                self._attribute(name for each in (group.head, *group.steps) if each for name in each.nodes)
            elif value in self._appended:
                self._append(value)
                self._attribute(value.nodes)
            elif value not in groups and isinstance(value, Call):
                self._add_call(value, value, None, [])
                self._attribute(value.nodes)

    def store_outputs(self, nodes: Iterable[list[str]]) -> None:
        """Copies those that could not be made in place, on behalf of the `nodes` that made each."""
        for (value, result), names in zip(self._outputs, nodes, strict=True):
            array = self._array(value)
            if array.name != result.name:
                self.planner.map(result, array)
            self._attribute(names)

    def _attribute(self, nodes: Iterable[str]) -> None:
        """The latest steps are for these nodes, as are the copies that lay out what they read."""
        self.nodes += [tuple(dict.fromkeys(nodes))] * (len(self.planner.steps) - len(self.nodes))

    def _declare(self, access: Any, number: int, value: Value, room: Shape | None = None) -> Array:
        name, shape = f"{access}{number}", value.shape if room is None else room
        self.operands.append(Operand(name, value.dtype, shape, access if room is None else "inout"))
        return Array.fresh(name, value.dtype, shape)._replace(shape=value.shape)

    def _tails(self, joined: Call) -> list[tuple[Value, Array]]:
        assert isinstance(joined.op, Concat)
        (first, *parts), axis = joined.inputs, joined.op.axis
        whole, start = self._arrays[first]._replace(shape=joined.shape), first.shape[axis]
        self._arrays[joined] = whole
        return [(part, whole.part(axis, start, start := start + part.shape[axis])) for part in parts]

    def _append(self, joined: Any) -> None:
        for part, tail in self._appended[joined]:
            array = self._array(part)
            if array.name != tail.name or not surely_equal(array.offset, tail.offset):
                self.planner.map(tail, array)

    def _array(self, value: Value) -> Array:
        views = []
        while value not in self._arrays and isinstance(value, View):
            views.append(value)
            (value,) = value.inputs
        if value not in self._arrays:
            assert isinstance(value, Constant)
            self._arrays[value] = self._weight(value)
        array = self._arrays[value]
        for view in reversed(views):
            array = self._arrays[view] = self._viewed(array, view)
        return array

    def _weight(self, value: Constant) -> Array:
        if has_sizes(value):  # These are passed at launch.
            array = self._temporary(value.dtype, value.shape, range(value.rank), False)
            for at, number in enumerate(value.data.flat):
                self.planner.run(
                    recorded(write_number, value.dtype), out=array.take([])._replace(offset=at), value=number
                )
            return array
        data, name = np.asarray(value.data, order="C"), value.name
        if not name:
            contents = repr((value.dtype, value.shape)).encode() + data.tobytes()
            name = f"constant_{hashlib.sha256(contents).hexdigest()[:32]}"
        self.weights[name] = data
        return Array.fresh(name, value.dtype, value.shape)._replace(is_constant=True)

    def _viewed(self, array: Array, view: View) -> Array:
        if viewed := view.of(array):
            return viewed
        self.planner.map(copy := self._temporary(view.dtype, array.shape, range(len(array.shape)), False), array)
        return Array.fresh(copy.name, view.dtype, view.shape)

    def _temporary(self, dtype: dtypes.DType, shape: Shape, order: Sequence[int], may_pad: bool) -> Array:
        """`order` has the axes as they lie in memory, slowest first. Padding aligns rows of any length."""
        stored = tuple(shape[axis] for axis in order)
        pads = may_pad and len(shape) > 1 and any_free(stored[-1])
        return self.planner.temporary("value", dtype, stored, pad_rows=pads).take([*inverse_order(order)])

    def _place(self, value: Value, order: Sequence[int], is_free: bool) -> Array:
        """Memory that suits an output or a later reshape, if that keeps the fastest axis or the order `is_free`."""
        views, last = [], value
        while (
            len(users := self._users[last]) == 1 and isinstance(user := next(iter(users)), View) and user.is_reversible
        ):
            views.append(last := user)
        # Only an elementwise kernel writes straight into a cache: others may need the exact offset, or a plain order.
        wanted = self._results.get(last) or (self._in_caches.get(last) if is_free else None)
        if not wanted and any(view.kind == "reshape" for view in views):
            wanted = Array.fresh("", value.dtype, last.shape)
        for view in reversed(views):
            if wanted and view.kind == "reshape":
                wanted = wanted.reshaped(view.inputs[0].shape)
            elif wanted:
                wanted = wanted.take([*inverse_order(view.detail)])
        fastest = [axis for axis in order if value.shape[axis] > 1][-1:]
        if wanted and (is_free or all(wanted.strides[axis] == 1 for axis in fastest)):
            if wanted.name:
                return wanted
            order = in_memory_order(wanted, range(value.rank))
        return self._temporary(value.dtype, value.shape, order, may_pad=not wanted)

    def _add_group(self, group: grouping.Group) -> None:
        value, operands = group.steps[-1], [each for each in group.inputs if each is not group.head]
        if group.head:
            self._add_call(group.head, value, elements.fuse(group.steps, [group.head, *operands]), operands)
            return
        arrays = [self._array(each) for each in operands]
        out = self._arrays[value] = self._place(value, _shared_order(arrays, value.rank), is_free=True)
        self.planner.map(out, *arrays, fusion=elements.fuse(group.steps, operands))
        if all(each.is_constant for each in arrays) and not any_free(*value.shape):
            self._arrays[value] = out._replace(is_constant=True)

    def _add_call(self, call: Call, value: Value, fusion: Fusion | None, operands: list[Value]) -> None:
        """`value` is the call, or the end of its epilogue."""
        arrays = [self._array(each) for each in call.inputs]
        order = _shared_order(arrays, call.rank) if call.op.keeps_order else range(call.rank)
        out = self._arrays[value] = self._place(value, order, is_free=False)
        if call.indexed_extent is not None and call.inputs[1].size:
            self._check_indices(arrays[1], call.indexed_extent)
        later = self._later_results(call)
        if call.size or later:
            extras = {f"operands[{n}]": self._array(each).without_repeats() for n, each in enumerate(operands)}
            op = replace(call.op, epilogue=fusion) if fusion else call.op  # type: ignore[type-var]
            given = dict(zip(call.roles, arrays, strict=True)) | extras | {"out": out} | later
            if is_unpacked := isinstance(op, Matmul) and given["b"].is_constant and not self._keeps_packed:
                given["b"] = given["b"]._replace(is_constant=False)
            scratch = self._add_plan(self._planning(op, given), given)
            self.per_run += scratch if is_unpacked else ()

    def _later_results(self, call: Call) -> Arrays:
        """Those that are used. The operator's plan declares the others, and they become temporaries."""
        used = sorted((x for x in self._users[call] if isinstance(x, LaterResult)), key=lambda x: x.name)
        self._arrays |= {each: self._place(each, range(each.rank), is_free=False) for each in used}
        return {each.name: self._arrays[each] for each in used}

    def _check_indices(self, indices: Array, extent: int) -> None:
        found = Array(FAULTS, dtypes.i32, (), (), offset=len(self.checks))
        self.checks.append(f"an index is out of range for an axis of {extent} elements")
        kernel = recorded(find_out_of_range, indices.dtype, len(indices.shape))
        self.planner.run(kernel, indices=indices, found=found, extent=extent)

    def _add_plan(self, plan: Plan, given: Arrays) -> list[str]:
        """Returns the names of its temporaries."""
        temporaries, placed = self.planner.temporaries, {each.name for each in given.values()}
        own = [*plan.temporaries, *(Temporary(x.name, x.dtype, x.shape) for x in plan.operands if x.name not in placed)]
        names = {each.name: f"scratch{n}" for n, each in enumerate(own, len(temporaries))}
        temporaries += [replace(each, name=names[each.name]) for each in own]
        self.planner.steps += [step.renamed(names) for step in plan.steps]
        return list(names.values())


def _shared_order(arrays: Sequence[Array], rank: int) -> list[int]:
    """The order in memory of the largest array, so that a result is written as that is read."""
    largest = max((each.without_repeats().with_rank(rank) for each in arrays), key=lambda x: capacity(prod(x.shape)))
    varying = [axis for axis, extent in enumerate(largest.shape) if extent > 1]
    moved = iter(in_memory_order(largest, varying))
    return [next(moved) if axis in varying else axis for axis in range(rank)]
