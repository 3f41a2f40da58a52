"""A kernel or plan that can be called."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from ckw_py import progress
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, AuthorError, BuildError, LimitError
from ckw_py.ir.variant import Variant
from ckw_py.kernel import Kernel
from ckw_py.launching import limits, shapes
from ckw_py.launching.scalars import pack, read_scalar
from ckw_py.plan import Plan
from ckw_py.runtime import foreign
from ckw_py.runtime.arguments import ARRAY_TYPES, Description, Meeting, describe_array, find_meetings
from ckw_py.runtime.driver import pinning
from ckw_py.runtime.explaining.explanation import Explanation, explain
from ckw_py.runtime.kept import STEP_BYTES, Kept
from ckw_py.runtime.kernel_call import KernelCall
from ckw_py.runtime.launch import BoundLaunch
from ckw_py.runtime.replanning import GroupLimits
from ckw_py.runtime.schedule import Schedule, make_schedule
from ckw_py.runtime.session import Session
from ckw_py.signature import ScalarArgument
from ckw_py.targets.target import Target

# A candidate that raises one of these does not suit the device or the arguments.
MISFITS = (LimitError, ArgumentError, AuthorError, BuildError)

SCHEDULES_KEPT = 1024
_SCHEDULE_BYTES_KEPT = 32 * 2**20


class CompiledKernel:
    """What `Device.compile` returns. Any number of threads may call it."""

    # Whether a new schedule may need new code.
    _may_build = True

    def __init__(self, session: Session, work: Kernel | Plan, checked: bool, fits: Target | None) -> None:
        self._session, self._work, self._checked, self._fits = session, work, checked, fits
        declared = work.arguments if isinstance(work, Kernel) else work.operands
        self._names = dict.fromkeys(argument.name for argument in declared)
        tensors = [argument for argument in declared if not isinstance(argument, ScalarArgument)]
        self._tensors = [(slot, tensor.name, tensor.access) for slot, tensor in enumerate(tensors)]
        self._outputs = tuple(slot for slot, _, access in self._tensors if access != "input")
        self._written = frozenset(self._outputs)
        # A scalar that no formula uses is free to change from call to call under one schedule.
        in_formulas = shapes.names_in_formulas(work) if isinstance(work, Kernel) else set()
        scalars = [argument for argument in declared if isinstance(argument, ScalarArgument)]
        self._fixed_scalars = [scalar for scalar in scalars if scalar.name in in_formulas]
        self._free_scalars = [scalar for scalar in scalars if scalar.name not in in_formulas]
        self._schedules: Kept[Schedule] = Kept(SCHEDULES_KEPT, _SCHEDULE_BYTES_KEPT)
        steps = () if isinstance(work, Kernel) else work.steps
        # For a `Kept` that holds this: its own bytes, and the parts that others may share.
        self._weight = (
            STEP_BYTES * max(len(steps), 1),
            [work] if isinstance(work, Kernel) else [x.kernel for x in steps],
        )
        # A plan is compiled for one call, which checks the device's own limits anyway. So is a block kernel placed.
        is_final = isinstance(work, Kernel) and not work._adapts
        for target in filter(None, (fits, session.target if is_final else None)):
            self._check_limits(self._weight[1], target)

    def __repr__(self) -> str:
        return f"<{self._work.name}({', '.join(self._names)}) on {self._session.target.name}>"

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        """Run once. Returns the one output, or a tuple in declared order; omitted outputs are allocated."""
        launch = self._bind(positional, arguments, at_once=True)
        launch()
        return launch.outputs

    def bind(self, /, *positional: Any, **arguments: Any) -> BoundLaunch:
        """Check the arguments and build the kernel now, for a launch that can be repeated cheaply."""
        launch = self._bind(positional, arguments, at_once=False)
        launch._rebind = partial(self._rebind, arguments)
        return launch

    def explain(self, /, *positional: Any, **arguments: Any) -> Explanation:
        """How a call with these arguments would run. This builds its kernels, but launches nothing."""
        self._merge(positional, arguments)
        return explain(self._session, self._schedule_for(arguments, to_explain=True)[0], self._names)

    def _rebind(self, bound: dict[str, Any], launch: BoundLaunch, scalars: dict[str, Any]) -> BoundLaunch:
        free = {
            slot: pack(scalar.dtype, self._scalar(scalar, scalars))
            for slot, scalar in enumerate(self._free_scalars, len(self._tensors))
            if scalar.name in scalars
        }
        if len(free) == len(scalars):
            return launch._with_slots(free)
        known = [scalar.name for scalar in self._free_scalars + self._fixed_scalars]
        if unknown := [name for name in scalars if name not in known]:
            raise ArgumentError(
                f"a bound launch takes new values only for scalars, and {self._work.name} has no scalar "
                f"{unknown[0]!r}; it has ({', '.join(known)})"
            )
        # Shapes, preconditions or the launch size depend on one of them, so all is checked again.
        arguments = bound | {name: launch._values[slot] for slot, name, _ in self._tensors} | scalars
        return BoundLaunch(self._session, *self._schedule_for(arguments), self._outputs, at_once=False)

    def _check_limits(self, kernels: Iterable[Kernel], target: Target) -> None:
        for kernel in kernels:
            limits.check_program(kernel, self._session.lower(kernel, target, Variant()), target)

    def _repeater(self, arrays: dict[str, Any]) -> Callable[[dict[str, Any]], Any]:
        """For work with no scalars: a call that checks nothing, for arrays with the `fingerprint` of these."""
        schedule, _ = self._schedule_for(arrays)
        session, names, outputs = self._session, [name for _, name, _ in self._tensors], self._outputs

        def repeat(arrays: dict[str, Any]) -> Any:
            launch = BoundLaunch(session, schedule, [*map(arrays.get, names)], outputs, True)
            launch()
            return launch.outputs

        return repeat

    def _bind(self, positional: tuple[Any, ...], arguments: dict[str, Any], at_once: bool) -> BoundLaunch:
        if positional or not arguments.keys() <= self._names.keys():
            self._merge(positional, arguments)
        return BoundLaunch(self._session, *self._schedule_for(arguments), self._outputs, at_once)

    def _schedule_for(
        self, arguments: dict[str, Any], to_explain: bool = False, dims: Sequence[int] = ()
    ) -> tuple[Schedule, list[Any]]:
        """With the values for its first slots. `dims` are any that the arrays' shapes do not tell."""
        session = self._session
        values: list[Any] = []
        descriptions: list[Description | None] = []
        places = []
        for slot, name, access in self._tensors:
            array = arguments.get(name)
            if array is None:
                if access != "output":
                    raise self._missing(name)
                descriptions.append(None)
            else:
                if type(array) not in ARRAY_TYPES:
                    array = _as_array(name, array, access)
                description, place = describe_array(name, array, session.context)
                descriptions.append(description)
                places.append((place, slot))
            values.append(array)
        for scalar in self._free_scalars:
            values.append(pack(scalar.dtype, self._scalar(scalar, arguments)))
        meetings = find_meetings(places, self._written)
        signature: tuple[object, ...] = (meetings, *descriptions, *dims)
        for scalar in self._fixed_scalars:
            signature += (pack(scalar.dtype, self._scalar(scalar, arguments)),)
        schedule = self._schedules.get(signature)
        if schedule is None or to_explain:
            if self._may_build:
                pinning.workers.release()  # PoCL compiles at the first launch.
            try:
                with progress.waiting("preparing", self._work.name):
                    schedule = self._make_schedule(tuple(descriptions), meetings, arguments)
            except cl.Error as error:
                raise session.failure(self._work.name, error) from error
            if not to_explain:
                schedule.launches.clear()  # They would keep recordings and sources alive.
                self._schedules.add(signature, schedule, STEP_BYTES * len(schedule.commands))
        return schedule, values

    def _merge(self, positional: tuple[Any, ...], arguments: dict[str, Any]) -> None:
        takes = f"{self._work.name} takes ({', '.join(self._names)})"
        if unknown := [name for name in arguments if name not in self._names]:
            raise ArgumentError(f"{takes}, and has no argument {unknown[0]!r}")
        if len(positional) > len(self._names):
            raise ArgumentError(f"{takes}, but got {len(positional)} arguments")
        for name, value in zip(self._names, positional, strict=False):
            if name in arguments:
                raise ArgumentError(f"{takes}, and got {name!r} twice")
            arguments[name] = value

    def _missing(self, name: str) -> ArgumentError:
        return ArgumentError(f"{self._work.name} needs the argument {name!r}")

    def _scalar(self, scalar: ScalarArgument, arguments: dict[str, Any]) -> Number:
        if scalar.name not in arguments:
            raise self._missing(scalar.name)
        return read_scalar(scalar.name, scalar.dtype, arguments[scalar.name])

    def _make_schedule(
        self, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...], arguments: dict[str, Any]
    ) -> Schedule:
        plan = self._work
        if isinstance(plan, Kernel):
            call = self._call(descriptions, arguments)
            plan = call.plan(call.launches(self._session.target))
        return self._schedule_of(plan, descriptions, meetings)

    def _schedule_of(
        self, plan: Plan, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...]
    ) -> Schedule:
        free_scalars = tuple(scalar.name for scalar in self._free_scalars)
        return make_schedule(self._session, plan, descriptions, meetings, free_scalars, self._checked, self._fits)

    def _fitting_schedule(
        self,
        make: Callable[[Target], Plan],
        descriptions: tuple[Description | None, ...],
        meetings: tuple[Meeting, ...],
    ) -> Schedule:
        """Of a plan that is made again, for smaller groups, if the driver asks for those."""
        allowed, target = GroupLimits(), self._session.target
        return allowed.retry(lambda: self._schedule_of(allowed.plan(target, make), descriptions, meetings))

    def _call(self, descriptions: tuple[Description | None, ...], arguments: dict[str, Any]) -> KernelCall:
        assert isinstance(self._work, Kernel)
        scalars = {each.name: self._scalar(each, arguments) for each in self._fixed_scalars + self._free_scalars}
        return KernelCall(self._work, descriptions, scalars)

    def _call_with(self, arguments: dict[str, Any]) -> KernelCall:
        """What a call of a kernel with these arguments is. This builds nothing."""
        descriptions: list[Description | None] = []
        for _, name, access in self._tensors:
            if (array := arguments.get(name)) is None and access != "output":
                raise self._missing(name)
            array = _as_array(name, array, access)
            descriptions.append(None if array is None else describe_array(name, array, self._session.context)[0])
        return self._call(tuple(descriptions), arguments)


def _as_array(name: str, given: Any, access: str) -> Any:
    return np.asarray(given) if access == "input" and isinstance(given, np.generic) else foreign.adopt(name, given)


class CompiledOperator(CompiledKernel):
    """An operator's call on arrays of one description, which `make` plans for any target."""

    def __init__(self, session: Session, make: Callable[[Target], Plan]) -> None:
        self._make, self._plan = make, make(session.target)
        super().__init__(session, self._plan, checked=False, fits=None)

    def _make_schedule(
        self, descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...], arguments: dict[str, Any]
    ) -> Schedule:
        own = self._session.target
        return self._fitting_schedule(lambda x: self._plan if x is own else self._make(x), descriptions, meetings)
