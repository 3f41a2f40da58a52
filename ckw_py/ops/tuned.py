"""Where operators meet the tuner."""

from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.attention.schedules import Blocks
from ckw_py.library.op import Op
from ckw_py.plan import Plan
from ckw_py.runtime import winners
from ckw_py.runtime.device import Device
from ckw_py.runtime.replanning import GroupLimits
from ckw_py.sizes import example
from ckw_py.targets.target import Target
from ckw_py.tuning import searching
from ckw_py.tuning.problem import Problem
from ckw_py.tuning.trials import MISFITS

# What version 0.1 called the fields of operators' settings.
_RENAMED = {"resident": "persistent", "parts": "split_k"}


def plan(where: Device | Target, op: Op, arrays: Arrays, target: Target | None = None) -> Plan:
    """With the stored winner, if there is one. This never searches. A `target` narrows the device's own."""
    target = target or _target_of(where)
    stored = winners.entries(winners.current(), warn_if_missing=searching.active.get() is None)
    if any(each["name"].strip() == op.name for each in stored):
        problem = _problem(where, target, op, _examples(arrays))
        for winner in problem.named(_current(entry["settings"])) if (entry := problem.stored(False)) else ():
            with suppress(*MISFITS):  # It may have won at another size of this class.
                return op.plan(target, arrays, winner)
    return op.plan(target, arrays)


def tune(search: searching.Search, device: Device, op: Op, arrays: Arrays, given: dict[str, Any] | None = None) -> None:
    """On the `given` arguments, or else on random ones."""
    arrays, limits = _examples(arrays), GroupLimits()
    problem_for = cache(lambda target: _problem(device, target, op, arrays))
    problem = problem_for(device.target)
    if len(problem.candidates()) <= 1 or (problem.file, problem.key) in search.done:
        return
    arguments = given or {name: _random(each) for name, each in arrays.items()}

    def default(target: Target) -> Plan:
        nonlocal problem
        problem = problem_for(target)
        assert isinstance(problem.default, Plan)
        return problem.default

    # Wrong arguments are refused as outside a search, and the candidates are for groups that the driver allows.
    limits.retry(lambda: device.compile(limits.plan(device.target, default)).bind(**arguments))
    if len(problem.candidates()) > 1 and (problem.file, problem.key) not in search.done:
        problem.arguments = arguments
        search.tune(problem)


def search_and_plan(search: searching.Search, device: Device, op: Op, arrays: Arrays) -> Plan:
    tune(search, device, op, arrays)
    return op.plan(device.target, arrays)


def _problem(where: Device | Target, target: Target, op: Op, arrays: Arrays) -> Problem:
    build, candidates = cache(partial(op.plan, target, arrays)), cache(partial(op.configurations, target, arrays))
    work = repr((op, [each for name, each in arrays.items() if not name.startswith("out")]))
    problem = Problem(where, build(None), arrays, candidates, build, winners.current(), work)
    if target is not (own := _target_of(where)):  # A winner is looked up before the driver has narrowed the target.
        problem.source = lambda: _problem(where, own, op, arrays)._emit()
    return problem


def _target_of(where: Device | Target) -> Target:
    return where if isinstance(where, Target) else where.target


def _examples(arrays: Arrays) -> Arrays:
    """As an eager call would describe them, at one size of their class."""
    return {
        name: Array(name, x.dtype, tuple(map(example, x.shape)), tuple(map(example, x.strides)), x.starts_aligned)
        for name, x in arrays.items()
    }


def _random(array: Array) -> Any:
    layout = MemoryLayout.fresh(array.dtype, array.shape, array.strides)
    values = np.random.default_rng(0).integers(1, 5, layout.span, np.int8).astype(array.dtype.dtype)
    return np.ndarray(array.shape, values.dtype, values, layout.offset * values.itemsize, layout.byte_strides)


def _current(settings: Any) -> Any:
    if isinstance(settings, list) and len(settings) == len(Blocks._fields):
        return dict(zip(Blocks._fields, settings, strict=True))
    if isinstance(settings, dict):
        return {_RENAMED.get(name, name): _current(x) if isinstance(x, dict) else x for name, x in settings.items()}
    return settings
