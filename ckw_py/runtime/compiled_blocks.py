"""A block kernel that can be called. Each call is placed for its own sizes, with the stored winner if there is one."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from ckw_py.kernel import Kernel, Launches
from ckw_py.launching.commands import Lister
from ckw_py.launching.steps import Region
from ckw_py.plan import Plan
from ckw_py.runtime import foreign, winners
from ckw_py.runtime.arguments import Description, Meeting
from ckw_py.runtime.block_choices import BlockChoices
from ckw_py.runtime.compiled import MISFITS, CompiledKernel
from ckw_py.runtime.identity import Identity, size_class
from ckw_py.runtime.kept import STEP_BYTES, Kept
from ckw_py.runtime.kernel_call import KernelCall
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.schedule import Schedule
from ckw_py.runtime.session import Session
from ckw_py.targets.target import Target

_CLASSES_KEPT = 16

# The tuner sets this while it searches. It is given each call before that runs.
before_call: ContextVar[Callable[["CompiledBlockKernel", dict[str, Any]], None] | None] = ContextVar(
    "before_call", default=None
)
_tuned: weakref.WeakSet["CompiledBlockKernel"] = weakref.WeakSet()


def _forget_winners() -> None:
    for compiled in list(_tuned):
        compiled._schedules.clear()


winners.on_change.append(_forget_winners)


class CompiledBlockKernel(CompiledKernel):
    """One that is not `tuned` neither searches nor reads the tuning file."""

    def __init__(self, session: Session, kernel: Kernel, checked: bool, fits: Target | None, tuned: bool) -> None:
        # The other target gets kernels of its own, so its limits do not bind those that run here.
        super().__init__(session, kernel, checked, None)
        self._kernel, self._other_target, self._is_tuned = kernel, fits, tuned
        self._choices: Kept[BlockChoices] = Kept(_CLASSES_KEPT)
        if fits:
            self._check_limits(kernel._smallest(fits), fits)
        if tuned:
            _tuned.add(self)

    def _bind(self, positional: tuple[Any, ...], arguments: dict[str, Any], at_once: bool) -> BoundLaunch:
        if positional or not arguments.keys() <= self._names.keys():
            self._merge(positional, arguments)
        if (search := before_call.get()) and self._is_tuned:
            search(self, foreign.adopt_all(arguments))
        return BoundLaunch(self._session, *self._schedule_for(arguments), self._outputs, at_once)

    def _choices_for(self, call: KernelCall) -> BlockChoices:
        choices = BlockChoices.of(call, self._session.target)
        return self._choices.get(choices) or self._choices.add(choices, choices, STEP_BYTES)

    def _identity(self, call: KernelCall) -> Identity:
        choices, sizes = self._choices_for(call), size_class(self._kernel, call.operands)
        device, file = self._session.device, winners.current()
        return Identity(self._kernel.name, sizes, device, lambda: choices.source, choices.work, file)

    def _make_schedule(
        self, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...], arguments: dict[str, Any]
    ) -> Schedule:
        call, target = self._call(descriptions, arguments), self._session.target
        if self._other_target:
            self._check_placed(call, self._other_target)
        tried: list[Launches] = []

        def plan(target: Target, kernel: Kernel | None = None) -> Plan:
            tried.append(call.launches(target, kernel))
            return call.plan(tried[-1])

        schedule = None
        if winner := self._winner(call):
            with suppress(*MISFITS):  # It may have won at another size of this class.
                schedule = self._schedule_of(plan(target, winner), descriptions, meetings)
                schedule.is_tuned = True
        schedule = schedule or self._fitting_schedule(plan, descriptions, meetings)
        schedule.block_sizes = tried[-1].block_sizes
        return schedule

    def _winner(self, call: KernelCall) -> Kernel | None:
        entry = self._identity(call).stored(warn_if_missing=before_call.get() is None) if self._is_tuned else None
        if not entry or not entry["settings"]:
            return None
        return next((x for settings, x in self._choices_for(call).candidates if settings == entry["settings"]), None)

    def _check_placed(self, call: KernelCall, target: Target) -> None:
        """Refuses whatever a call on that target would, as far as can be told without its driver."""
        plan = call.plan(call.launches(target))
        regions = {name: Region(slot, layout) for slot, (name, layout) in enumerate(call.layouts.items())}
        Lister([target], len(regions), self._session.lower).commands(plan, regions)
