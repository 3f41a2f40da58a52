"""A run is cut into stages where the host needs a value that the device works out. Each stage is a network."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ckw_py.graph.passes import grouping
from ckw_py.graph.values import Input, Value, View
from ckw_py.onnx.inlining import graphs_in, nodes_in
from ckw_py.sizes import SizeClass

# A larger number is more likely to mean "to the end" than to be an extent.
_LARGEST_DIM = 2**30


class NotReadYetError(Exception):
    """Ends the tracing of a stage. The value is its first output."""

    def __init__(self, name: str, value: Value) -> None:
        self.name, self.value = name, value


@dataclass
class EarlierStages:
    """What they have left in one run, by name."""

    # Each number in these that could be an extent is one more dim, so that a plan serves a size class of it.
    read: dict[str, NDArray[Any]] = field(default_factory=dict)
    # The tensors that later nodes need.
    passed: dict[str, Any] = field(default_factory=dict)

    @property
    def dims(self) -> dict[Hashable, int]:
        return {dim: number for name in self.read for dim, number in self._numbers(name) if dim}

    @property
    def exact(self) -> tuple[tuple[Hashable, ...], ...]:
        """The other numbers, each with its place. As text, in which NaN equals itself."""
        return tuple((x, n, repr(y)) for x in self.read for n, (dim, y) in enumerate(self._numbers(x)) if not dim)

    @property
    def key(self) -> Hashable:
        """All that the next stage's network depends on, but for the values of the `dims`."""
        return tuple((name, data.shape) for name, data in self.read.items()), self.exact, *self.passed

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
    inputs: dict[str, Input] = field(default_factory=dict)

    def read(self, name: str, value: Value) -> Any:
        if name not in self.earlier.read:
            raise NotReadYetError(name, value)
        return self.earlier.setting(name, self.size_class)

    def passed_or(self, name: str, value: Value) -> Value:
        if name not in self.earlier.passed:
            return value
        return self.inputs.setdefault(name, Input(name, dtype=value.dtype, shape=value.shape))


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
