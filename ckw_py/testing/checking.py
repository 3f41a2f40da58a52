"""One call that checks a kernel against a NumPy function."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckw_py import comparison, dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes
from ckw_py.launching.shapes import tensors_of
from ckw_py.runtime import Device
from ckw_py.runtime.driver.discovery import is_simulator
from ckw_py.runtime.guarded import MARGIN, GuardedArray, View, bits, overwritten
from ckw_py.signature import ScalarArgument, TensorArgument
from ckw_py.targets.target import Target
from ckw_py.testing import data, report, simulator
from ckw_py.testing.extents import Extents, tiles_of
from ckw_py.testing.inputs import InputMaker, Inputs, Values

# The share of `rtol` that goes to elements which cancel.
_SLACK = 0.1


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
) -> list[Sizes]:
    """Raises CheckError, for the smallest sizes that fail, unless `kernel` computes what `reference` does.

    `reference` takes the inputs, inouts and scalars in declared order, and by keyword any dim that only outputs
    have. It returns what a call of the kernel would. `sizes` replaces the values tried for a dim or scalar.
    `values` gives an argument's contents, or a function of (rng, shape, sizes) that does. Every size of every dim
    is tried, then other combinations up to `cases` in all: by default 125, and none further on Oclgrind.
    Returns the dims and scalars that were tried, with a dict for each combination.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"check takes the Kernel that w.finish() returns, not {type(kernel).__name__}")
    if not callable(reference):
        raise ArgumentError(f"the reference must be a function of the kernel's inputs, not {type(reference).__name__}")
    device = Device.default() if device is None else device
    if not isinstance(device, Device):
        raise ArgumentError(f"device must be a Device, not {type(device).__name__}")
    extents = Extents(kernel, _given_sizes(kernel, sizes or {}), values or {})
    checker = _Checker(kernel, device, fits, extents, InputMaker(kernel, reference, values or {}, extents), rtol, atol)
    count = cases if cases is not None else 0 if checker.simulated else 125
    for case in extents.cases(count, np.random.default_rng(0)):
        if failure := checker.failure(case):
            while smaller := next(((each, f) for each in extents.smaller(case) if (f := checker.failure(each))), None):
                case, failure = smaller
            raise report.CheckError(failure)
    return list(checker.tried.values())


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
    device: Device
    fits: Target | None
    _extents: Extents
    _inputs: InputMaker
    rtol: float | None
    atol: float | None

    def __post_init__(self) -> None:
        self.simulated = is_simulator(self.device.queue.device)
        self._runs = {each: self.device.compile(self.kernel, checked=each, fits=self.fits) for each in (True, False)}
        self._tensors = tensors_of(self.kernel)
        self._written = [tensor for tensor in self._tensors if tensor.access != "input"]
        self.tried: dict[object, Sizes] = {}
        if not self._written:
            raise ArgumentError(f"{self.kernel.name} has no output, so there is nothing to check")
        simulator.raise_findings()  # Those of earlier launches are not this kernel's.

    def failure(self, case: Sizes) -> str | None:
        """The report on the first trial that fails at these sizes."""
        weight = self._extents.weight(case) if self.simulated else 0
        for trial in _TRIALS[:1] if weight > 1 else _TRIALS:
            sizes = self._extents.scalars.signed(case, trial.signs)
            try:
                inputs = self._inputs.within_reach(sizes, trial.signs)
                sizes = inputs.sizes
                problems = self._problems(inputs, trial)
            except Exception as error:
                error.add_note(f"while checking {self.kernel.name} at {_setting(sizes, trial)}")
                raise
            if problems:
                headline = f"{self.kernel.name} fails at {_setting(sizes, trial)}, on {self.device.target.name}"
                return "\n".join([headline, *problems])
            self.tried[tuple(sizes.items())] = sizes
        return None

    def _problems(self, inputs: Inputs, trial: _Trial) -> list[str]:
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            poison = {each.name: data.poison(each.dtype, inputs.expected[each.name]) for each in self._written}
        contents = poison | inputs.contents
        # Oclgrind sees a stray access, even a read, only if it leaves the buffer.
        margin = 0 if self.simulated and trial.view == "dense" else MARGIN
        queue = self.device.queue
        guarded = {
            each.name: GuardedArray(queue, contents[each.name], trial.view, margin, rng) for each in self._tensors
        }
        try:
            self._runs[trial.checked](**contents | {name: each.array for name, each in guarded.items()})
        except OutOfBoundsError as error:
            simulator.take_findings()  # They follow from the skipped access.
            return [str(error)]
        problems = [simulator.take_findings()]
        for tensor in self._tensors:
            got, strays = guarded[tensor.name].fetch()
            if strays:
                problems.append(overwritten(tensor.name, strays))
            problems.append(self._compare(tensor, got, contents[tensor.name], inputs))
        return list(filter(None, problems))

    def _compare(self, tensor: TensorArgument, got: NDArray[Any], before: NDArray[Any], inputs: Inputs) -> str:
        unchanged = np.asarray(bits(got) == bits(before))
        if (expected := inputs.expected.get(tensor.name)) is None:
            return "" if unchanged.all() else f"the input {tensor.name!r} was written"
        unwritten = unchanged & (tensor.access == "output" and tensor.init is None)
        wrong = comparison.differences(got, expected, self.rtol, self.atol, slack=_SLACK)
        if wrong.any() and tensor.dtype.kind == "f":
            share = _SLACK * comparison.tolerance(tensor.dtype, self.rtol)
            with np.errstate(all="ignore"):
                error = np.abs(got.astype(np.float64) - expected.astype(np.float64))
                wrong = wrong & ~(error <= self._inputs.rounding_error(inputs, tensor.name, share))
        wrong = np.asarray(wrong | unwritten)
        tile = tiles_of(self.kernel, tensor)[0]
        return report.wrong_elements(tensor.name, tile, got, expected, wrong, unwritten) if wrong.any() else ""


def _setting(sizes: Sizes, trial: _Trial) -> str:
    where = ", ".join(f"{name}={size}" for name, size in sizes.items()) or "its fixed sizes"
    return f"{where}, with {trial.view} arrays of {trial.signs} values"
