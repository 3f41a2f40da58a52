"""One call that checks a kernel against a NumPy function."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ckw_py import comparison, dtypes, progress
from ckw_py.blocks.block_kernel import BlockKernel
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes
from ckw_py.launching.shapes import tensors_of
from ckw_py.runtime import Device
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.driver.discovery import is_simulator
from ckw_py.runtime.guarded import MARGIN, GuardedArray, View, bits, overwritten
from ckw_py.signature import ScalarArgument, TensorArgument
from ckw_py.targets.target import Target
from ckw_py.testing import block_sizes, data, report, simulator
from ckw_py.testing.extents import Extents, tiles_of
from ckw_py.testing.inputs import InputMaker, Inputs, Values

# The share of `rtol` that goes to elements which cancel.
_SLACK = 0.1
# A block kernel's weight is that of a CPU's vectors. On Oclgrind a whole group does the work of each.
_LIGHT_BLOCK_WORK = 1 / 16

# By whether it is checked.
_Builds: TypeAlias = Mapping[bool, CompiledKernel]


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
# For a block kernel as the device schedules it, where each case takes two builds of its own.
_SCHEDULED_TRIALS = (_Trial("aligned", "mixed", checked=True), _Trial("aligned", "negative", checked=True), _TRIALS[-1])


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
    A block kernel runs these with small blocks, and then a few cases with the blocks that the device gets.
    Returns the dims and scalars that were tried, with a dict for each combination.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"check takes the Kernel that w.finish() returns, not {type(kernel).__name__}")
    if not callable(reference):
        raise ArgumentError(f"the reference must be a function of the kernel's inputs, not {type(reference).__name__}")
    device = Device.default() if device is None else device
    if not isinstance(device, Device):
        raise ArgumentError(f"device must be a Device, not {type(device).__name__}")
    given, values = _given_sizes(kernel, sizes or {}), values or {}
    is_simulated, runs = is_simulator(device.queue.device), _builds(kernel, device, fits)
    small = block_sizes.with_small_blocks(kernel, device.target) if isinstance(kernel, BlockKernel) else None
    extents = Extents(block_sizes.outline(small) if small else kernel, given, values)
    checker = _Checker(kernel, device, extents, InputMaker(kernel, reference, values, extents), rtol, atol)
    chosen = extents.cases(cases if cases is not None else 0 if is_simulated else 125, np.random.default_rng(0))
    with progress.waiting("checking", kernel.name):
        if small:
            _check_blocks(checker, extents, chosen, small, runs)
        else:
            checker.check(
                runs, chosen, lambda case: _TRIALS[:1] if is_simulated and extents.weight(case) > 1 else _TRIALS
            )
    return list(checker.tried.values())


def _check_blocks(checker: "_Checker", extents: Extents, cases: list[Sizes], small: BlockKernel, runs: _Builds) -> None:
    """All `cases` with `small` blocks, and then a few with those that the device gets."""
    kernel = checker.kernel
    assert isinstance(kernel, BlockKernel)
    scheduled = block_sizes.DeviceCases(kernel, checker.device.target, extents).cases()
    if checker.simulated:
        batch = block_sizes.batch_dims(kernel)
        # Batches multiply the work, so Oclgrind has them in one small case alone.
        several = [extents.moved(cases[0], {name: 2 + at % 2 for at, name in enumerate(batch)})] * bool(batch)
        cases = block_sizes.lightened(kernel, extents, cases) + several
        scheduled = [extents.moved(each, dict.fromkeys(batch, 1)) for each in scheduled]

    def trials(case: Sizes) -> Sequence[_Trial]:
        if checker.simulated:
            return _TRIALS[:1] if extents.weight(case) > _LIGHT_BLOCK_WORK else _TRIALS
        # To spare builds: dense arrays are aligned at some sizes, and strided ones are contiguous at a width of 1.
        kept = ("aligned",) if 1 in (case[name] for name in kernel.program.dims) else ("aligned", "strided")
        return [each if each.view in kept else each._replace(view="offset") for each in _TRIALS]

    checker.check(_builds(small, checker.device, None), cases, trials)
    for case in scheduled:
        if failure := checker.failure(runs, case, _SCHEDULED_TRIALS[: 1 if checker.simulated else None]):
            raise report.CheckError(failure)


def _builds(kernel: Kernel, device: Device, fits: Target | None) -> _Builds:
    """A verdict must not depend on the tuning file."""
    return {checked: device._compile(kernel, checked, fits, tuned=False) for checked in (True, False)}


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
    _extents: Extents
    _inputs: InputMaker
    rtol: float | None
    atol: float | None

    def __post_init__(self) -> None:
        self.simulated = is_simulator(self.device.queue.device)
        self._tensors = tensors_of(self.kernel)
        self._written = [tensor for tensor in self._tensors if tensor.access != "input"]
        self.tried: dict[object, Sizes] = {}
        if not self._written:
            raise ArgumentError(f"{self.kernel.name} has no output, so there is nothing to check")
        simulator.raise_findings()  # Those of earlier launches are not this kernel's.

    def check(self, runs: _Builds, cases: Iterable[Sizes], trials: Callable[[Sizes], Sequence[_Trial]]) -> None:
        """Raises for the smallest sizes that fail."""

        def failure_at(case: Sizes) -> str | None:
            return self.failure(runs, case, trials(case))

        for case in cases:
            if failure := failure_at(case):
                while smaller := next(((x, f) for x in self._extents.smaller(case) if (f := failure_at(x))), None):
                    case, failure = smaller
                raise report.CheckError(failure)

    def failure(self, runs: _Builds, case: Sizes, trials: Sequence[_Trial]) -> str | None:
        """The report on the first trial that fails at these sizes."""
        for trial in trials:
            sizes = self._extents.scalars.signed(case, trial.signs)
            try:
                inputs = self._inputs.within_reach(sizes, trial.signs)
                sizes = inputs.sizes
                problems, blocks = self._problems(runs[trial.checked], inputs, trial)
            except Exception as error:
                error.add_note(f"while checking {self.kernel.name} at {_setting(sizes, trial)}")
                raise
            if problems:
                setting = _setting(sizes, trial) + f", in blocks of {_listed(blocks)}" * bool(blocks)
                headline = f"{self.kernel.name} fails at {setting}, on {self.device.target.name}"
                return "\n".join([headline, *problems])
            self.tried[tuple(sizes.items())] = sizes
        return None

    def _problems(self, run: CompiledKernel, inputs: Inputs, trial: _Trial) -> tuple[list[str], dict[str, int]]:
        """With the block sizes that the run had."""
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
        arguments, tiled, blocks = contents | {name: each.array for name, each in guarded.items()}, self.kernel, {}
        if isinstance(self.kernel, BlockKernel):
            call = run._call_with(arguments)
            blocks = block_sizes.named(self.kernel, call.launches(self.device.target))
            tiled = block_sizes.sampled(self.kernel, blocks, call.values)
        try:
            run(**arguments)
        except OutOfBoundsError as error:
            simulator.take_findings()  # They follow from the skipped access.
            return [str(error)], blocks
        problems = [simulator.take_findings()]
        for tensor in self._tensors:
            got, strays = guarded[tensor.name].fetch()
            if strays:
                problems.append(overwritten(tensor.name, strays))
            problems.append(self._compare(tensor, tiles_of(tiled, tensor)[0], got, contents[tensor.name], inputs))
        return list(filter(None, problems)), blocks

    def _compare(
        self, tensor: TensorArgument, tile: Sequence[int], got: NDArray[Any], before: NDArray[Any], inputs: Inputs
    ) -> str:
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
        return report.wrong_elements(tensor.name, tile, got, expected, wrong, unwritten) if wrong.any() else ""


def _setting(sizes: Sizes, trial: _Trial) -> str:
    return f"{_listed(sizes) or 'its fixed sizes'}, with {trial.view} arrays of {trial.signs} values"


def _listed(sizes: Mapping[str, Number]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())
