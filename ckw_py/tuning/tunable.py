"""A user's own factory, with candidates for its settings."""

import itertools
import json
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ckw_py.errors import ArgumentError, CkwError
from ckw_py.kernel import Kernel
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device, device_of
from ckw_py.tuning import searching, winners
from ckw_py.tuning.problem import Problem, as_data
from ckw_py.tuning.trials import MISFITS

_T = TypeVar("_T")
_SHAPES_KEPT = 1024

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
    """

    def __init__(
        self,
        factory: Callable[..., Kernel],
        candidates: Sequence[Mapping[str, Any]] | Mapping[str, Sequence[Any]],
        *,
        reference: Callable[..., Any] | None = None,
        rtol: float | None = None,
        device: Device | None = None,
        file: winners.PathLike | None = None,
    ) -> None:
        if not callable(factory) or not (reference is None or callable(reference)):
            raise ArgumentError("'factory' must be a function that returns a Kernel, and 'reference' a function")
        if not isinstance(device, Device | None):
            raise ArgumentError(f"'device' must be a ckw.Device, not {type(device).__name__}")
        self._factory, self._candidates = factory, _listed(candidates)
        self._reference, self._rtol, self._device = reference, rtol, device
        self._file = None if file is None else Path(file).absolute()
        self._kernels: dict[int, Kernel] = {}
        self._chosen: dict[object, CompiledKernel] = {}
        _every.add(self)

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        """Takes and returns what a compiled kernel does."""
        given = (*positional, *arguments.values())
        queue = next((each.queue for each in given if getattr(each, "queue", None) is not None), None)
        device = self._device or (Device.default() if queue is None else device_of(queue))
        if search := searching.active.get():
            problem = self._problem(device, positional, arguments)
            self._first_to_bind(device, self._candidates, positional, arguments)  # Wrong arguments are no misfit.
            search.tune(problem)
        shapes = (device, *arguments, *[getattr(each, "shape", None) for each in given])
        if run := self._chosen.get(shapes):
            try:
                return run(*positional, **arguments)
            except MISFITS:  # Nothing has been written, and another may take these scalars or strides.
                pass
        run = self._first_to_bind(device, self._in_order(device, positional, arguments), positional, arguments)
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
        file = self._file or winners.current()
        work = json.dumps(as_data(self._candidates))
        return Problem(
            device, default, named, lambda: self._candidates, self._kernel, file, work, self._reference, self._rtol
        )

    def _in_order(self, device: Device, positional: tuple[Any, ...], arguments: dict[str, Any]) -> Iterator[Any]:
        problem = self._problem(device, positional, arguments)
        if entry := problem.stored(warn_if_missing=True):
            if not (winner := problem.named(entry["settings"])):
                warnings.warn(
                    f"{problem.file} names {json.dumps(entry['settings'])} for {entry['name']}, which is not one of "
                    "its candidates, so the default is used",
                    stacklevel=5,
                )
            yield from winner
        yield from self._candidates

    def _first_to_bind(
        self, device: Device, candidates: Iterable[Any], positional: tuple[Any, ...], arguments: dict[str, Any]
    ) -> CompiledKernel:
        def bound(candidate: dict[str, Any]) -> CompiledKernel:
            run = device.compile(self._kernel(candidate))
            run.bind(*positional, **arguments)
            return run

        return _first_that_fits(bound, candidates)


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
