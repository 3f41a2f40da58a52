"""Moves reshapes and transposes past elementwise steps, so that those steps can join what came before the views."""

from collections.abc import Sequence
from dataclasses import replace

from ckw_py.graph.passes.grouping import find_users, in_order, with_inputs
from ckw_py.graph.values import Call, Map, Value, View
from ckw_py.library.arrays import Array, inverse_order

# Views pile up as steps pass them. Without a limit, a long chain would take quadratic time and overflow the stack.
_MOST_VIEWS = 8


def sink_views(outputs: Sequence[Value]) -> list[Value]:
    values = in_order(outputs)
    users = find_users(values, outputs)
    rebuilt: dict[Value, Value] = {}
    for value in values:
        inputs = tuple(rebuilt[each] for each in value.inputs)
        if isinstance(value, View) and value.is_reversible:
            rebuilt[value] = _redone(value, *inputs)
        else:
            rebuilt[value] = with_inputs(value, rebuilt)
        if isinstance(step := rebuilt[value], Map) and isinstance(value, Map) and value.size:
            places = [n for n, each in enumerate(inputs) if each.shape == value.shape and _can_be_joined(each)]
            # What is also read in parts, as by a rotary embedding, is stored anyway.
            places = [n for n in places if not any(map(_is_part, users[value.inputs[n]]))]
            if places:  # A residual has other users, and so cannot be joined.
                rebuilt[value] = _sunk(step, min(places, key=lambda n: len(users[value.inputs[n]])))
    return [rebuilt[each] for each in outputs]


def _sunk(step: Map, place: int) -> Value:
    """The step, taken before the views of one of its inputs, as far as the other inputs allow."""
    view = step.inputs[place]
    if not isinstance(view, View):
        return step
    inputs = [view.inputs[0] if each is view else _undone(view, each) for each in step.inputs]
    if None in inputs:
        return step
    return _redone(view, _sunk(replace(step, inputs=tuple(filter(None, inputs)), shape=view.inputs[0].shape), place))


def _is_part(value: Value | None) -> bool:
    return isinstance(value, View) and value.kind == "part"


def _can_be_joined(value: Value) -> bool:
    for _ in range(_MOST_VIEWS):
        if isinstance(value, View) and value.is_reversible:
            (value,) = value.inputs
    return isinstance(value, Map) or (isinstance(value, Call) and value.takes_epilogue)


def _redone(view: View, value: Value) -> Value:
    return value.reshape(*view.shape) if view.kind == "reshape" else value.transpose(*view.detail)


def _undone(view: View, operand: Value) -> Value | None:
    """What broadcasts to the view's input as `operand` does to the view, if anything can."""
    if operand.size == 1:
        return operand.reshape()
    if view.kind == "transpose":
        ranked = operand.reshape(*[1] * (view.rank - operand.rank), *operand.shape)
        return ranked.transpose(*inverse_order(view.detail))
    spread = Array.fresh("", operand.dtype, operand.shape).broadcast_to(view.shape).reshaped(view.inputs[0].shape)
    return operand.reshape(*spread.without_repeats().shape) if spread else None
