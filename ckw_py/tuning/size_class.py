"""A winner serves a whole size class, so a user's kernel is checked at the edges of that before it is stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import comparison
from ckw_py.errors import OutOfBoundsError
from ckw_py.ir import build
from ckw_py.ir.expr import Param
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes, conditions_of, nearest_allowed, shapes_at
from ckw_py.launching.shapes import bind_dims, tensors_of
from ckw_py.runtime.guarded import MARGIN, GuardedArray, overwritten
from ckw_py.runtime.identity import rounded_up
from ckw_py.tuning.problem import Problem
from ckw_py.tuning.trials import MISFITS, first_difference, poison


def mistake_in_class(
    problem: Problem, contents: dict[str, Any], kernel: Kernel, rivals: Sequence[Kernel]
) -> str | None:
    """How `kernel` goes wrong at an edge where one of `rivals`, which include it, is right.

    Sizes at which all are wrong tell nothing: the kernels are not meant for them, or the resized `contents` make no
    sense, as when indices pass the end of a shorter table. Rounder sizes are then tried in their place.
    """
    tensors = tensors_of(kernel)
    dims = bind_dims(kernel, {name: np.shape(value) for name, value in contents.items() if value is not None})
    scalars = {name: contents[name] for name, access in problem.accesses.items() if access == "scalar"}
    tops = {name: rounded_up(int(size)) for name, size in dims.items() if size}
    conditions = conditions_of(kernel, 0)
    for extent in dict.fromkeys(extent for tensor in tensors for extent in tensor.shape):
        if isinstance(extent, Param) and extent.name in tops:
            conditions += [build.less(tops[extent.name] // 2, extent), build.less(extent, tops[extent.name] + 1)]
    given = dims | {name: np.asarray(value).item() for name, value in scalars.items()}
    has_witness: dict[object, bool] = {}
    for ladder in _ladders(tops):
        for moved in ladder:
            if (sizes := nearest_allowed(given | moved, conditions, scalars)) is None or sizes == given:
                continue
            if (key := tuple(sizes.values())) not in has_witness:
                edge = _Edge(problem, contents, kernel, sizes)
                witness = next((each for each in rivals if edge.is_right(each)), None)
                has_witness[key] = witness is not None
                if witness not in (None, kernel) and (mistake := edge.mistake(kernel)):
                    return f"at {', '.join(f'{name}={sizes[name]}' for name in sorted(dims))}, {mistake}"
            if has_witness[key]:
                break
    return None


def _ladders(tops: dict[str, int]) -> Iterator[list[Sizes]]:
    """All dims at the bottom of the class; then each alone at its bottom, with ever rounder sizes, and at its top."""
    yield [{name: top // 2 + 1 for name, top in tops.items()}]
    for name, top in tops.items():
        yield [{name: top // 2 + 2**power} for power in range(top.bit_length() - 2)]
        yield [{name: top}]


class _Edge:
    """The call's arguments, cut or repeated to other sizes."""

    def __init__(self, problem: Problem, contents: dict[str, Any], kernel: Kernel, sizes: Sizes) -> None:
        self._problem, self._contents = problem, dict(contents)
        self._tensors, shapes = tensors_of(kernel), shapes_at(kernel, sizes)
        for tensor in self._tensors:
            given, shape = contents[tensor.name], shapes[tensor.name]
            if tensor.access == "output" or not given.size:
                self._contents[tensor.name] = poison(tensor.dtype.dtype, shape)
            else:
                places = [np.arange(new) % old for new, old in zip(shape, given.shape, strict=True)]
                self._contents[tensor.name] = np.asarray(given[np.ix_(*places)])
        self._expected: dict[str, NDArray[Any]] | None = None
        self._has_answer = True
        if problem.reference is not None:
            try:
                self._expected = comparison.ask(problem.reference, kernel, self._contents, sizes)
            except Exception:  # The user's reference need not take sizes that were never asked of it.
                self._has_answer = False

    def is_right(self, kernel: Kernel) -> bool:
        """With no reference, the first kernel that stays in bounds is taken to be."""
        try:
            return self._has_answer and self._run(kernel) is None
        except MISFITS:
            return False

    def mistake(self, kernel: Kernel) -> str | None:
        try:
            return self._run(kernel)
        except MISFITS:  # It would give way to another at these sizes.
            return None

    def _run(self, kernel: Kernel) -> str | None:
        device, rng = self._problem.device, np.random.default_rng(0)
        guarded = {
            each.name: GuardedArray(device.queue, self._contents[each.name], "dense", MARGIN, rng)
            for each in self._tensors
        }
        try:
            run = device._compile(kernel, checked=True, tuned=False)
            run(**self._contents | {name: each.array for name, each in guarded.items()})
        except OutOfBoundsError as error:
            return str(error)
        results = {}
        for name in (each.name for each in self._tensors if each.access != "input"):
            results[name], strays = guarded[name].fetch()
            if strays:
                return overwritten(name, strays)
        if self._expected is None:
            self._expected = results
        return first_difference(results, self._expected, self._problem.rtol)
