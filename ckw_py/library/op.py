"""What every operator is."""

import re
from abc import ABC, abstractmethod
from math import prod
from typing import Any, ClassVar, NamedTuple

from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.ir.variant import SIZE_LIMIT
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.planning import Planner
from ckw_py.plan import Operand, Plan
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target


class TensorType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


class Op(ABC):
    """A frozen dataclass whose fields are the operator's attributes.

    The eager call, the graph, the tuner and the exporter all use this one object. An Op with a field `epilogue` takes a
    `Fusion` there, and that function's operands as further arrays.
    """

    # Whether a result had best lie in memory as the first input does. Otherwise it is C order.
    keeps_order: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """In messages and in the tuning file."""
        return re.sub("(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @abstractmethod
    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        """By names that begin with "out". This raises ArgumentError for inputs that do not fit."""

    @abstractmethod
    def schedule(self, planner: Planner, arrays: Arrays, out: Array, /) -> None:
        """Adds the steps. Any further results follow `out`, and not all are empty."""

    def configurations(self, target: Target, arrays: Arrays) -> list[Any]:
        """None, which stands for the default, and then what else the tuner may try."""
        self._plan(planner := Planner(target), arrays)
        return [None, *dict.fromkeys(planner.alternatives() if planner.steps else ())]

    def plan(self, target: Target, arrays: Arrays, configuration: Any = None) -> Plan:
        """`arrays` has the inputs, and any results whose memory is given."""
        return self._plan(Planner(target, configuration), arrays)

    def _plan(self, planner: Planner, arrays: Arrays) -> Plan:
        inputs = {name: each for name, each in arrays.items() if not name.startswith("out")}
        results = []
        for name, (dtype, shape) in self.results(inputs).items():
            if max(map(capacity, (*shape, prod(shape)))) > SIZE_LIMIT:
                raise LimitError(f"the result would have shape {shape}, past the limit of {SIZE_LIMIT} elements")
            results.append(out := arrays.get(name) or Array.fresh(name, dtype, shape))
            if (out.dtype, out.shape) != (dtype, shape):
                raise ArgumentError(
                    f"{name!r} is {out.dtype} of shape {out.shape}, but must be {dtype} of shape {shape}"
                )
        if not all(0 in each.shape for each in results):
            self.schedule(planner, inputs, *results)
        operands = [Operand(each.name, each.dtype, each.shape, "input", each.strides) for each in inputs.values()]
        operands += [Operand(each.name, each.dtype, each.shape, "output", each.strides) for each in results]
        return Plan(self.name, tuple(operands), tuple(planner.steps), tuple(planner.temporaries))


def single(dtype: DType, shape: tuple[int, ...]) -> dict[str, TensorType]:
    return {"out": TensorType(dtype, shape)}
