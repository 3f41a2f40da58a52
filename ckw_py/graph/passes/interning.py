"""Finds the values that a model works out more than once, as it may the same mask for every layer."""

from collections.abc import Hashable, Sequence

from ckw_py.graph.passes.grouping import find_users, in_order, with_inputs
from ckw_py.graph.values import Constant, Map, Value, View, has_sizes
from ckw_py.sizes import identity

# Of a constant that is compared by its contents.
_MOST_ELEMENTS = 64


def intern_values(outputs: Sequence[Value]) -> list[Value]:
    values = in_order(outputs)
    users = find_users(values, outputs)
    # A step that feeds other steps costs less to repeat in their kernel than to store.
    feeds_steps: set[Value] = set()
    for value in reversed(values):
        if any(isinstance(user, Map) or (isinstance(user, View) and user in feeds_steps) for user in users[value]):
            feeds_steps.add(value)
    kinds, numbers = dict[Hashable, int](), dict[Value, int]()
    shared, rebuilt = dict[int, Value](), dict[Value, Value]()
    for value in values:
        number = numbers[value] = kinds.setdefault(_kind(value, tuple(map(numbers.get, value.inputs))), len(kinds))
        made = with_inputs(value, rebuilt)
        rebuilt[value] = made if value in feeds_steps else shared.setdefault(number, made)
    return [rebuilt[each] for each in outputs]


def _kind(value: Value, inputs: Hashable) -> Hashable:
    """Equal for values that are sure to be equal."""
    if isinstance(value, View):
        return value.kind, inputs, identity(value.shape), identity(value.detail or ())
    if isinstance(value, Map):
        return value.name, inputs, value.dtype
    if isinstance(value, Constant) and value.size <= _MOST_ELEMENTS and not (value.varies or has_sizes(value)):
        return value.dtype, value.shape, value.data.tobytes()
    return value
