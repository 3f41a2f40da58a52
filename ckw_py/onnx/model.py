"""A model that can be turned into a network for any shapes of its inputs. It needs no device."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import index
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray

from ckw_py.dtypes import BY_NUMPY, DType
from ckw_py.errors import ArgumentError, CkwError, LimitError, ModelError, UnsupportedError
from ckw_py.graph import building
from ckw_py.graph.passes import grouping, patterns
from ckw_py.graph.values import MOST_FOLDED, Constant, Input, Tracing, Value, constant, name_nodes, tracing, varies
from ckw_py.network import Network
from ckw_py.onnx import inlining, reading, support
from ckw_py.onnx.loops import Loop, Scan
from ckw_py.onnx.operators import find_operator
from ckw_py.onnx.operators.registry import TYPES
from ckw_py.onnx.own_operators import Operators, OwnOperators
from ckw_py.onnx.random_keys import RandomKeys
from ckw_py.onnx.shape_values import ShapeValues
from ckw_py.onnx.stages import EarlierStages, Progress, Stage, StageEndError, to_pass_on
from ckw_py.onnx.tensors import one_line, to_array
from ckw_py.ops import tuned
from ckw_py.sizes import EXACT, SizeClass
from ckw_py.targets.target import PORTABLE, Target

# What exporters call an extent that they do not know. Two of these need not be equal.
_UNKNOWN = re.compile(r"[\W\d]*|none|null|nan|unk|unknown|dynamic|any", re.IGNORECASE)
# What an operator raises for settings that contradict the shapes.
_CONTRADICTIONS = ValueError, IndexError, TypeError, ArithmeticError, MemoryError


class Port(NamedTuple):
    """An input. An extent is a number, a name, or None for any; the shape is None if even the rank is free."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None


