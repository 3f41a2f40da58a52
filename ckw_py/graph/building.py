"""From a graph to a network: where each value lies in memory, and the steps that put it there."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeAlias

from ckw_py import dtypes
from ckw_py.errors import LimitError
from ckw_py.graph import elements
from ckw_py.graph.batching import Batch
from ckw_py.graph.passes import appending, grouping, hoisting, interning, joining, prologues, sinking
from ckw_py.graph.placing import Memory, shared_order
from ckw_py.graph.values import Call, Input, LaterResult, Shape, Value, View, name_nodes
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.fusion import Fusion
from ckw_py.library.indexing.kernels import find_out_of_range
from ckw_py.library.indexing.op import Append, Concat
from ckw_py.library.matmul.normalised import NormalisedMatvec
from ckw_py.library.matmul.op import Matmul
from ckw_py.library.matmul.schedules import in_one_form
from ckw_py.library.op import Op
from ckw_py.library.planning import Planner, recorded
from ckw_py.network import FAULTS, Cache, Network
from ckw_py.plan import Operand, Plan, Temporary
from ckw_py.sizes import any_free, capacity, identity, surely_equal
from ckw_py.targets.target import Target

# A broadcast takes no memory, so nothing else bounds the work of reading one.
_LARGEST = 2**36
# NumPy's limit.
_MOST_AXES = 64
# One group of a GPU checks so many, which saves a command that clears its result.
_FEW_INDICES = 2**13


# Makes the plan of an operator for these arrays.
Planning: TypeAlias = Callable[[Op, Arrays], Plan]


def build(
    target: Target,
    planning: Planning,
    inputs: Sequence[Input],
    outputs: Sequence[tuple[str, Value]],
    carry: Mapping[str, str],
    is_decoder: bool,
) -> Network:
    """`carry` gives the input that an output will feed in the next run, so that the two may share memory.

    A decoder's products see one row and many, and must not keep a form of their weights for each.
    """
    for each in grouping.in_order(value for _, value in outputs):
        if each.size > _LARGEST:
            raise LimitError(f"a tensor in a model may have at most {_LARGEST:,} elements, but one is {each.shape}")
    if any(value.rank > _MOST_AXES for _, value in outputs):
        raise LimitError(f"a model's output may have at most {_MOST_AXES} axes")
    name_nodes()
    last_nodes = {name: value.nodes for name, value in outputs}
    results = [value for _, value in outputs]
    for each_pass in (interning.intern_values, sinking.sink_views, joining.join_projections):
        results = each_pass(results)
    if is_decoder and target.kind == "gpu" and target.real_local_memory:
        results = prologues.fuse_norms(results)
    outputs = list(zip((name for name, _ in outputs), results, strict=True))
    caches = appending.find_caches(outputs, carry)
    grown = [(caches[name], value) for name, value in outputs if name in caches]
    outputs = [(name, value) for name, value in outputs if name not in caches]
    builder = _Builder(target, planning, inputs, [value for _, value in outputs], grown, is_decoder)
    builder.store_outputs(last_nodes[name] for name, _ in outputs)
    checks, planner = builder.checks, builder.planner
    operands = [*builder.operands, *([Operand(FAULTS, dtypes.i32, (len(checks),), "output")] if checks else [])]
    whole = Plan("network", tuple(operands), tuple(planner.steps), tuple(planner.temporaries))
    setup, plan, places = hoisting.split(whole, builder.memory.weights, builder.per_run)
    used = {operand.name for each in (*setup, plan) for operand in each.operands}
    weights = {name: data for name, data in builder.memory.weights.items() if name in used}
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
        is_decoder: bool,
    ) -> None:
        self.planner, self._planning, self._is_decoder = Planner(target), planning, is_decoder
        self.operands: list[Operand] = []
        self.checks: list[str] = []
        # The temporaries that are made in each run, even from weights alone.
        self.per_run: list[str] = []
        # Those of each step.
        self.nodes: list[tuple[str, ...]] = []
        self._batch = Batch(self.planner, self._attribute)
        appended = [value for _, value in grown if isinstance(value, Call)]
        values = grouping.in_order(wanted := [*outputs, *appended])
        self._overwriting = {each for each in appended if isinstance(each.op, Append)}
        self._growing = [each for each in appended if isinstance(each.op, Concat)]
        self._checked: set[Hashable] = set()
        self._check_first = appending.checked_calls(values) if self._overwriting else []
        values = grouping.in_order([*(each.inputs[1] for each in self._check_first), *wanted])
        self._users = grouping.find_users(values, wanted)
        self.memory = memory = Memory(self.planner, self._users)
        rooms = {cache.input: cache.room for cache, _ in grown}
        memory.arrays |= {x: self._declare("input", n, x, rooms.get(x.name)) for n, x in enumerate(inputs)}
        memory.arrays |= {each: memory.arrays[each.inputs[0]]._replace(shape=each.shape) for each in appended}
        self._outputs = [(each, self._declare("output", n, each)) for n, each in enumerate(outputs)]
        memory.results |= self._outputs
        groups = grouping.find_groups(values, self._users)
        for value in values:
            if isinstance(value, Call) and isinstance(value.op, Concat):
                self._add_concatenation(value)
            elif value in groups and value is groups[value].steps[-1]:
                self._add_group(groups[value])
            elif value not in groups and isinstance(value, Call):
                self._add_call(value, value, None, [])
                self._attribute(value.nodes)

    def store_outputs(self, nodes: Iterable[list[str]]) -> None:
        """Copies those that could not be made in place, on behalf of the `nodes` that made each."""
        for (value, result), names in zip(self._outputs, nodes, strict=True):
            self._copy(result, value, names)
        self._batch.finish()

    def _attribute(self, nodes: Iterable[str]) -> None:
        """The latest steps are for these nodes, as are the copies that lay out what they read."""
        self.nodes += [tuple(dict.fromkeys(nodes))] * (len(self.planner.steps) - len(self.nodes))

    def _declare(self, access: Any, number: int, value: Value, room: Shape | None = None) -> Array:
        name, shape = f"{access}{number}", value.shape if room is None else room
        self.operands.append(Operand(name, value.dtype, shape, access if room is None else "inout"))
        return Array.fresh(name, value.dtype, shape)._replace(shape=value.shape)

    def _add_concatenation(self, joined: Call) -> None:
        """Only the parts that were not made in place are copied."""
        if joined not in self.memory.arrays:
            self.memory.place(joined, shared_order(self._ready(joined.inputs, joined.nodes), joined.rank), False)
        for part, target in self.memory.parts(joined):
            self._copy(target, part, joined.nodes)
        self._note_if_constant(joined, map(self.memory.array, joined.inputs))

    def _copy(self, target: Array, value: Value, nodes: list[str]) -> None:
        made = self.memory.arrays.get(value)
        if not (made and made.name == target.name and surely_equal(made.offset, target.offset)):
            self._batch.add(target, self._ready([value], nodes), None, nodes)

    def _ready(self, values: Sequence[Value], nodes: list[str]) -> list[Array]:
        """Their arrays, once nothing that makes them is still waiting."""
        for source in values:
            while isinstance(source, View):
                (source,) = source.inputs
            if (made := self.memory.arrays.get(source)) and self._batch.writes(made):
                self._batch.finish()
        arrays = [self.memory.array(each) for each in values]
        self._attribute(nodes)
        return arrays

    def _note_if_constant(self, value: Value, sources: Iterable[Array]) -> None:
        if all(each.is_constant for each in sources) and not any_free(*value.shape):
            self.memory.arrays[value] = self.memory.arrays[value]._replace(is_constant=True)

    def _add_group(self, group: grouping.Group) -> None:
        value, operands = group.steps[-1], [each for each in group.inputs if each is not group.head]
        nodes = [name for each in (group.head, *group.steps) if each for name in each.nodes]
        if group.head:
            self._add_call(group.head, value, elements.fuse(group.steps, [group.head, *operands]), operands)
            self._attribute(nodes)
            return
        arrays = self._ready(operands, nodes)
        out = self.memory.place(value, shared_order(arrays, value.rank), is_free=True)
        self._batch.add(out, arrays, elements.fuse(group.steps, operands), nodes)
        self._note_if_constant(value, arrays)

    def _add_call(self, call: Call, value: Value, fusion: Fusion | None, operands: list[Value]) -> None:
        """`value` is the call, or the end of its epilogue."""
        self._batch.finish()
        arrays = [self.memory.array(each) for each in call.inputs]
        order = shared_order(arrays, call.rank) if call.op.keeps_order else range(call.rank)
        out = self.memory.place(value, order, is_free=False, may_be_part=call.takes_epilogue)
        for each in self._check_first if call in self._overwriting else appending.checked_calls([call]):
            self._check_indices(each)
        later = self._later_results(call)
        if call.size or later:
            extras = {f"operands[{n}]": self.memory.array(x).without_repeats() for n, x in enumerate(operands)}
            op = replace(call.op, epilogue=fusion) if fusion else call.op  # type: ignore[type-var]
            given = dict(zip(call.roles, arrays, strict=True)) | extras | {"out": out} | later
            if isinstance(op, NormalisedMatvec):
                stretches = self.memory.claim_stretches(value, self._growing)
                op = replace(op, copies=tuple((start, each.shape) for start, each in stretches))
                given |= {f"out{n}": each for n, (_, each) in enumerate(stretches)}
            if call in self._overwriting:
                given["faults"] = Array.fresh(FAULTS, dtypes.i32, (len(self.checks),))
            weights = self._is_decoder and isinstance(op, Matmul) and in_one_form(self.planner, given["b"])
            given |= {"b": weights} if weights else {}
            scratch = self._add_plan(self._planning(op, given), given)
            self.per_run += scratch if weights else ()
        self._note_if_constant(value, map(self.memory.array, (*call.inputs, *operands)))

    def _later_results(self, call: Call) -> Arrays:
        """Those that are used. The operator's plan declares the others, and they become temporaries."""
        used = sorted((x for x in self._users[call] if isinstance(x, LaterResult)), key=lambda x: x.name)
        return {x.name: self.memory.place(x, range(x.rank), is_free=False, may_be_part=False) for x in used}

    def _check_indices(self, call: Call) -> None:
        """Once for all the layers that share them."""
        if (key := (call.inputs[1], identity([call.indexed_extent]))) in self._checked:
            return
        self._checked.add(key)
        indices, extent = self.memory.array(call.inputs[1]), call.indexed_extent
        assert extent is not None
        found = Array(FAULTS, dtypes.i32, (), (), offset=len(self.checks))
        self.checks.append(f"an index is out of range for an axis of {extent} elements")
        is_few = len(indices.shape) <= 2 and capacity(prod(indices.shape)) <= _FEW_INDICES
        is_one_block = is_few and self.planner.target.kind == "gpu"
        kernel = recorded(find_out_of_range, indices.dtype, len(indices.shape), is_one_block)
        self.planner.run(kernel, indices=indices, found=found, extent=extent)

    def _add_plan(self, plan: Plan, given: Arrays) -> list[str]:
        """Returns the names of its temporaries."""
        temporaries, placed = self.planner.temporaries, {each.name for each in given.values()}
        own = [*plan.temporaries, *(Temporary(x.name, x.dtype, x.shape) for x in plan.operands if x.name not in placed)]
        names = {each.name: f"scratch{n}" for n, each in enumerate(own, len(temporaries))}
        temporaries += [replace(each, name=names[each.name]) for each in own]
        self.planner.steps += [step.renamed(names) for step in plan.steps]
        return list(names.values())
