"""The search: which calls it covers, and how it picks a winner."""

import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ckw_py import progress
from ckw_py.errors import OutOfBoundsError, TuningError
from ckw_py.kernel import Kernel
from ckw_py.runtime import winners
from ckw_py.runtime.compiled_blocks import CompiledBlockKernel, before_call
from ckw_py.runtime.device import device_of
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.timing import time_text
from ckw_py.tuning.problem import Problem, as_data
from ckw_py.tuning.size_class import mistake_in_class
from ckw_py.tuning.trials import MISFITS, Scratch, can_copy

_ROUNDS = 5
# Within this factor of the fastest, a candidate is timed again in turns with the others.
_CLOSE = 1.5
# A smaller gain than this is taken for noise, and the default stays.
_LEAST_GAIN = 1.03


@dataclass(frozen=True)
class Trial:
    """How one candidate fared."""

    settings: Any
    """A Tunable's keyword arguments, with any "block_sizes".

    For an operator, plain data whose fields may change, or None for its default.
    """
    seconds: float | None
    """For one launch. None if the candidate was passed over, and then `problem` says why."""
    problem: str | None = None


@dataclass(frozen=True)
class Report:
    """The outcome of one search."""

    name: str
    sizes: str
    """The size class, as the tuning file has it."""
    winner: Any
    """The settings of the trial that won."""
    trials: list[Trial]


@dataclass
class Search:
    progress: bool
    reports: list[Report] = field(default_factory=list)
    done: set[tuple[Path, winners.Key]] = field(default_factory=set)
    # Told how many candidates have been tried, and how many there are.
    on_trial: Callable[[int, int], object] = lambda tried, count: None

    @contextmanager
    def running(self) -> Iterator[list[Report]]:
        token, hook = active.set(self), before_call.set(self.tune_block_sizes)
        try:
            yield self.reports
        finally:
            before_call.reset(hook)
            active.reset(token)

    def tune(self, problem: Problem) -> None:
        if (problem.file, problem.key) in self.done:
            return
        winners.read(problem.file)  # A damaged file is better found before the search than after.
        candidates, scratch = problem.candidates(), Scratch(problem)
        self._say(f"{problem.key.name} on {problem.key.device}: {problem.key.sizes}")
        trials: list[Trial] = []
        launches: dict[int, BoundLaunch] = {}
        times: dict[int, float] = {}
        for number, candidate in enumerate(candidates):
            # An operator's candidates are of private classes.
            settings = candidate if isinstance(candidate, dict) else as_data(candidate)
            with progress.waiting("tuning", f"{problem.key.name}, {number + 1}/{len(candidates)}"):
                outcome = _try(problem, scratch, candidate)
            if isinstance(outcome, str):
                trials.append(Trial(settings, None, outcome))
            else:
                launches[number], times[number] = outcome, min(scratch.seconds(outcome) for _ in range(2))
                trials.append(Trial(settings, times[number]))
            self._say(
                f"  {number + 1}/{len(candidates)} {_text(candidate)}: {trials[-1].problem or time_text(times[number])}"
            )
            self.on_trial(number + 1, len(candidates))

        # An operator makes a new plan for each size, but a user's kernel is the same throughout the class.
        built = {number: problem.build(candidates[number]) for number in times}
        kernels = {number: each for number, each in built.items() if isinstance(each, Kernel)}
        rivals = list(kernels.values())
        while times:
            best = _fastest(scratch, launches, times)
            if not kernels or not (mistake := mistake_in_class(problem, scratch.contents, kernels[best], rivals)):
                break
            trials[best] = Trial(trials[best].settings, None, f"wrong: {mistake}")
            self._say(f"  {_text(candidates[best])}: {trials[best].problem}")
            del times[best]
        else:
            if problem.is_optional:
                self.done.add((problem.file, problem.key))
                self._say("  no candidate is left, so nothing is stored")
                return
            reasons = "".join(f"\n  {_text(each.settings)}: {each.problem}" for each in trials)
            raise TuningError(f"no candidate for {problem.key.name} both fits and gives the right result:{reasons}")

        for number, seconds in times.items():
            trials[number] = replace(trials[number], seconds=seconds)
        first = min(times)
        winners.store(problem.file, problem.identity.entry(as_data(candidates[best]), times[best]))
        self.done.add((problem.file, problem.key))
        self.reports.append(Report(problem.key.name, problem.key.sizes, trials[best].settings, trials))
        gain = f"{times[first] / times[best]:.2f} times the speed of {_text(candidates[first])}"
        self._say(f"  best: {_text(candidates[best])}: {time_text(times[best])}, {gain}; stored in {problem.file}")

    def tune_block_sizes(self, compiled: CompiledBlockKernel, arguments: dict[str, Any]) -> None:
        """For a plain call. Nobody offered it for tuning, so it is passed over where it cannot be tuned."""
        call = compiled._call_with(arguments)
        identity, choices = compiled._identity(call), compiled._choices_for(call)
        arrays = [arguments[name] for name in call.operands if arguments.get(name) is not None]
        if (identity.file, identity.key) in self.done or not all(map(can_copy, arrays)):
            return
        if others := choices.others(call):
            device, offered = device_of(compiled._session.queue), [({}, call.kernel), *others]
            device._compile(call.kernel, tuned=False).bind(**arguments)  # Wrong arguments are no misfit.
            kernels = {id(settings): kernel for settings, kernel in offered}
            problem = Problem(
                device,
                call.kernel,
                arguments,
                lambda: [settings for settings, _ in offered],
                lambda settings: kernels[id(settings)],
                identity.file,
                identity.work,
                is_optional=True,
            )
            problem.identity = identity
            self.tune(problem)

    def _say(self, line: str) -> None:
        if self.progress:
            progress.say(line)


active: ContextVar[Search | None] = ContextVar("search", default=None)


@contextmanager
def search(*, progress: bool = True) -> Iterator[list[Report]]:
    """In this block, a call of an operator, a block kernel or a Tunable first finds and stores its class's winner.

    The call itself then runs once, as it would outside. The list gets a report on each search.
    """
    with Search(progress).running() as reports:
        yield reports


def _try(problem: Problem, scratch: Scratch, candidate: Any) -> BoundLaunch | str:
    """The candidate ready to be timed, or why it is not."""
    try:
        work = problem.build(candidate)
        if work is not problem.default and work == problem.default:
            return "skipped: the same as the default"
        # A user's kernel may stray outside a tensor, which on a GPU would end the search.
        for checked in (True, False) if isinstance(work, Kernel) else (False,):
            launch = scratch.bind(work, checked)
            if mistake := scratch.mistake(launch):
                return f"wrong: {mistake}"
    except OutOfBoundsError as error:
        return f"wrong: {error}"
    except MISFITS as error:
        return f"skipped: {str(error).splitlines()[0]}"
    return launch


def _fastest(scratch: Scratch, launches: dict[int, BoundLaunch], times: dict[int, float]) -> int:
    """The number of the candidate. Those that come close get better `times`."""
    first = min(times)
    finalists = [number for number in times if number == first or times[number] < _CLOSE * min(times.values())]
    rounds = [[scratch.seconds(launches[number]) for number in finalists] for _ in range(_ROUNDS)]
    times.update(zip(finalists, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return min(finalists, key=lambda number: times[number] * (1 if number == first else _LEAST_GAIN))


def _text(candidate: Any) -> str:
    return "the default" if candidate in (None, {}) else json.dumps(as_data(candidate)).replace('"', "")
