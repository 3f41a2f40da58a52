"""Where each of a graph's values lies in memory."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.graph.values import Call, Constant, Shape, Value, View, has_sizes
from ckw_py.library.arrays import Array, in_memory_order, inverse_order, merged
from ckw_py.library.indexing.kernels import write_number
from ckw_py.library.indexing.op import Concat
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import any_free, capacity

# Concatenations that lie in each other. A longer chain, as an unrolled loop makes, is copied now and then.
_MOST_NESTED = 32


class Memory:
    def __init__(self, planner: Planner, users: Mapping[Value, set[Value | None]]) -> None:
        self._planner, self._users = planner, users
        self.weights: dict[str, NDArray[Any]] = {}
        # Those that have their place. A concatenation gets it with its first part.
        self.arrays: dict[Value, Array] = {}
        # Where the network's outputs must end up.
        self.results: dict[Value, Array] = {}

    def array(self, value: Value) -> Array:
        """Of a value that has been made, a weight, or a view of either."""
        views = []
        while value not in self.arrays and isinstance(value, View):
            views.append(value)
            (value,) = value.inputs
        if value not in self.arrays:
            assert isinstance(value, Constant)
            self.arrays[value] = self._weight(value)
        array = self.arrays[value]
        for view in reversed(views):
            array = self.arrays[view] = self._viewed(array, view)
        return array

    def place(self, value: Value, order: Sequence[int], is_free: bool, may_be_part: bool = True) -> Array:
        """Memory that suits an output, a concatenation or a later reshape.

        `order` has the axes as they had best lie, slowest first. Unless it `is_free`, the fastest axis stays so.
        """
        if value not in self.arrays:
            self.arrays[value] = self._chosen(value, order, is_free, _MOST_NESTED if may_be_part else 0)
        return self.arrays[value]

    def parts(self, joined: Call) -> list[tuple[Value, Array]]:
        """Each input of a concatenation that has its place, and where that goes."""
        assert isinstance(joined.op, Concat)
        whole, axis, start = self.arrays[joined], joined.op.axis, 0
        return [(part, whole.part(axis, start, start := start + part.shape[axis])) for part in joined.inputs]

    def claim_stretches(self, row: Value, concatenations: Iterable[Call]) -> list[tuple[int, Array]]:
        """Their parts that are neighbours in `row`: where each starts there, and its place as a matrix.

        The caller must write these places. A concatenation gives at most one.
        """
        whole, found = self.arrays[row], list[tuple[int, Array]]()
        for part, target in (each for joined in concatenations for each in self.parts(joined)):
            source = _viewed_in_place(part, row, whole)
            is_taken = target.name in (whole.name, *(each.name for _, each in found))
            if not source or is_taken or part.size < 2 or whole.strides[-1] != 1:
                continue
            line, (_, matrix) = source.reshaped((part.size,)), merged([source, target], range(part.rank))
            if line and line.strides == (1,) and len(matrix.shape) <= 2:
                self.arrays[part] = target
                found.append((source.offset - whole.offset, matrix.with_rank(2)))
        return found

    def _chosen(self, value: Value, order: Sequence[int], is_free: bool, nesting: int) -> Array:
        views, last = [], value
        while isinstance(user := self._sole_user(last), View) and user.is_reversible:
            views.append(last := user)
        wanted = self.results.get(last)
        if nesting and isinstance(user, Call) and self._may_lie_in(user, last, is_free):
            if user not in self.arrays:
                self.arrays[user] = self._chosen(user, _order_after(views, order), False, nesting - 1)
            wanted = dict(self.parts(user))[last]
            # An operator's kernels may depend on the exact offset, and are slower on rows that are not aligned.
            in_order = wanted.take([*in_memory_order(wanted, range(last.rank))])
            wanted = wanted if is_free or (in_order.moves_in_vectors and not any_free(wanted.offset)) else None
        if not wanted and any(view.kind == "reshape" for view in views):
            wanted = Array.fresh("", value.dtype, last.shape)
        whole: Any = wanted
        for view in reversed(views):
            if wanted and view.kind == "reshape":
                wanted = wanted.reshaped(view.inputs[0].shape)
            elif wanted:
                wanted = wanted.take([*inverse_order(view.detail)])
        fastest = [axis for axis in order if value.shape[axis] > 1][-1:]
        if wanted and (is_free or all(wanted.strides[axis] == 1 for axis in fastest)):
            if wanted.name:
                self.arrays[last] = whole
                return wanted
            order = in_memory_order(wanted, range(value.rank))
        return self._temporary(value.dtype, value.shape, order, may_pad=not wanted)

    def _may_lie_in(self, user: Call, part: Value, is_free: bool) -> bool:
        """The part that comes first decides the order of the whole, so it must be the largest or have a reason."""
        if not isinstance(user.op, Concat) or user.inputs.count(part) > 1:
            return False
        return user in self.arrays or not is_free or all(capacity(x.size) <= capacity(part.size) for x in user.inputs)

    def _sole_user(self, value: Value) -> Value | None:
        return next(iter(users)) if len(users := self._users[value]) == 1 else None

    def _weight(self, value: Constant) -> Array:
        if has_sizes(value):  # These are passed at launch.
            array = self._temporary(value.dtype, value.shape, range(value.rank), False)
            for at, number in enumerate(value.data.flat):
                self._planner.run(
                    recorded(write_number, value.dtype), out=array.take([])._replace(offset=at), value=number
                )
            return array
        data, name = np.asarray(value.data, order="C"), value.name
        if not name:
            contents = repr((value.dtype, value.shape)).encode() + data.tobytes()
            name = f"constant_{hashlib.sha256(contents).hexdigest()[:32]}"
        self.weights[name] = data
        return Array.fresh(name, value.dtype, value.shape)._replace(is_constant=True)

    def _viewed(self, array: Array, view: View) -> Array:
        if viewed := view.of(array):
            return viewed
        self._planner.map(copy := self._temporary(view.dtype, array.shape, range(len(array.shape)), False), array)
        return Array.fresh(copy.name, view.dtype, view.shape)._replace(is_constant=array.is_constant)

    def _temporary(self, dtype: dtypes.DType, shape: Shape, order: Sequence[int], may_pad: bool) -> Array:
        """Padding aligns rows of any length."""
        stored = tuple(shape[axis] for axis in order)
        pads = may_pad and len(shape) > 1 and any_free(stored[-1])
        return self._planner.temporary("value", dtype, stored, pad_rows=pads).take([*inverse_order(order)])


def shared_order(arrays: Sequence[Array], rank: int) -> list[int]:
    """The order in memory of the largest array, so that a result is written as that is read."""
    largest = max((each.without_repeats().with_rank(rank) for each in arrays), key=lambda x: capacity(prod(x.shape)))
    varying = [axis for axis, extent in enumerate(largest.shape) if extent > 1]
    moved = iter(in_memory_order(largest, varying))
    return [next(moved) if axis in varying else axis for axis in range(rank)]


def _viewed_in_place(value: Value, base: Value, array: Array) -> Array | None:
    """Where `value` lies, if it is a view of `base` that strides can express."""
    if not isinstance(value, View):
        return array if value is base else None
    viewed = _viewed_in_place(value.inputs[0], base, array)
    return viewed and value.of(viewed)


def _order_after(views: Sequence[View], order: Sequence[int]) -> Sequence[int]:
    for view in views:
        if view.kind == "transpose":
            order = [view.detail.index(axis) for axis in order]
            continue
        stored = Array.fresh("", view.dtype, tuple(view.inputs[0].shape[axis] for axis in order))
        viewed = view.of(stored.take([*inverse_order(order)]))
        order = shared_order([viewed], view.rank) if viewed else range(view.rank)
    return order
