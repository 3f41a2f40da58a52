"""Work-items that only pad a launch to whole groups write nothing, so no write may depend on them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ckw_py.errors import AuthorError, Location
from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Op
from ckw_py.ir.passes.divergence import Divergence
from ckw_py.ir.statements import Block


class Write(NamedTuple):
    """A store or an atomic that padding skips."""

    tensor: str
    place: list[Expr]
    # Its values, its mask, and a witness of the way to it.
    rest: list[Expr]
    location: Location


class _ByOwnTile(Divergence):
    IDS = ("global_id",)


class _ByLane(Divergence):
    IDS = ("local_id",)

    def __init__(self, body: Block, local_ids: Collection[Expr]) -> None:
        self._is_first = [{each, build.index(0)} for each in local_ids]
        super().__init__(body)

    def _ends_at(self, node: Op) -> bool:
        # Picking the first work-item of a group is safe, as it is never padding.
        return super()._ends_at(node) or (node.name == "equal" and set(node.args) in self._is_first)


def check(writes: Sequence[Write], body: Block, local_ids: Collection[Expr]) -> None:
    """Refuses a write that the group shares out by local id, since the last group would do only part of it."""
    by_own_tile, by_lane = _ByOwnTile(body).varies, _ByLane(body, local_ids).varies
    for tensor, place, rest, location in writes:
        if by_lane(*place) or (by_lane(*rest) and not by_own_tile(*place)):
            raise AuthorError(
                f"this write to {tensor!r} is shared out by local id, but work-items that pad the launch to whole "
                "groups write nothing, so part of it would be lost; place it by the grid's origin or w.global_id, "
                "or avoid padding: give w.grid a sampler with layout= in place of group=, or w.launch a multiple of "
                "the group's size",
                location,
            )