class Model:
    def __init__(self, contents: reading.Contents, own: OwnOperators) -> None:
        outline, self.weight_memory, optional = contents
        weights = self.weight_memory.arrays
        self._graph, self._opset = outline.graph, inlining.opset_of(outline)
        self._own, self.random_keys = own, RandomKeys(outline.graph)
        self._weights = {
            name: constant(data, name=f"weight{n}")
            for n, (name, data) in enumerate(weights.items())
            if data.dtype in BY_NUMPY
        }
        self._shape_values = ShapeValues(outline, weights)
        if any(node.op_type == "If" for node in self._graph.node):
            fixed = self._weights.keys() - {each.name for each in optional}
            with tracing(PORTABLE) as state:
                self._empty_dead_branches(self._graph, {name: self._weights[name] for name in fixed}, state)
            self._shape_values = ShapeValues(outline, weights)
        self._support = support.Support(outline, weights, own.has)
        self._support.require(self._graph)
        self._loops = {tuple(x.output): self._loop(x) for x in filter(inlining.is_loop, inlining.nodes_in(self._graph))}
        # By the first output of the stage that starts each.
        self.loops = {each.trips: each for each in self._loops.values()}
        required = [each for each in self._graph.input if each.name not in weights]
        self.required_names = tuple(each.name for each in required)
        # With the optional ones last.
        self.inputs = {each.name: Port(TYPES[each.type.tensor_type.elem_type], _shape_of(each)) for each in required}
        self.inputs |= {each.name: Port(self._weights[each.name].dtype, _shape_of(each)) for each in optional}
        self.output_names = tuple(each.name for each in self._graph.output)
        # None where ONNX cannot infer it.
        self.output_types = {x.name: TYPES.get(x.type.tensor_type.elem_type) for x in self._graph.output}
        inner_types = {x.name: TYPES.get(x.type.tensor_type.elem_type) for x in self._graph.value_info}
        self._declared_types = inner_types | self.output_types
        # The inputs whose contents decide shapes, so that a network is made for those too.
        self.shape_inputs = [name for name in self.inputs if name in self._shape_values.needed]
        # Whether its inputs' shapes tell all that a run's first stage needs.
        self.goes_by_shapes = not (self.shape_inputs or self.random_keys.of_node)
        self._is_decoder = _has_kv_cache(self._graph, self.required_names)
        self.weight_bytes = sum(data.nbytes for data in weights.values())

    @staticmethod
    def load(source: reading.Source, operators: Operators | None = None) -> Model:
        own = OwnOperators(operators)
        return Model(reading.read(source, own.names), own)

    def network(
        self,
        target: Target,
        shapes: Mapping[str, Sequence[int]],
        contents: Mapping[str, NDArray[Any]] | None = None,
        planning: building.Planning | None = None,
        size_class: SizeClass | None = None,
        carry: Sequence[tuple[str, str]] = (),
        earlier: EarlierStages | None = None,
    ) -> Network:
        """An input whose shape the model fixes needs none in `shapes`. `contents` has the `shape_inputs`.

        An optional input is an input of the network only if it is in `shapes`. With no `size_class` of the `dims`,
        the network serves only these shapes. `carry` pairs outputs with the inputs that they feed in the next run.
        The network is the stage after the `earlier` ones. After the model's inputs, it takes what it needs of the
        tensors that they pass on and of the `random_keys`.
        """
        (resolved, dims), earlier = self.resolve(shapes), earlier or EarlierStages()
        dims |= earlier.dims
        # In a wider class such numbers are formulas, and with none they never change.
        has_exact_sizes = bool(size_class and (contents or earlier.exact or EXACT in size_class.bits.values()))
        size_class = size_class or SizeClass(dims, dict.fromkeys(dims, EXACT))
        inputs = [
            Input(
                name,
                dtype=self.inputs[name].dtype,
                shape=tuple(n if type(n) is int else size_class.dims[n] for n in shape),
            )
            for name, shape in resolved.items()
        ]
        if missing := [x.name for x in inputs if x.name in self.shape_inputs and x.name not in (contents or {})]:
            raise UnsupportedError(f"the shapes within the model depend on the contents of the input {missing[0]!r}")
        known = {name: replace(constant(data.copy()), varies=True) for name, data in (contents or {}).items()}
        values: dict[str, Value] = {**self._weights, **{each.name: each for each in inputs}}
        with tracing(target) as state:
            state.has_exact_sizes = has_exact_sizes
            stage, is_early_stage = Stage(earlier, size_class, is_export=not planning), False
            try:
                results = self._trace(self._graph, values, known, state, stage)
                outputs = list(zip(self.output_names, results, strict=True))
            except StageEndError as end:
                outputs = end.outputs + (to_pass_on(self._graph, values) if end.passes_on else [])
                is_early_stage, carry = True, ()
            state.for_shape = state.from_shapes = False
            if earlier.passed or self.random_keys.of_node:
                used = set(grouping.in_order(value for _, value in outputs))
                inputs += [each for each in (*stage.inputs.values(), self.random_keys.input) if each in used]
            # The host reads an input that decides shapes, and needs it whole.
            shared = {output: name for output, name in carry if name not in self.shape_inputs}
            planning = planning or partial(tuned.plan, target)
            network = building.build(target, planning, inputs, outputs, shared, self._is_decoder)
        follows_stages = bool(earlier.read or earlier.loops)
        return replace(network, size_class=size_class, is_early_stage=is_early_stage, follows_stages=follows_stages)

    def check_names(self, names: Any) -> None:
        if unknown := [name for name in names if name not in self.inputs]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}; its inputs are {list(self.inputs)}")

    def axes(self, name: str, rank: int) -> list[Hashable]:
        """An input's shape, with a dim for each extent that the model leaves free."""
        declared = self.inputs[name].shape
        return [
            (name, axis) if x is None else x for axis, x in enumerate([None] * rank if declared is None else declared)
        ]

    def resolve(self, shapes: Mapping[str, Sequence[int]]) -> tuple[dict[str, list[Hashable]], dict[Hashable, int]]:
        """Each input's `axes`, and the value of each dim."""
        self.check_names(shapes)
        resolved, dims, sources = dict[str, list[Hashable]](), dict[Hashable, int](), dict[Hashable, str]()
        last: Any = None, None, None
        for name in self.inputs:
            declared = self.inputs[name].shape
            if name in self._weights and name not in shapes:
                continue
            # The tensors of a KV cache are all alike.
            if declared == last[0] and type(given := shapes.get(name)) is tuple and given == last[1]:
                resolved[name] = last[2]
                continue
            try:
                shape = tuple(map(index, shapes.get(name, declared)))  # type: ignore[arg-type]
            except TypeError:
                raise ArgumentError(f"the input {name!r} needs a shape of whole numbers that fits {declared}") from None
            wanted = (None,) * len(shape) if declared is None else declared
            differs = any(isinstance(want, int) and want != n for want, n in zip(wanted, shape, strict=False))
            if differs or len(shape) != len(wanted) or min(shape, default=0) < 0:
                raise ArgumentError(f"the input {name!r} has shape {shape}, but the model takes {declared}")
            resolved[name] = self.axes(name, len(shape))
            for dim, extent in zip(resolved[name], shape, strict=True):
                if type(dim) is not int and dims.setdefault(dim, extent) != extent:
                    raise ArgumentError(f"{dim!r} is {dims[dim]} in {sources[dim]!r}, but {extent} in {name!r}")
                sources.setdefault(dim, name)
            last = (declared, shape, resolved[name]) if None not in wanted else last
        return resolved, dims

    def _loop(self, node: onnx.NodeProto) -> Loop:
        (body,) = inlining.subgraphs_of(node)
        is_random = any(name in self.random_keys.of_node for x in inlining.nodes_in(body) for name in x.output)
        counts_on_host = self._shape_values.has_any([each.name for each in body.input[:1]])
        return (Loop if node.op_type == "Loop" else Scan)(node, counts_on_host, is_random)

    def _empty_dead_branches(self, graph: onnx.GraphProto, values: dict[str, Value], state: Tracing) -> None:
        """Those that constants alone rule out. `values` gains the shape arithmetic that needs no input."""
        state.for_shape = True
        for node in graph.node:
            if node.op_type == "If" and not node.domain:
                condition, branches = values.get(node.input[0]), support.attributes_of(node)
                if isinstance(condition, Constant) and condition.size == 1:
                    branches.pop("else_branch" if condition.data.item() else "then_branch").Clear()
                for branch in branches.values():
                    values |= _own_weights(branch)
                    self._empty_dead_branches(branch, values, state)
                    pairs = zip(node.output, branch.output, strict=False) if len(branches) == 1 else ()
                    values |= {outer: values[inner.name] for outer, inner in pairs if inner.name in values}
            elif self._shape_values.has_any(node.output) and find_operator(node, self._opset):
                # What cannot be worked out now is left for the list of causes, or for a run.
                with suppress(CkwError, KeyError, StageEndError, *_CONTRADICTIONS):
                    results = self._results(node, values, {}, state, Stage(EarlierStages(), SizeClass({}, {})))
                    values.update(zip(node.output, results, strict=False))

    def _trace(
        self, graph: onnx.GraphProto, values: dict[str, Value], known: dict[str, Constant], state: Tracing, stage: Stage
    ) -> list[Value]:
        for node in graph.node:
            try:
                state.for_shape = self._shape_values.has_any(node.output)
                name_nodes(node.name or next(iter(node.output), ""))
                state.from_shapes = state.has_exact_sizes and (
                    node.op_type in ("Shape", "Size") or any(varies(known.get(x, values[x])) for x in node.input if x)
                )
                results = self._results(node, values, known, state, stage)
            except (ModelError, LimitError, *_CONTRADICTIONS) as error:
                kind = type(error) if isinstance(error, ArgumentError | LimitError | ModelError) else ModelError
                raise kind(f"{inlining.origin_of(node)} {support.label(node)}: {one_line(error)}") from error
            for name, result in zip(node.output, results, strict=False):
                values[name] = stage.passed_or(name, patterns.recognise(result))
        if missing := [each.name for each in graph.output if each.name not in values]:
            raise ModelError(f"the model is not valid: nothing makes its output {missing[0]!r}")
        return [values[each.name] for each in graph.output]

    def _results(
        self, node: onnx.NodeProto, values: dict[str, Value], known: dict[str, Constant], state: Tracing, stage: Stage
    ) -> Any:
        def read(name: str, value: Value) -> Any:
            if value.size > MOST_FOLDED:
                raise LimitError(f"a shape or setting may have at most {MOST_FOLDED:,} elements")
            if not isinstance(value, Constant):
                state.from_shapes = state.has_exact_sizes
                return stage.read(name, value)
            return (value.data.astype(float) if value.dtype.kind == "f" else value.data).tolist()

        def setting(name: str) -> Any:
            return read(name, known.get(name, values[name]))

        attributes = support.attributes_of(node)
        if self._own.has(node):
            made = self._own.results(node, [values[name] if name else None for name in node.input], attributes)
            for name, value in zip(node.output, made, strict=False):
                if (declared := self._declared_types.get(name)) not in (None, value.dtype):
                    raise ArgumentError(f"its kernel gives {name!r} as {value.dtype}, but the model has {declared}")
            return made
        if node.op_type == "If":
            (condition,) = constant(setting(node.input[0])).data.ravel()
            branch = attributes["then_branch" if condition else "else_branch"]
            self._support.require(branch)
            values |= _own_weights(branch)
            return self._trace(branch, values, known, state, stage)
        if inlining.is_loop(node):
            loop = self._loops[tuple(node.output)]
            # Only a trip that is a stage may leave its values for later stages to find.
            scope = values if stage.earlier.loops.get(loop.name) is Progress.RUNNING else values.copy()
            scope |= _own_weights(loop.body)

            def trace_body(given: Sequence[Value]) -> list[Value]:
                scope.update(zip((each.name for each in loop.body.input), given, strict=True))
                results = self._trace(loop.body, scope, known, state, stage)
                state.for_shape = False
                name_nodes(node.name or loop.name)
                return results

            return loop.results([values[name] if name else None for name in node.input], stage, trace_body)
        operator = find_operator(node, self._opset)
        assert operator
        # Only shape arithmetic sees the contents of inputs, so that nothing else is worked out on the host.
        visible = known if state.for_shape else {}
        inputs = [
            (setting(name) if operator.input_name(n) in operator.settings else visible.get(name, values[name]))
            if name
            else None
            for n, name in enumerate(node.input)
        ]
        first = values.get(node.input[0]) if node.input else None
        if operator.ranks and first and first.rank not in operator.ranks:
            raise UnsupportedError(f"it is not supported on {first.rank} axes")
        extras: dict[str, Any] = {
            "opset": self._opset,
            "outputs": len(node.output),
            "input_type": first and first.dtype,
        }
        # Exporters repeat NonZero on one mask, and each reading costs a stage.
        count = (
            f"the true elements of {node.input[0]}" if node.op_type == "NonZero" else f"the size of {node.output[0]}"
        )
        extras["read"] = partial(read, count)
        options = {
            name: constant(to_array(x)) if isinstance(x, onnx.TensorProto) else x for name, x in attributes.items()
        }
        if key := self.random_keys.of_node.get(node.output[0]):
            options["seed"] = key
        results = operator.function(*inputs, **options, **{k: v for k, v in extras.items() if k in operator.parameters})
        return [results] if isinstance(results, Value) else results


def _has_kv_cache(graph: onnx.GraphProto, inputs: Sequence[str]) -> bool:
    """Whether a concatenation or an attention node makes an output from an input of four axes."""
    pasts = {x.name for x in graph.input if x.name in inputs and len(x.type.tensor_type.shape.dim) == 4}
    outputs = {each.name for inner in inlining.graphs_in(graph) for each in inner.output}
    nodes = list(inlining.nodes_in(graph))
    outputs.update(
        node.input[0] for node in reversed(nodes) if node.op_type == "Identity" and node.output[0] in outputs
    )
    return any(
        node.op_type.endswith(("Concat", "Attention"))
        and pasts.intersection(node.input)
        and outputs.intersection(node.output)
        for node in nodes
    )


def _own_weights(branch: onnx.GraphProto) -> dict[str, Value]:
    return {each.name: constant(to_array(each)) for each in branch.initializer if each.data_type in TYPES}


def _shape_of(declared: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    def extent(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return None if _UNKNOWN.fullmatch(dim.dim_param) else dim.dim_param

    tensor = declared.type.tensor_type
    return tuple(map(extent, tensor.shape.dim)) if tensor.HasField("shape") else None
