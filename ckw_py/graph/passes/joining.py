"""Products of one input with several weights, such as attention's three projections, become one product."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ckw_py.graph import calls
from ckw_py.graph.passes.grouping import Group, find_groups, find_users, in_order, with_inputs
from ckw_py.graph.passes.matching import is_weight
from ckw_py.graph.values import Call, Value, constant, name_nodes
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.library.matmul.op import Matmul

_MOST_JOINED = 16


class _Projection(NamedTuple):
    product: Call
    bias: Value | None
    # The product, or its sum with the bias.
    result: Value


def join_projections(outputs: Sequence[Value]) -> list[Value]:
    values = in_order(outputs)
    groups = find_groups(values, find_users(values, outputs))
    sharing = defaultdict[Value, list[_Projection]](list)
    for value in values:
        if found := _projection(value, groups.get(value)):
            sharing[value.inputs[0]].append(found)
    sets = [each[n : n + _MOST_JOINED] for each in sharing.values() for n in range(0, len(each), _MOST_JOINED)]
    fellows = {projection.result: each for each in sets if len(each) > 1 for projection in each}
    rebuilt: dict[Value, Value] = {}
    for value in values:
        if value in fellows and value not in rebuilt:
            own = next(each for each in fellows[value] if each.result is value)
            rebuilt |= _joined(rebuilt[own.product.inputs[0]], fellows[value])
        elif value not in rebuilt:
            rebuilt[value] = with_inputs(value, rebuilt)
    return [rebuilt[each] for each in outputs]


def _projection(value: Value, group: Group | None) -> _Projection | None:
    """A product with more of an epilogue than a bias would lose it."""
    if not (isinstance(value, Call) and type(value.op) is Matmul and value.dtype.kind == "f" and value.size):
        return None
    weights, columns = value.inputs[1], value.shape[-1:]
    if weights.rank != 2 or not is_weight(weights) or columns[0] * value.dtype.itemsize % ALIGNMENT_BYTES:
        return None
    if group is None:
        return _Projection(value, None, value)
    step, *later = group.steps
    bias = step.inputs[-(step.inputs[0] is value)]
    is_bias = step.name == "add" and is_weight(bias) and bias.shape[-1:] == columns and bias.size == columns[0]
    return _Projection(value, bias.reshape(*columns), step) if is_bias and not later else None


def _joined(x: Value, projections: list[_Projection]) -> dict[Value, Value]:
    """Each one's result, as a part of the whole."""
    name_nodes(*dict.fromkeys(name for each in projections for name in (*each.product.nodes, *each.result.nodes)))
    whole = calls.matmul(x, calls.concat([each.product.inputs[1] for each in projections], 1))
    if any(each.bias for each in projections):
        nothing = constant(-0.0, x.dtype)  # Unlike 0.0, it changes no number.
        whole += calls.concat([each.bias or nothing.broadcast_to(each.result.shape[-1:]) for each in projections], 0)
    start = 0
    return {each.result: whole.part(-1, start, start := start + each.result.shape[-1]) for each in projections}
