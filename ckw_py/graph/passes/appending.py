"""Finds the carried outputs that only add to the input that they feed, as a KV cache does."""

from collections.abc import Mapping, Sequence

from ckw_py.graph.passes.grouping import find_users, in_order
from ckw_py.graph.values import Call, Input, Value
from ckw_py.library.indexing.op import Append, Concat
from ckw_py.network import Cache
from ckw_py.sizes import capacity

# Of the room along the growing axis. Small size classes then share it, and rows stay aligned.
_UNIT = 32


def find_caches(outputs: Sequence[tuple[str, Value]], carry: Mapping[str, str]) -> dict[str, Cache]:
    """By the name of the output. `carry` gives the input that an output feeds."""
    caches, results = {}, [value for _, value in outputs]
    values = in_order(results) if carry else []
    users = find_users(values, results)
    # What writes over the end of its input waits until the run is known not to fail, so it cannot feed a check.
    for each in in_order(call.inputs[1] for call in checked_calls(values)):
        if isinstance(each, Call) and isinstance(each.op, Append):
            users.pop(each.inputs[0], None)
    for name, value in outputs:
        first, room = value, list(value.shape)
        if isinstance(value, Call) and (axis := _growing_axis(value, users)) is not None:
            first = value.inputs[0]
            room[axis] = -(-capacity(room[axis]) // _UNIT) * _UNIT
        if isinstance(first, Input) and first.name == carry.get(name):
            caches[name] = Cache(first.name, tuple(room), value.shape)
    return caches


def checked_calls(values: Sequence[Value]) -> list[Call]:
    """Those whose indices, their second input, make a run fail if they are out of range."""
    return [x for x in values if isinstance(x, Call) and x.indexed_extent is not None and x.inputs[1].size]


def _growing_axis(call: Call, users: Mapping[Value, set[Value | None]]) -> int | None:
    if isinstance(call.op, Append):  # It may write over the end of its input, which nothing else must read.
        return 2 if users.get(call.inputs[0]) == {call} and call.inputs.count(call.inputs[0]) == 1 else None
    return call.op.axis if isinstance(call.op, Concat) else None
