"""A driver may allow a built kernel a smaller group than the device has. The work is then planned again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from typing import TypeVar

from ckw_py.errors import LimitError
from ckw_py.network import Network
from ckw_py.plan import Plan
from ckw_py.targets.target import Target

_T = TypeVar("_T")
_Planned = TypeVar("_Planned", Plan, Network)


class GroupTooLargeError(LimitError):
    """The kernel of this name, with groups of `size`, was built and is `allowed` fewer."""

    kernel: str
    size: int
    allowed: int

    @staticmethod
    def of(kernel: str, size: int, allowed: int, target: Target) -> "GroupTooLargeError":
        error = GroupTooLargeError(
            f"{kernel} needs a work-group of {size} items, but as built for {target.name} it allows {allowed}; "
            "use a smaller group or smaller tiles"
        )
        error.kernel, error.size, error.allowed = kernel, size, allowed
        return error


@dataclass
class GroupLimits:
    """What the driver has allowed, by kernel name and planned size. Plans with no such kernel keep their groups."""

    _allowed: dict[tuple[str, int], int] = field(default_factory=dict)

    def plan(self, target: Target, make: Callable[[Target], _Planned]) -> _Planned:
        """The first plan, for ever smaller groups, that has no kernel which was refused."""
        while True:
            plan = make(target)
            limit = min((self._allowed[each] for each in _groups(plan) if each in self._allowed), default=None)
            if limit is None or limit >= target.max_group_size:
                return plan
            target = replace(target, max_group_size=limit)

    def retry(self, build: Callable[[], _T]) -> _T:
        """`build` plans by way of `plan`. It is called until the driver takes its kernels, or refuses one twice."""
        refused = set()
        while True:
            try:
                return build()
            except GroupTooLargeError as error:
                if (key := (error.kernel, error.size)) in refused:
                    raise
                refused.add(key)
                self._allowed[key] = error.allowed


def _groups(work: Plan | Network) -> list[tuple[str, int]]:
    """Each kernel's name, with the size of its groups."""
    plans = [work.plan, *work.setup] if isinstance(work, Network) else [work]
    return [(step.kernel.name, prod(step.kernel.launch.group or ())) for plan in plans for step in plan.steps]
