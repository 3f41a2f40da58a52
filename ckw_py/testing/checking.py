"""One call that checks a kernel against a NumPy function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ckw_py import comparison, dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.ir.evaluate import evaluate
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import tensors_of
from ckw_py.runtime import Device
from ckw_py.runtime.discovery import is_simulator
from ckw_py.signature import ScalarArgument, TensorArgument
from ckw_py.target import Target
from ckw_py.testing import data, report, simulator
from ckw_py.testing.extents import Extents, Sizes, tiles_of
from ckw_py.testing.guarded import GuardedArray, View, bits

Values: TypeAlias = ArrayLike | Callable[[np.random.Generator, tuple[int, ...], Sizes], ArrayLike]

_MARGIN = 1024  # elements


class _Trial(NamedTuple):
    view: View
    signs: data.Signs
    checked: bool


# The plain build runs only on values that the checked one has passed, since one stray access ends a GPU's context.
# Values of one sign show a fill of 0 that should have been an infinity.
_TRIALS = (
    _Trial("dense", "mixed", checked=True),
    _Trial("offset", "negative", checked=True),
    _Trial("strided", "positive", checked=True),
    _Trial("aligned", "mixed", checked=False),
)


def check(
    kernel: Kernel,
    reference: Callable[..., Any],
    *,
    device: Device | None = None,
    fits: Target | None = None,
    sizes: Mapping[str, Number | Iterable[Number]] | None = None,
    values: Mapping[str, Values] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    cases: int | None = None,
) -> None:
    """Raises CheckError, for the smallest sizes that fail, unless `kernel` computes what `reference` does.

    `reference` takes the inputs, inouts and scalars in declared order, and by keyword any dim that only outputs
    have. It returns what a call of the kernel would. `sizes` replaces the values tried for a dim or scalar.
    `values` gives an argument's contents, or a function of (rng, shape, sizes) that does. Every size of every dim
    is tried, then other combinations up to `cases` in all: by default 125, and none further on Oclgrind.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"check takes the Kernel that w.finish() returns, not {type(kernel).__name__}")
    if not callable(reference):
        raise ArgumentError(f"the reference must be a function of the kernel's inputs, not {type(reference).__name__}")
    device = Device.default() if device is None else device
    if not isinstance(device, Device):
        raise ArgumentError(f"device must be a Device, not {type(device).__name__}")
    given = _given_sizes(kernel, sizes or {})
    extents = Extents(kernel, given)
    checker = _Checker(kernel, reference, device, fits, values or {}, rtol, atol)
    checker.refuse_unknown_values(extents.names)
    count = cases if cases is not None else 0 if checker.simulated else 125
    for case in extents.cases(count, np.random.default_rng(0)):
        if failure := checker.failure(case):
            while smaller := next(((each, f) for each in extents.smaller(case) if (f := checker.failure(each))), None):
                case, failure = smaller
            raise report.CheckError(failure)


def _given_sizes(kernel: Kernel, sizes: Mapping[str, Any]) -> dict[str, list[Number]]:
    scalars = {each.name: each.dtype for each in kernel.arguments if isinstance(each, ScalarArgument)}
    dims = comparison.dims_of(tensors_of(kernel))
    given = {}
    for name, choices in sizes.items():
        if name not in dims and name not in scalars:
            raise ArgumentError(f"sizes= names {name!r}, but {kernel.name}'s dims and scalars are {[*dims, *scalars]}")
        given[name] = np.array(list(choices) if isinstance(choices, Iterable) else [choices]).tolist()
        dtype = scalars.get(name, dtypes.u64)
        if not given[name] or not all(isinstance(n, int | float) and dtypes.holds(dtype, n) for n in given[name]):
            raise ArgumentError(f"sizes= needs one or more numbers that {name!r} can be, not {choices!r}")
    return given


