"""The table of operators. A function takes a node's inputs in order, and its attributes by name."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from onnx import NodeProto, helper

from ckw_py import dtypes

Function = TypeVar("Function", bound=Callable[..., Any])

TYPES: dict[int, dtypes.DType] = {helper.np_dtype_to_tensor_dtype(each.dtype): each for each in dtypes.ALL}


@dataclass(frozen=True)
class Operator:
    """The function may also ask by name for the model's `opset`, the number of `outputs` and the `input_type`.

    Or for `read`, which gives the numbers in one value that it has made.
    """

    function: Callable[..., Any]
    # Inputs that decide shapes or settings. They arrive as Python's lists and numbers.
    settings: Collection[str] = ()
    # Inputs of which only the shape and type matter.
    unread: Collection[str] = ()
    # The values that an attribute may take, where not all are supported.
    only: dict[str, Collection[Any]] = field(default_factory=dict)
    # Of the first input.
    ranks: Collection[int] | None = None
    most_outputs: int | None = None
    # Names any other use that is not supported, from the first input's type and the attributes and inputs by name.
    # An input is None unless it is a weight.
    lacks: Callable[[dict[str, Any], dtypes.DType | None], str | None] | None = None
    # Whether it can take part in shape arithmetic on the contents of inputs.
    folds: bool = True
    # False for onnxruntime's own operators, which no opset of ONNX's defines.
    is_standard: bool = True
    # For those: each result's type, or the position of the input whose type it has. The last holds for the rest.
    result_types: tuple[dtypes.DType | int, ...] = (0,)

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    def input_name(self, position: int) -> str:
        return self.parameters[min(position, len(self.parameters) - 1)]


OPERATORS: dict[str, Operator] = {}
# Forms with other inputs, and the opset that replaced each.
_EARLIER: dict[str, tuple[int, Operator]] = {}


def full_name(node: NodeProto) -> str:
    """As the table has it: with its domain, unless that is ONNX's own."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def find_operator(node: NodeProto, opset: int) -> Operator | None:
    replaced_in, earlier = _EARLIER.get(name := full_name(node), (0, None))
    return earlier if opset < replaced_in else OPERATORS.get(name)


def without(*names: str) -> Callable[[dict[str, Any], Any], str | None]:
    """The `lacks` of an operator for which these inputs are not supported."""
    return lambda given, _: " and ".join(f"with {name!r}" for name in names if name in given) or None


def single(setting: Any) -> Any:
    """Models often hold a scalar as a vector of one."""
    (number,) = setting if isinstance(setting, list) else [setting]
    return number


def operator(name: str, *, before: int = 0, **limits: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        if before:
            _EARLIER[name] = before, Operator(function, **limits)
        else:
            OPERATORS[name] = Operator(function, **limits)
        return function

    return register


def microsoft(name: str, **limits: Any) -> Callable[[Function], Function]:
    """Registers one of onnxruntime's own operators."""
    return operator(f"com.microsoft.{name}", is_standard=False, folds=False, **limits)
