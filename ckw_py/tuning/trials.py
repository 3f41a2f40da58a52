"""Checks and times candidates on copies of a call's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import comparison
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import bind_dims
from ckw_py.plan import Plan
from ckw_py.runtime import mirror
from ckw_py.runtime.compiled import MISFITS as MISFITS
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.timing import bench
from ckw_py.tuning.problem import Problem

_TURN_SECONDS = 0.005


class Scratch:
    """The copies, and the results that every candidate must give: the reference's, or else the first candidate's."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._queue = problem, problem.device.queue
        self._arguments = dict(problem.arguments)
        self._written = [name for name, access in problem.accesses.items() if access in ("output", "inout")]
        # What the written arrays hold before each run.
        self._starts: dict[str, NDArray[Any]] = {}
        self.contents: dict[str, Any] = {}
        for name, access in problem.accesses.items():
            value = self._arguments.get(name)
            if access != "scalar" and value is not None:
                if not can_copy(value):
                    raise ArgumentError(f"{name!r} must be a NumPy array or a pyopencl.array.Array to be tuned with")
                offset, value = getattr(value, "offset", 0), mirror.to_host(self._queue, value)
                if any(stride % value.itemsize for stride in value.strides):
                    value = value.copy()
                self._arguments[name] = mirror.to_device(self._queue, value, offset)
                if access == "inout":
                    self._starts[name] = value
            self.contents[name] = value
        self._expected = None if problem.reference is None else self._ask_reference(problem.reference)

    def bind(self, work: Kernel | Plan, checked: bool = False) -> BoundLaunch:
        launch = self._problem.device._compile(work, checked, tuned=False).bind(**self._arguments)
        for name, array in zip(self._written, _as_tuple(launch.outputs), strict=True):
            if name not in self._starts:
                self._starts[name] = poison(array.dtype, array.shape)
                if isinstance(array, np.ndarray):
                    self._arguments[name] = mirror.to_device(self._queue, array)
                    return self.bind(work, checked)
                self._arguments[name] = array
        return launch

    def mistake(self, launch: BoundLaunch) -> str | None:
        """Runs it once from the start, and says how its result is wrong."""
        self._restore(self._written)
        launch()
        results = {name: mirror.to_host(self._queue, self._arguments[name]) for name in self._written}
        if self._expected is None:
            self._expected = results
        return first_difference(results, self._expected, self._problem.rtol)

    def seconds(self, launch: BoundLaunch) -> float:
        """One short turn at timing a launch that has run before."""
        self._restore([name for name in self._written if self._problem.accesses[name] == "inout"])
        return bench(launch, warmup=0, duration=_TURN_SECONDS, min_runs=1).seconds

    def _restore(self, names: list[str]) -> None:
        for name in names:
            mirror.overwrite(self._queue, self._arguments[name], self._starts[name])

    def _ask_reference(self, reference: Callable[..., Any]) -> dict[str, NDArray[Any]]:
        kernel, contents = self._problem.default, self.contents
        assert isinstance(kernel, Kernel)
        dims = bind_dims(kernel, {name: np.shape(value) for name, value in contents.items() if value is not None})
        return comparison.ask(reference, kernel, contents, dims)


def can_copy(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic) or hasattr(array, "base_data")


def poison(dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Every bit set is NaN, so an element that a candidate leaves unwritten is not taken for right."""
    return np.broadcast_to(np.full(dtype.itemsize, 255, np.uint8).view(dtype).reshape(()), shape)


def first_difference(
    results: dict[str, NDArray[Any]], expected: dict[str, NDArray[Any]], rtol: float | None
) -> str | None:
    for name, got in results.items():
        if got.shape != expected[name].shape:
            return f"{name!r} has shape {got.shape}, expected {expected[name].shape}"
        # Candidates sum in different orders, so an element that cancels may be off by as much as a typical one.
        if (wrong := comparison.differences(got, expected[name], rtol, None, slack=1)).any():
            place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return f"{name}{list(place)} is {got[place]}, expected {expected[name][place]}"
    return None


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
