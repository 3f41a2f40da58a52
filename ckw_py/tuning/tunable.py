"""A user's own factory, with candidates for its settings."""

import itertools
import json
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from ckw_py.errors import ArgumentError, CkwError
from ckw_py.kernel import Kernel
from ckw_py.runtime import foreign, winners
from ckw_py.runtime.block_choices import BLOCK_SIZES, BlockChoices
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device, device_of
from ckw_py.runtime.kernel_call import KernelCall
from ckw_py.tuning import searching
from ckw_py.tuning.problem import Problem, as_data
from ckw_py.tuning.trials import MISFITS

_T = TypeVar("_T")
_SHAPES_KEPT = 1024
# A factory's candidates share this many sets of block sizes, but each has at least a few.
_BLOCK_CANDIDATES, _FEWEST_EACH = 16, 3

_every: weakref.WeakSet["Tunable"] = weakref.WeakSet()


def _forget_choices() -> None:
    for tunable in list(_every):
        tunable._chosen.clear()


winners.on_change.append(_forget_choices)


class Tunable:
    """Called like a compiled kernel. It runs the stored winner for the call's sizes, or else the first that fits.

    `candidates` are keyword arguments for `factory`: a list of dicts, or a dict of lists that stands for every
    combination. A search checks each against `reference`, which is as for `ckw_py.testing.check`, or else against
    the first that fits. `file` is a tuning file for this kernel alone, such as one that ships beside it.

    A block kernel's block sizes are searched too, so it needs no `candidates`, and may stand in place of `factory`.
    """

    def __init__(
        self,
        factory: Callable[..., Kernel] | Kernel,
        candidates: Sequence[Mapping[str, Any]] | Mapping[str, Sequence[Any]] | None = None,
        *,
        reference: Callable[..., Any] | None = None,
        rtol: float | None = None,
        device: Device | None = None,
        file: winners.PathLike | None = None,
    ) -> None:
        if isinstance(kernel := factory, Kernel):
            if candidates is not None:
                raise ArgumentError(
                    "'candidates' are a factory's keyword arguments, so pass the factory, not its Kernel"
                )
            factory = lambda: kernel  # noqa: E731
        if not callable(factory) or not (reference is None or callable(reference)):
            raise ArgumentError("'factory' must be a function that returns a Kernel, and 'reference' a function")
        if not isinstance(device, Device | None):
            raise ArgumentError(f"'device' must be a ckw.Device, not {type(device).__name__}")
        self._factory, self._candidates = factory, [{}] if candidates is None else _listed(candidates)
        self._reference, self._rtol, self._device = reference, rtol, device
        self._file = None if file is None else Path(file).absolute()
        self._kernels: dict[int, Kernel] = {}
        self._choices: dict[BlockChoices, BlockChoices] = {}
        self._chosen: dict[object, CompiledKernel] = {}
        _every.add(self)

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        """Takes and returns what a compiled kernel does."""
        given = (*positional, *arguments.values())
        if not foreign.NATIVE_TYPES.issuperset(map(type, given)):
            positional = tuple(foreign.adopt(f"argument {n}", each) for n, each in enumerate(positional))
            arguments = foreign.adopt_all(arguments)
            given = (*positional, *arguments.values())
        queue = next((each.queue for each in given if getattr(each, "queue", None) is not None), None)
        device = self._device or (Device.default() if queue is None else device_of(queue))
        if search := searching.active.get():
            problem = self._problem(device, positional, arguments)
            kernels = (partial(self._kernel, each) for each in self._candidates)
            _first_to_bind(device, kernels, positional, arguments)  # Wrong arguments are no misfit.
            search.tune(problem)
        shapes = (device, *arguments, *[(getattr(x, "shape", None), getattr(x, "strides", None)) for x in given])
        if run := self._chosen.get(shapes):
            try:
                return run(*positional, **arguments)
            except MISFITS:  # Nothing has been written, and another may take these scalars or strides.
                pass
        run = _first_to_bind(device, self._in_order(device, positional, arguments), positional, arguments)
        if len(self._chosen) >= _SHAPES_KEPT:
            self._chosen.clear()
        self._chosen[shapes] = run
        return run(*positional, **arguments)

    def _kernel(self, candidate: dict[str, Any]) -> Kernel:
        if id(candidate) not in self._kernels:
            kernel = self._factory(**candidate)
            if not isinstance(kernel, Kernel):
                raise ArgumentError(f"'factory' must return the Kernel of w.finish(), not {type(kernel).__name__}")
            self._kernels[id(candidate)] = kernel
        return self._kernels[id(candidate)]

    def _problem(self, device: Device, positional: tuple[Any, ...], arguments: dict[str, Any]) -> Problem:
        default = _first_that_fits(self._kernel, self._candidates)
        named = dict(zip((each.name for each in default.arguments), positional, strict=False)) | arguments
        file, work = self._file or winners.current(), json.dumps(as_data(self._candidates))
        pinned: dict[int, Kernel] = {}

        @cache
        def candidates() -> list[dict[str, Any]]:
            offered = list(self._candidates)
            for own in self._candidates:
                with suppress(*MISFITS):  # Its own trial says why.
                    others = self._block_candidates(own, device, named, for_search=True)
                    offered += [settings for settings, _ in others]
                    pinned.update((id(settings), kernel) for settings, kernel in others)
            return offered

        def build(candidate: dict[str, Any]) -> Kernel:
            return pinned.get(id(candidate)) or self._kernel(candidate)

        problem = Problem(device, default, named, candidates, build, file, work, self._reference, self._rtol)
        if default._adapts:
            choices = self._choices_for(default, device, named)[1]
            # With no settings of its own, it shares its winners with plain calls of the kernel.
            names = "".join(sorted({name for each in self._candidates for name in each}))
            problem.source, problem.work = lambda: choices.source + names, choices.work + work * bool(names)
        return problem

    def _choices_for(self, kernel: Kernel, device: Device, named: dict[str, Any]) -> tuple[KernelCall, BlockChoices]:
        # A size class is the same whichever of its sizes a candidate refuses.
        call = device._compile(replace(kernel, requirements=()), tuned=False)._call_with(named)
        call.kernel = kernel
        choices = BlockChoices.of(call, device.target)
        if len(self._choices) >= _SHAPES_KEPT:
            self._choices.clear()
        return call, self._choices.setdefault(choices, choices)

    def _block_candidates(
        self, own: dict[str, Any], device: Device, named: dict[str, Any], for_search: bool
    ) -> list[tuple[dict[str, Any], Kernel]]:
        """One of the factory's candidates with other block sizes, unless it sets those itself."""
        if BLOCK_SIZES in own or not (kernel := self._kernel(own))._adapts:
            return []
        call, choices = self._choices_for(kernel, device, named)
        share = max(_BLOCK_CANDIDATES // len(self._candidates), _FEWEST_EACH)
        offered = choices.others(call)[:share] if for_search else choices.candidates
        return [(own | settings, pinned) for settings, pinned in offered]

    def _in_order(
        self, device: Device, positional: tuple[Any, ...], arguments: dict[str, Any]
    ) -> Iterator[Callable[[], Kernel]]:
        """Each records a kernel only when it is called."""
        problem = self._problem(device, positional, arguments)
        with suppress(*MISFITS):
            if entry := problem.stored(warn_if_missing=True):
                if winner := self._named_in_file(entry["settings"], problem):
                    yield lambda: winner
                else:
                    warnings.warn(
                        f"{problem.file} names {json.dumps(entry['settings'])} for {entry['name']}, which is not one "
                        "of its candidates, so the default is used",
                        stacklevel=5,
                    )
        yield from (partial(self._kernel, each) for each in self._candidates)

    def _named_in_file(self, settings: Any, problem: Problem) -> Kernel | None:
        for own in self._candidates:
            if as_data(own) == settings:
                return self._kernel(own)
            if isinstance(settings, dict) and as_data(own) | {BLOCK_SIZES: settings.get(BLOCK_SIZES)} == settings:
                for each, kernel in self._block_candidates(own, problem.device, problem.arguments, for_search=False):
                    if as_data(each) == settings:
                        return kernel
        return None


def _first_to_bind(
    device: Device, kernels: Iterable[Callable[[], Kernel]], positional: tuple[Any, ...], arguments: dict[str, Any]
) -> CompiledKernel:
    def bound(kernel: Callable[[], Kernel]) -> CompiledKernel:
        run = device._compile(kernel(), tuned=False)
        run.bind(*positional, **arguments)
        return run

    return _first_that_fits(bound, kernels)


def _first_that_fits(attempt: Callable[[Any], _T], candidates: Iterable[Any]) -> _T:
    errors: list[CkwError] = []
    for candidate in candidates:
        try:
            return attempt(candidate)
        except MISFITS as error:
            errors.append(error)
    raise errors[0]


def _listed(candidates: Any) -> list[dict[str, Any]]:
    try:
        if isinstance(candidates, Mapping) and not any(isinstance(each, str) for each in candidates.values()):
            candidates = [zip(candidates, each, strict=True) for each in itertools.product(*candidates.values())]
        listed = [dict(each) for each in candidates]
    except (TypeError, ValueError):
        listed = []
    if not listed:
        raise ArgumentError("'candidates' must be a list of dicts, or a dict of lists, and not empty")
    names = [json.dumps(as_data(each), sort_keys=True) for each in listed]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ArgumentError(f"'candidates' has two that a tuning file could not tell apart, as both are {twice}")
    return listed
