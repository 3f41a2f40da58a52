"""The norm of a single token moves into the products that read it, on a GPU, where its launch is all that it costs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ckw_py import dtypes
from ckw_py.graph import elements
from ckw_py.graph.passes.grouping import Group, find_groups, find_users, in_order, with_inputs
from ckw_py.graph.passes.matching import is_weight
from ckw_py.graph.values import Call, Value, View
from ckw_py.library.matmul.normalised import NormalisedMatvec
from ckw_py.library.matmul.op import Matmul
from ckw_py.library.normalisation.op import Normalise
from ckw_py.sizes import any_free

# Memory bounds a product with more weights than this, and the norm's arithmetic in every group would show.
_MOST_WEIGHT_BYTES = 2**24
_LONGEST_ROW, _MOST_OPERANDS = 8192, 2


def fuse_norms(outputs: Sequence[Value]) -> list[Value]:
    values = in_order(outputs)
    users = find_users(values, outputs)
    groups, norms = find_groups(values, users), dict[Value | None, Group]()
    for value in values:
        group = groups.get(value) or Group([], value if isinstance(value, Call) else None)
        if value is (group.head, *group.steps)[-1] and _is_norm_of_a_row(group):
            readers = list(_readers(value, users))
            if all(_is_small_product(*each) for each in readers):
                norms |= {user: group for _, user in readers}
    rebuilt: dict[Value, Value] = {}
    for value in values:
        made = with_inputs(value, rebuilt)
        rebuilt[value] = _fused(made, norms[value], rebuilt) if value in norms else made
    return [rebuilt[each] for each in outputs]


def _operands(group: Group) -> list[Value]:
    return [each for each in group.inputs if each is not group.head]


def _is_norm_of_a_row(group: Group) -> bool:
    head, operands = group.head, _operands(group)
    if not (head and isinstance(head.op, Normalise) and head.op.kind != "softmax") or any_free(*head.shape):
        return False
    is_row = 1 < head.size == head.shape[-1] <= _LONGEST_ROW and head.op.axis == head.rank - 1
    return is_row and head.dtype is not dtypes.f64 and len(operands) <= _MOST_OPERANDS


def _readers(value: Value, users: Mapping[Value, set[Value | None]]) -> Iterator[tuple[Value, Value | None]]:
    """Each user that is no reshape, after what it reads."""
    for user in users[value]:
        yield from _readers(user, users) if isinstance(user, View) and user.kind == "reshape" else [(value, user)]


def _is_small_product(row: Value, user: Value | None) -> bool:
    if not (isinstance(user, Call) and type(user.op) is Matmul and row.dtype.kind == "f" and row.dtype.itemsize <= 4):
        return False
    a, b = user.inputs
    is_small = is_weight(b) and b.rank == 2 and 0 < b.size * b.dtype.itemsize <= _MOST_WEIGHT_BYTES
    return is_small and a is row and a.size == a.shape[-1]


def _fused(product: Value, group: Group, rebuilt: Mapping[Value, Value]) -> Value:
    head, operands, (a, b) = group.head, _operands(group), product.inputs
    assert isinstance(product, Call) and head and isinstance(head.op, Normalise)
    norm = replace(head.op, epilogue=elements.fuse(group.steps, [head, *operands]) if group.steps else None)
    inputs = rebuilt[head.inputs[0]].reshape(*a.shape), b, *(rebuilt[each] for each in operands)
    roles = "a", "b", *(f"norm{n}" for n in range(len(operands)))
    nodes = [name for each in (head, *group.steps, product) for name in each.nodes]
    return replace(product, op=NormalisedMatvec(norm=norm), inputs=inputs, roles=roles, nodes=nodes)
