"""A model that can be turned into a network for any shapes of its inputs. It needs no device."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from operator import index
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray

from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError, ModelError, UnsupportedError
from ckw_py.graph import building, patterns
from ckw_py.graph.values import Constant, Input, Value, constant, folding
from ckw_py.network import Network
from ckw_py.onnx import inlining, reading, support
from ckw_py.onnx.operators import OPERATORS
from ckw_py.onnx.operators.registry import TYPES
from ckw_py.target import Target


class Port(NamedTuple):
    """An input. An extent is a number, a name, or None for any; the shape is None if even the rank is free."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None


class Model:
    def __init__(self, outline: onnx.ModelProto, weights: dict[str, NDArray[Any]]) -> None:
        self._graph, self._opset = outline.graph, inlining.opset_of(outline)
        self._shape_values = support.find_shape_values(outline)
        if causes := support.find_unsupported(outline, self._shape_values, weights):
            raise UnsupportedError(f"the model needs what is not supported: {'; '.join(causes)}")
        self._weights = {name: constant(data, name=f"weight{n}") for n, (name, data) in enumerate(weights.items())}
        self.inputs = {each.name: _port(each) for each in self._graph.input if each.name not in weights}
        self.output_names = tuple(each.name for each in self._graph.output)
        # The inputs whose contents decide shapes, so that a network is made for those too.
        self.shape_inputs = [name for name in self.inputs if name in self._shape_values]

    @staticmethod
    def load(source: reading.Source) -> Model:
        return Model(*reading.read(source))

    def network(
        self, target: Target, shapes: Mapping[str, Sequence[int]], contents: Mapping[str, NDArray[Any]] | None = None
    ) -> Network:
        """An input whose shape the model fixes needs none in `shapes`. `contents` has the `shape_inputs`."""
        inputs = [
            Input(name, dtype=self.inputs[name].dtype, shape=shape) for name, shape in self._resolve(shapes).items()
        ]
        if missing := [name for name in self.shape_inputs if name not in (contents or {})]:
            raise UnsupportedError(f"the shapes within the model depend on the contents of the input {missing[0]!r}")
        known = {name: constant(data.copy()) for name, data in (contents or {}).items()}
        values: dict[str, Value] = {**self._weights, **{each.name: each for each in inputs}}
        outputs = self._trace(self._graph, values, known)
        return building.build(target, inputs, list(zip(self.output_names, outputs, strict=True)))

    def check_names(self, names: Any) -> None:
        if unknown := [name for name in names if name not in self.inputs]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}; its inputs are {list(self.inputs)}")

    def _resolve(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        self.check_names(shapes)
        resolved, named = {}, dict[str, tuple[int, str]]()
        for name, (_, declared) in self.inputs.items():
            try:
                shape = resolved[name] = tuple(map(index, shapes.get(name, declared)))  # type: ignore[arg-type]
            except TypeError:
                raise ArgumentError(f"the input {name!r} needs a shape of whole numbers that fits {declared}") from None
            wanted = shape if declared is None else declared
            differs = any(isinstance(want, int) and want != n for want, n in zip(wanted, shape, strict=False))
            if differs or len(shape) != len(wanted) or min(shape, default=0) < 0:
                raise ArgumentError(f"the input {name!r} has shape {shape}, but the model takes {declared}")
            for dim, extent in zip(wanted, shape, strict=True):
                if isinstance(dim, str) and named.setdefault(dim, (extent, name))[0] != extent:
                    raise ArgumentError(f"{dim!r} is {named[dim][0]} in {named[dim][1]!r}, but {extent} in {name!r}")
        return resolved

    def _trace(
        self, graph: onnx.GraphProto, values: MutableMapping[str, Value], known: dict[str, Constant]
    ) -> list[Value]:
        for node in graph.node:
            try:
                with folding(everything=not self._shape_values.isdisjoint(node.output)):
                    results = self._results(node, values, known)
            except (ModelError, ValueError, IndexError, TypeError, ArithmeticError, MemoryError) as error:
                # Besides our own refusals, these come from settings that contradict the shapes.
                kind = type(error) if isinstance(error, ArgumentError | ModelError) else ModelError
                raise kind(f"{inlining.origin_of(node)} {support.label(node)}: {reading.one_line(error)}") from error
            values.update(zip(node.output, map(patterns.recognise, results), strict=False))
        if missing := [each.name for each in graph.output if each.name not in values]:
            raise ModelError(f"the model is not valid: nothing makes its output {missing[0]!r}")
        return [values[each.name] for each in graph.output]

    def _results(self, node: onnx.NodeProto, values: MutableMapping[str, Value], known: dict[str, Constant]) -> Any:
        def setting(name: str) -> Any:
            value = known.get(name, values[name])
            if not isinstance(value, Constant):
                raise UnsupportedError(f"it is not supported unless {name!r} follows from shapes and constants")
            return (value.data.astype(float) if value.dtype.kind == "f" else value.data).tolist()

        attributes = support.attributes_of(node)
        if node.op_type == "If":
            (condition,) = constant(setting(node.input[0])).data.ravel()
            branch = attributes["then_branch" if condition else "else_branch"]
            own: dict[str, Value] = {each.name: constant(reading.to_array(each)) for each in branch.initializer}
            return self._trace(branch, ChainMap(own, values), known)
        operator = OPERATORS[node.op_type]
        # Only shape arithmetic sees the contents of inputs, so that nothing else is worked out on the host.
        visible = known if not self._shape_values.isdisjoint(node.output) else {}
        inputs = [
            (setting(name) if operator.input_name(n) in operator.settings else visible.get(name, values[name]))
            if name
            else None
            for n, name in enumerate(node.input)
        ]
        first = values.get(node.input[0]) if node.input else None
        if operator.ranks and first and first.rank not in operator.ranks:
            raise UnsupportedError(f"it is not supported on {first.rank} axes")
        extras = {"opset": self._opset, "outputs": len(node.output), "input_type": first and first.dtype}
        options = {
            name: constant(reading.to_array(x)) if isinstance(x, onnx.TensorProto) else x
            for name, x in attributes.items()
        }
        results = operator.function(*inputs, **options, **{k: v for k, v in extras.items() if k in operator.parameters})
        return [results] if isinstance(results, Value) else results


def _port(declared: onnx.ValueInfoProto) -> Port:
    tensor = declared.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?") or None
        for dim in tensor.shape.dim
    )
    return Port(TYPES[tensor.elem_type], shape if tensor.HasField("shape") else None)
