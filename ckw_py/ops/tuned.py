"""Where operators meet the tuner."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ckw_py.library.planning import Array
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.tuning import searching, winners
from ckw_py.tuning.problem import Problem
from ckw_py.tuning.trials import MISFITS


class Work(NamedTuple):
    """A plan function, its arguments, and the plan that it makes of them."""

    planner: Callable[..., Plan]
    target: Target
    arrays: dict[str, Array]
    settings: tuple[Any, ...]
    default: Plan

    def plan_with(self, candidate: Any) -> Plan:
        if candidate is None:
            return self.default
        if isinstance(candidate, SmallerGroups):
            return self.planner(replace(self.target, **candidate._asdict()), self.arrays, *self.settings)
        *_, last = inspect.signature(self.planner).parameters
        return self.planner(self.target, self.arrays, *self.settings, **{last: candidate})


class SmallerGroups(NamedTuple):
    """A candidate for any operator: its plan for a target that allows no larger groups."""

    max_group_size: int


# For a plan function: its candidates. Each is a SmallerGroups, or a value for the function's last argument.
OFFERS: dict[Callable[..., Plan], Callable[[Work], Sequence[Any]]] = {}


def plan(device: Device, planner: Callable[..., Plan], arrays: dict[str, Array], settings: tuple[Any, ...]) -> Plan:
    """With the stored winner, if there is one. This never searches."""
    work = Work(planner, device.target, arrays, settings, planner(device.target, arrays, *settings))
    if planner in OFFERS and work.default.steps:
        problem = _problem(device, work, arrays)
        if entry := problem.stored(warn_if_missing=searching.active.get() is None):
            for winner in problem.named(entry["settings"]):
                with suppress(*MISFITS):  # It may have won at another size of this class.
                    return work.plan_with(winner)
    return work.default


def tune(
    search: searching.Search,
    device: Device,
    planner: Callable[..., Plan],
    arrays: dict[str, Array],
    settings: tuple[Any, ...],
    arguments: dict[str, Any],
) -> None:
    if planner in OFFERS and (default := planner(device.target, arrays, *settings)).steps:
        problem = _problem(device, Work(planner, device.target, arrays, settings, default), arguments)
        if len(problem.candidates()) > 1:
            device.compile(default).bind(**arguments)  # Wrong arguments are refused as they are outside a search.
            search.tune(problem)


def _problem(device: Device, work: Work, arguments: dict[str, Any]) -> Problem:
    candidates = cache(lambda: [None, *dict.fromkeys(OFFERS[work.planner](work))])
    return Problem(device, work.default, arguments, candidates, work.plan_with, winners.current())
