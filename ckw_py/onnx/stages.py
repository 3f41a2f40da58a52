"""A run is cut into stages where the host needs a value that the device works out. Each stage is a network."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ckw_py.dtypes import BY_NUMPY
from ckw_py.graph.passes import grouping
from ckw_py.graph.values import Input, Value, View
from ckw_py.onnx.inlining import graphs_in, nodes_in
from ckw_py.sizes import SizeClass

# A larger number is more likely to mean "to the end" than to be an extent.
_LARGEST_DIM = 2**30


class StageEndError(Exception):
    """Ends the tracing of a stage. If it `passes_on`, the tensors that later nodes need follow these `outputs`."""

    def __init__(self, outputs: list[tuple[str, Value]], passes_on: bool = True) -> None:
        self.outputs, self.passes_on = outputs, passes_on


# Of a loop that is not unrolled.
Progress = Enum("Progress", ["RUNNING", "DONE", "SKIPPED"])
# Of a tensor that a loop has made: that of the loop's initial value, or one more dim.
Extent = Enum("Extent", ["INITIAL", "FREE"])


@dataclass
class EarlierStages:
    """What they have left in one run, by name."""

    # Each number in these that could be an extent is one more dim, so that a plan serves a size class of it.
    read: dict[str, NDArray[Any]] = field(default_factory=dict)
    # The tensors that later nodes need.
    passed: dict[str, Any] = field(default_factory=dict)
    loops: dict[str, Progress] = field(default_factory=dict)
    # The type and extents of each passed tensor that a loop has made, which tracing cannot tell.
    forms: dict[str, tuple[np.dtype[Any], tuple[Extent | int, ...]]] = field(default_factory=dict)

    def copy(self) -> EarlierStages:
        return EarlierStages(self.read.copy(), self.passed.copy(), self.loops.copy(), self.forms.copy())

    def add_from_loop(self, name: str, array: Any, extents: tuple[Extent | int, ...]) -> None:
        self.passed[name], self.forms[name] = array, (array.dtype, extents)

    @property
    def dims(self) -> dict[Hashable, int]:
        dims = {dim: number for name in self.read for dim, number in self._numbers(name) if dim}
        for name, (_, extents) in self.forms.items():
            shape = self.passed[name].shape
            dims |= {("extent", name, axis): shape[axis] for axis, x in enumerate(extents) if x is Extent.FREE}
        return dims

    @property
    def exact(self) -> tuple[tuple[Hashable, ...], ...]:
        """The other numbers, each with its place. As text, in which NaN equals itself."""
        return tuple((x, n, repr(y)) for x in self.read for n, (dim, y) in enumerate(self._numbers(x)) if not dim)

    @property
    def key(self) -> Hashable:
        """All that the next stage's network depends on, but for the values of the `dims`."""
        shapes = tuple((name, data.shape) for name, data in self.read.items())
        return shapes, self.exact, tuple(self.loops.items()), tuple(self.forms.items()), *self.passed

    def setting(self, name: str, size_class: SizeClass) -> Any:
        numbers = [size_class.dims[dim] if dim else number for dim, number in self._numbers(name)]
        return np.array(numbers, object).reshape(self.read[name].shape).tolist()

    def _numbers(self, name: str) -> Iterator[tuple[Hashable, Any]]:
        for place, number in enumerate(self.read[name].ravel().tolist()):
            yield ("read", name, place) if type(number) is int and 0 <= number <= _LARGEST_DIM else None, number


@dataclass
class Stage:
    """While it is traced. That starts at the model's first node, but what is passed in is not worked out again."""

    earlier: EarlierStages
    size_class: SizeClass
    is_export: bool = False
    inputs: dict[str, Input] = field(default_factory=dict)
    # The nodes that unrolling has added.
    unrolled: int = 0

    def read(self, name: str, value: Value) -> Any:
        if name not in self.earlier.read:
            raise StageEndError([(name, value)])
        return self.earlier.setting(name, self.size_class)

    def passed_or(self, name: str, value: Value) -> Value:
        if name not in self.earlier.passed:
            return value
        return self.inputs.setdefault(name, Input(name, dtype=value.dtype, shape=value.shape))

    def from_loop(self, name: str, initial: Value | None = None) -> Value:
        dtype, extents = self.earlier.forms[name]

        def extent(axis: int, form: Extent | int) -> int:
            if isinstance(form, int):
                return form
            return (
                initial.shape[axis]
                if initial and form is Extent.INITIAL
                else self.size_class.dims["extent", name, axis]
            )

        shape = tuple(extent(*each) for each in enumerate(extents))
        return self.inputs.setdefault(name, Input(name, dtype=BY_NUMPY[dtype], shape=shape))


def to_pass_on(graph: onnx.GraphProto, values: Mapping[str, Value]) -> list[tuple[str, Value]]:
    """Of the values so far, those that the rest of the model reads, and that take work in each run."""
    wanted = [
        name for node in nodes_in(graph) if values.keys().isdisjoint(filter(None, node.output)) for name in node.input
    ]
    wanted += [each.name for inner in graphs_in(graph) for each in inner.output]
    live = {name: values[name] for name in wanted if name and name in values}
    from_inputs, computed = set[Value](), set[Value]()
    for value in grouping.in_order(live.values()):
        if isinstance(value, Input):
            from_inputs.add(value)
        elif not from_inputs.isdisjoint(value.inputs):
            from_inputs.add(value)
            if not isinstance(value, View) or value.inputs[0] in computed:
                computed.add(value)
    return [(name, value) for name, value in live.items() if value in computed]
