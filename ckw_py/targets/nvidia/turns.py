"""Ping-pong: warp groups take turns at the tensor cores, so that one's products run during another's arithmetic.

Left alone they keep in step, and the tensor cores stand idle while all of them work out a softmax.
"""

from collections.abc import Sequence
from dataclasses import replace

from ckw_py.dtypes import u32
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Call, For, If, Jump, Product, Stage, Statement, flatten
from ckw_py.targets.nvidia.ptx import WARP_GROUP, ptx

# The group's barrier is 0, and the workers' is 1.
_FIRST_BARRIER = 2


def take_turns(loop: For, stages: list[Stage], workers: int) -> Sequence[Statement]:
    """A turn lasts from the start of a step's last product until the next step's first has been started."""
    count, body = workers // WARP_GROUP, list(loop.body)
    products = [(at, each) for at, each in enumerate(body) if type(each) is Product and each.wait]
    if count < 2 or len(products) < 2 or _may_wait_for_others(loop, stages):
        return [loop]
    own = build.apply("floor_divide", build.param("local_id", ""), WARP_GROUP)
    wait, hand_on = (
        _barrier("turn_wait", own),
        _barrier("turn_pass", build.apply("remainder", build.add(own, 1), count)),
    )
    (first_at, first), (last_at, last) = products[0], products[-1]
    # The last product's operands are made ready before the turn.
    ready = next(at for at, each in enumerate(last.start) if isinstance(each, Call))
    body[first_at] = replace(first, start=(*first.start, hand_on))
    body[last_at] = replace(last, start=(*last.start[:ready], wait, *last.start[ready:]))
    # The last warp group opens the round, and the first closes it, so that each arrival meets one wait.
    is_first, is_last = (build.apply("equal", own, each) for each in (0, count - 1))
    return [If(is_last, (hand_on,)), wait, replace(loop, body=tuple(body)), hand_on, If(is_first, (wait,))]


def _barrier(section: str, warp_group: Expr) -> Statement:
    return ptx(section, build.cast(build.add(warp_group, _FIRST_BARRIER), u32))


def _may_wait_for_others(loop: For, stages: list[Stage]) -> bool:
    """Which a warp group must not do in its own turn: at a barrier, for a ring's only slot, or for an inner turn."""
    meets = any(isinstance(x, Call) and x.name in ("worker_barrier", "turn_wait") for x in flatten(loop.body))
    waits = sum(isinstance(x, Call) and x.name == "signal_wait" for x in flatten(loop.body))
    leaves = any(type(each) is Jump for each in flatten(loop.body))
    return meets or leaves or waits > len(stages) or any(each.ring.slots < 2 for each in stages)