@dataclass
class _Checker:
    kernel: Kernel
    reference: Callable[..., Any]
    device: Device
    fits: Target | None
    values: Mapping[str, Values]
    rtol: float | None
    atol: float | None

    def __post_init__(self) -> None:
        self.simulated = is_simulator(self.device.queue.device)
        self._runs = {each: self.device.compile(self.kernel, checked=each, fits=self.fits) for each in (True, False)}
        self._tensors = tensors_of(self.kernel)
        self._written = [tensor for tensor in self._tensors if tensor.access != "input"]
        self._read = [a for a in self.kernel.arguments if isinstance(a, ScalarArgument) or a.access != "output"]
        if not self._written:
            raise ArgumentError(f"{self.kernel.name} has no output, so there is nothing to check")
        simulator.raise_findings()  # Those of earlier launches are not this kernel's.

    def refuse_unknown_values(self, sizes: list[str]) -> None:
        for name in self.values:
            if name in sizes:
                raise ArgumentError(f"{name!r} is part of a formula or is in sizes=, so give it in sizes= alone")
            if name not in (names := [each.name for each in self._read]):
                raise ArgumentError(f"values= names {name!r}, but {self.kernel.name} reads only {names}")

    def failure(self, sizes: Sizes) -> str | None:
        """The report on the first trial that fails at these sizes."""
        where = ", ".join(f"{name}={size}" for name, size in sizes.items()) or "its fixed sizes"
        for trial in _TRIALS:
            setting = f"{where}, with {trial.view} arrays of {trial.signs} values"
            try:
                problems = self._problems(sizes, trial)
            except Exception as error:
                error.add_note(f"while checking {self.kernel.name} at {setting}")
                raise
            if problems:
                return "\n".join([f"{self.kernel.name} fails at {setting}, on {self.device.target.name}", *problems])
        return None

    def _problems(self, sizes: Sizes, trial: _Trial) -> list[str]:
        rng = np.random.default_rng(0)
        shapes = {each.name: tuple(int(evaluate(n, sizes)) for n in each.shape) for each in self._tensors}
        contents = {
            each.name: self._contents(each, shapes.get(each.name, ()), sizes, trial, rng) for each in self._read
        }
        expected = self._expected(contents, shapes, sizes)
        with np.errstate(all="ignore"):
            contents = {each.name: data.poison(each.dtype, expected[each.name]) for each in self._written} | contents
        # Oclgrind sees a stray access, even a read, only if it leaves the buffer.
        margin = 0 if self.simulated and trial.view == "dense" else _MARGIN
        guarded = {name: GuardedArray(self.device.queue, contents[name], trial.view, margin, rng) for name in shapes}
        try:
            self._runs[trial.checked](**contents | {name: each.array for name, each in guarded.items()})
        except OutOfBoundsError as error:
            simulator.take_findings()  # They follow from the skipped access.
            return [str(error)]
        problems = [simulator.take_findings()]
        for tensor in self._tensors:
            got, strays = guarded[tensor.name].fetch()
            if strays:
                problems.append(
                    f"{len(strays)} elements outside {tensor.name!r} were overwritten, "
                    f"from {strays[0]} to {strays[-1]} elements past its first"
                )
            problems.append(self._compare(tensor, got, contents[tensor.name], expected.get(tensor.name)))
        return list(filter(None, problems))

    def _contents(
        self,
        argument: TensorArgument | ScalarArgument,
        shape: tuple[int, ...],
        sizes: Sizes,
        trial: _Trial,
        rng: np.random.Generator,
    ) -> NDArray[Any]:
        given = sizes.get(argument.name, self.values.get(argument.name))
        if given is None:
            return data.random_values(argument.dtype, shape, trial.signs, rng)
        made = given(rng, shape, dict(sizes)) if callable(given) else given
        try:
            return np.broadcast_to(np.asarray(made), shape).astype(argument.dtype.dtype)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"values= must give {argument.name!r} numbers of shape {shape}: {error}") from None

    def _expected(
        self, contents: dict[str, NDArray[Any]], shapes: dict[str, tuple[int, ...]], sizes: Sizes
    ) -> dict[str, NDArray[Any]]:
        expected = comparison.ask(self.reference, self.kernel, contents, sizes)
        for name, array in expected.items():
            if array.shape != shapes[name]:
                raise ArgumentError(f"the reference gave shape {array.shape} for {name!r}, which has {shapes[name]}")
        return expected

    def _compare(
        self, tensor: TensorArgument, got: NDArray[Any], before: NDArray[Any], expected: NDArray[Any] | None
    ) -> str:
        unchanged = np.asarray(bits(got) == bits(before))
        if expected is None:
            return "" if unchanged.all() else f"the input {tensor.name!r} was written"
        unwritten = unchanged & (tensor.access == "output" and tensor.init is None)
        wrong = comparison.differences(got, expected, self.rtol, self.atol, slack=0.1) | unwritten
        tile = tiles_of(self.kernel, tensor)[0]
        return report.wrong_elements(tensor.name, tile, got, expected, wrong, unwritten) if wrong.any() else ""
