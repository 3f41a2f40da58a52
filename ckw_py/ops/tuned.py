"""Where operators meet the tuner."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from ckw_py.ops.planning import Array
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.tuning import searching, winners
from ckw_py.tuning.problem import Problem

# Takes the target, the arrays, the default plan and the plan's settings. Gives values for its last argument.
Offer: TypeAlias = Callable[[Target, dict[str, Array], Plan, tuple[Any, ...]], Sequence[Any]]

OFFERS: dict[Callable[..., Plan], Offer] = {}


def plan(device: Device, planner: Callable[..., Plan], arrays: dict[str, Array], settings: tuple[Any, ...]) -> Plan:
    """With the stored winner, if there is one. This never searches."""
    default = planner(device.target, arrays, *settings)
    if planner not in OFFERS or not default.steps:
        return default
    problem = _problem(device, planner, arrays, settings, default, arrays)
    entry = problem.stored(warn_if_missing=searching.active.get() is None)
    winner = problem.named(entry["settings"]) if entry else []
    return default if not winner or winner[0] is None else _built(problem, winner[0])


def tune(
    search: searching.Search,
    device: Device,
    planner: Callable[..., Plan],
    arrays: dict[str, Array],
    settings: tuple[Any, ...],
    arguments: dict[str, Any],
) -> None:
    if planner in OFFERS and (default := planner(device.target, arrays, *settings)).steps:
        problem = _problem(device, planner, arrays, settings, default, arguments)
        if len(problem.candidates()) > 1:
            device.compile(default).bind(**arguments)  # Wrong arguments are refused as they are outside a search.
            search.tune(problem)


def _problem(
    device: Device,
    planner: Callable[..., Plan],
    arrays: dict[str, Array],
    settings: tuple[Any, ...],
    default: Plan,
    arguments: dict[str, Any],
) -> Problem:
    @cache
    def candidates() -> list[Any]:
        return [None, *dict.fromkeys(OFFERS[planner](device.target, arrays, default, settings))]

    def build(candidate: Any) -> Plan:
        *_, last = inspect.signature(planner).parameters
        return planner(device.target, arrays, *settings, **{last: candidate})

    return Problem(device, default, arguments, candidates, build, winners.current())


def _built(problem: Problem, winner: Any) -> Any:
    """Another size of its class may not suit the winner."""
    try:
        return problem.build(winner)
    except searching.MISFITS:
        return problem.default
