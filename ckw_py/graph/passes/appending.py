"""Finds the carried outputs that only add to the input that they feed, as a KV cache does."""

from collections.abc import Mapping, Sequence

from ckw_py.graph.values import Call, Input, Value
from ckw_py.library.indexing.op import Concat
from ckw_py.network import Cache
from ckw_py.sizes import capacity

# Of the room along the growing axis. Small size classes then share it, and rows stay aligned.
_UNIT = 32


def find_caches(outputs: Sequence[tuple[str, Value]], carry: Mapping[str, str]) -> dict[str, Cache]:
    """By the name of the output. `carry` gives the input that an output feeds."""
    caches = {}
    for name, value in outputs:
        first, room = value, list(value.shape)
        if isinstance(value, Call) and isinstance(value.op, Concat):
            first, axis = value.inputs[0], value.op.axis
            room[axis] = -(-capacity(room[axis]) // _UNIT) * _UNIT
        if isinstance(first, Input) and first.name == carry.get(name):
            caches[name] = Cache(first.name, tuple(room), value.shape)
    return caches
