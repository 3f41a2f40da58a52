"""Checks and times candidates on copies of a call's arguments."""

import math
import time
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
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.tuning.problem import Problem

_BATCH_SECONDS = 0.005
_MOST_LAUNCHES = 200


class Scratch:
    """The copies, and the results that every candidate must give: the reference's, or else the first candidate's."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._queue = problem, problem.device.queue
        self._arguments = dict(problem.arguments)
        self._written = [name for name, access in problem.accesses.items() if access in ("output", "inout")]
        # What the written arrays hold before each run.
        self._starts: dict[str, NDArray[Any]] = {}
        contents = {}
        for name, access in problem.accesses.items():
            value = self._arguments.get(name)
            if access != "scalar" and value is not None:
                if not isinstance(value, np.ndarray | np.generic) and not hasattr(value, "base_data"):
                    raise ArgumentError(f"{name!r} must be a NumPy array or a pyopencl.array.Array to be tuned with")
                offset, value = getattr(value, "offset", 0), mirror.to_host(self._queue, value)
                if any(stride % value.itemsize for stride in value.strides):
                    value = value.copy()
                self._arguments[name] = mirror.to_device(self._queue, value, offset)
                if access == "inout":
                    self._starts[name] = value
            contents[name] = value
        self._expected = None if problem.reference is None else self._ask_reference(problem.reference, contents)

    def bind(self, work: Kernel | Plan, checked: bool = False) -> BoundLaunch:
        launch = self._problem.device.compile(work, checked=checked).bind(**self._arguments)
        for name, array in zip(self._written, _as_tuple(launch.outputs), strict=True):
            if name not in self._starts:
                # Every bit set is NaN, so an element that a candidate leaves unwritten is not taken for right.
                poison = np.full(array.dtype.itemsize, 255, np.uint8).view(array.dtype)[0]
                self._starts[name] = np.broadcast_to(poison, array.shape)
                if isinstance(array, np.ndarray):
                    self._arguments[name] = mirror.to_device(self._queue, array)
                    return self.bind(work, checked)
                self._arguments[name] = array
        return launch

    def mistake(self, launch: BoundLaunch) -> str | None:
        """Runs it once from the start, and says how its result is wrong."""
        self._restore(self._written)
        launch()
        results = [mirror.to_host(self._queue, self._arguments[name]) for name in self._written]
        if self._expected is None:
            self._expected = results
        for name, got, expected in zip(self._written, results, self._expected, strict=True):
            if got.shape != expected.shape:
                return f"{name!r} has shape {got.shape}, expected {expected.shape}"
            # Candidates sum in different orders, so an element that cancels may be off by as much as a typical one.
            if (wrong := comparison.differences(got, expected, self._problem.rtol, None, slack=1)).any():
                place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                return f"{name}{list(place)} is {got[place]}, expected {expected[place]}"
        return None

    def seconds(self, launch: BoundLaunch, estimate: float = math.inf) -> float:
        """For one launch in a batch, whose length comes from the `estimate`."""
        self._restore([name for name in self._written if self._problem.accesses[name] == "inout"])
        count = max(1, min(_MOST_LAUNCHES, int(_BATCH_SECONDS / estimate)))
        self._queue.finish()
        start = time.perf_counter()
        for _ in range(count):
            launch()
        self._queue.finish()
        return max((time.perf_counter() - start) / count, 1e-9)

    def _restore(self, names: list[str]) -> None:
        for name in names:
            mirror.overwrite(self._queue, self._arguments[name], self._starts[name])

    def _ask_reference(self, reference: Callable[..., Any], contents: dict[str, Any]) -> list[NDArray[Any]]:
        kernel = self._problem.default
        assert isinstance(kernel, Kernel)
        dims = bind_dims(kernel, {name: np.shape(value) for name, value in contents.items() if value is not None})
        return list(comparison.ask(reference, kernel, contents, dims).values())


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
