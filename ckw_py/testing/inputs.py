"""A run's inputs, and what the reference makes of them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ckw_py import comparison, dtypes
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel
from ckw_py.launching.allowed import Sizes, shapes_at
from ckw_py.signature import Argument, ScalarArgument
from ckw_py.testing import data
from ckw_py.testing.extents import Extents

Values: TypeAlias = ArrayLike | Callable[[np.random.Generator, tuple[int, ...], Sizes], ArrayLike]

_NUDGE, _NUDGES = 2**-10, 4


class Inputs(NamedTuple):
    sizes: Sizes
    contents: dict[str, NDArray[Any]]
    expected: dict[str, NDArray[Any]]


class InputMaker:
    def __init__(
        self, kernel: Kernel, reference: Callable[..., Any], values: Mapping[str, Values], extents: Extents
    ) -> None:
        self._kernel, self._reference, self._values, self._extents = kernel, reference, values, extents
        self._read = [a for a in kernel.arguments if isinstance(a, ScalarArgument) or a.access != "output"]
        for name in values:
            if name in extents.names:
                raise ArgumentError(f"{name!r} is part of a formula or is in sizes=, so give it in sizes= alone")
            if name not in (names := [each.name for each in self._read]):
                raise ArgumentError(f"values= names {name!r}, but {kernel.name} reads only {names}")

    def within_reach(self, sizes: Sizes, signs: data.Signs) -> Inputs:
        """With smaller scalars, where those chosen make the reference raise an error or overflow."""
        answered: list[Inputs] = []
        errors: list[Exception] = []
        for each in (sizes, *self._extents.scalars.tamer(sizes)):
            try:
                inputs = self._make(each, signs)
            except Exception as error:
                errors.append(error)
                continue
            answered.append(inputs)
            if not self._overflows(inputs):
                break
        else:
            if not answered:
                raise errors[0]
            inputs = answered[0]
        shapes = shapes_at(self._kernel, inputs.sizes)
        for name, array in inputs.expected.items():
            if array.shape != shapes[name]:
                raise ArgumentError(f"the reference gave shape {array.shape} for {name!r}, which has {shapes[name]}")
        return inputs

    def rounding_error(self, inputs: Inputs, name: str, share: float) -> NDArray[Any]:
        """How far each element of a result moves when every float input is off by about `share` of itself.

        That is large beside an element whose terms cancel. The nudge is larger than `share`, and the answer is scaled
        back, so that a step in the function, as in `floor`, excuses no wrong element.
        """
        rng, expected = np.random.default_rng(0), inputs.expected[name].astype(np.float64)
        floats = {each.name: inputs.contents[each.name] for each in self._read if each.dtype.kind == "f"}
        errors = [np.zeros(expected.shape)]

        def result_with(changed: Mapping[str, Any]) -> NDArray[Any]:
            answer = comparison.ask(self._reference, self._kernel, inputs.contents | dict(changed), inputs.sizes)
            return np.broadcast_to(answer[name], expected.shape).astype(np.float64)

        # The reference may refuse other inputs than those that the caller allowed.
        with suppress(Exception):
            for _ in range(_NUDGES):
                nudged = {
                    n: x.astype(np.float64) * rng.uniform(1 - _NUDGE, 1 + _NUDGE, x.shape) for n, x in floats.items()
                }
                errors.append(np.abs(result_with(nudged) - expected) * min(share / _NUDGE, 1 / 8))
            # A large scalar can drive a result to nothing by cancellation, as in 1 + tanh(s * x).
            if chosen := floats.keys() & self._extents.scalars.types:
                errors.append(share * np.abs(result_with({each: np.sign(floats[each]) for each in chosen})))
        return np.asarray(np.nan_to_num(errors, posinf=0).max(axis=0))

    def _overflows(self, inputs: Inputs) -> bool:
        floats = [each for each in self._kernel.arguments if each.dtype.kind == "f" and each.name in inputs.expected]
        # Near the largest float, a step on the way may overflow in the kernel alone.
        limits = {
            each.name: dtypes.largest_float(each.dtype) ** (1 if each.dtype is dtypes.f16 else 0.8) for each in floats
        }
        return any((np.abs(inputs.expected[name].astype(np.float64)) > limit).any() for name, limit in limits.items())

    def _make(self, sizes: Sizes, signs: data.Signs) -> Inputs:
        rng = np.random.default_rng(0)
        shapes = shapes_at(self._kernel, sizes)
        contents = {
            each.name: self._contents(each, shapes.get(each.name, ()), sizes, signs, rng) for each in self._read
        }
        return Inputs(sizes, contents, comparison.ask(self._reference, self._kernel, contents, sizes))

    def _contents(
        self, argument: Argument, shape: tuple[int, ...], sizes: Sizes, signs: data.Signs, rng: np.random.Generator
    ) -> NDArray[Any]:
        given = sizes.get(argument.name, self._values.get(argument.name))
        if given is None:
            return data.random_values(argument.dtype, shape, signs, rng)
        made = given(rng, shape, {name: sizes[name] for name in self._extents.names}) if callable(given) else given
        try:
            return np.broadcast_to(np.asarray(made), shape).astype(argument.dtype.dtype)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"values= must give {argument.name!r} numbers of shape {shape}: {error}") from None
