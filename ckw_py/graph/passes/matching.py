"""Takes values apart, for the passes that look for patterns."""

from collections.abc import Iterator

from ckw_py.graph.passes.grouping import in_order
from ckw_py.graph.values import Call, Constant, Map, Value, View, has_sizes, number_in
from ckw_py.library.indexing.op import Concat
from ckw_py.library.normalisation.op import Normalise
from ckw_py.library.reduction.op import Reduce


def operands_of(value: Value | None, name: str) -> Iterator[tuple[Value, Value]]:
    """Both orders of the inputs, if `value` is that step."""
    if isinstance(value, Map) and value.name == name:
        first, second = value.inputs
        yield from ((first, second), (second, first))


def argument_of(value: Value | None, name: str) -> Value | None:
    """The input, if `value` is that step, or that operator over the last axis."""
    if isinstance(value, Call) and axes_of(value) != (value.rank - 1,):
        return None
    return value.inputs[0] if isinstance(value, Map | Call) and value.name == name else None


def axes_of(call: Call) -> tuple[int, ...]:
    return call.op.axes if isinstance(call.op, Reduce) else (call.op.axis,) if isinstance(call.op, Normalise) else ()


def factors_of(value: Value, most: int = 4) -> tuple[float, list[Value]]:
    """A product as one number and its other factors."""
    if (number := number_in(value)) is not None:
        return number, []
    if most and isinstance(value, Map) and value.name == "multiply":
        (first, these), (second, those) = (factors_of(each, most - 1) for each in value.inputs)
        return first * second, these + those
    if most and isinstance(value, Map) and value.name == "divide" and (divisor := number_in(value.inputs[1])):
        number, factors = factors_of(value.inputs[0], most - 1)
        return number / divisor, factors
    return 1.0, [value]


def is_weight(value: Value) -> bool:
    """Or weights that were reshaped, transposed or joined."""
    return _may_be_weight(value) and all(
        _may_be_weight(source) for each in in_order([value], _may_be_weight) for source in each.inputs
    )


def _may_be_weight(value: Value) -> bool:
    if isinstance(value, Constant):
        return not (value.varies or has_sizes(value))
    return value.is_reversible if isinstance(value, View) else isinstance(value, Call) and isinstance(value.op, Concat)
