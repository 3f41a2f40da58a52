"""Finds one set of inputs for each size class that some values of a model's dims fall in."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from ckw_py.errors import ArgumentError, LimitError, ModelError
from ckw_py.onnx.model import Model
from ckw_py.sizes import SizeClass, any_free, example

_MOST_VALUES = 2**22


class DimValues:
    """Values for some of a model's free dims, and for others the function that gives each from the rest."""

    def __init__(self, model: Model, given: Mapping[str, Any], most_combinations: int = _MOST_VALUES) -> None:
        known = free_dims(model)
        if unknown := [name for name in given if name not in known]:
            raise ArgumentError(f"the model has no free dim {unknown[0]!r}; its free dims are {known}")
        self.functions = {name: x for name, x in given.items() if callable(x)}
        self.values = {
            name: _extents(name, given[name]) for name in known if name in given and not callable(given[name])
        }
        if prod(map(len, self.values.values())) > most_combinations:
            raise LimitError(f"the dims may have at most {most_combinations:,} combinations of values")
        if long := [name for name, values in self.values.items() if len(values) > _MOST_VALUES]:
            raise LimitError(f"the dim {long[0]!r} may have at most {_MOST_VALUES:,} values")

    def completed(self, dims: Mapping[str, int]) -> dict[str, int]:
        """With those that follow from `dims`, which may stand for a size class."""
        dims = dict(dims)
        for name, function in self.functions.items():
            value = function(dims.copy())
            dims[name] = value if any_free(value) and value >= 0 else _extent(name, example(value))
        return dims


class Warming:
    """What `warm` was given: values or a function for some dims, and arrays for some inputs."""

    def __init__(self, model: Model, given: Mapping[str, Any]) -> None:
        self._model, known = model, free_dims(model)
        self._arrays = {name: x for name, x in given.items() if name in model.inputs and name not in known}
        dims = {name: x for name, x in given.items() if name not in self._arrays}
        self._dims = DimValues(model, dims | {name: 1 for name in known if name not in dims})
        for name in model.required_names:
            if name not in self._arrays and (name in model.shape_inputs or model.inputs[name].shape is None):
                what = "contents of" if name in model.shape_inputs else "rank of"
                raise ArgumentError(f"plans depend on the {what} the input {name!r}, so give warm an array for it")

    def cover(self, optional: Collection[str], run: Callable[[dict[str, Any]], SizeClass]) -> None:
        """Calls `run` with zeros for the required and the `optional` inputs, until its classes hold all the values."""
        model, classes = self._model, list[SizeClass]()
        names = [x for x in model.inputs if x in model.required_names or x in optional or x in self._arrays]
        axes = {name: axes_of(model, name) for name in names if name not in self._arrays}
        fixed = {name: np.shape(array) for name, array in self._arrays.items()}
        for combination in product(*self._dims.values.values()):
            dims = self._dims.completed(dict(zip(self._dims.values, combination, strict=True)))
            shapes = fixed | {name: [dims[x] if isinstance(x, str) else x for x in axes[name]] for name in axes}
            values = list(model.resolve(shapes)[1].values())
            if any(each.holds(values) for each in reversed(classes)):
                continue
            zeros = {name: np.zeros(shapes[name], model.inputs[name].dtype.dtype) for name in axes}
            try:
                classes.append(run(zeros | self._arrays))
            except (ArgumentError, LimitError, ModelError) as error:
                raise type(error)(f"at {dims}: {error}") from error


def axes_of(model: Model, name: str) -> list[int | str]:
    """Those of an input. A free extent that the model does not name is called after its place."""
    return [f"{name}[{n}]" if x is None else x for n, x in enumerate(model.inputs[name].shape or ())]


def free_dims(model: Model) -> list[str]:
    return list(dict.fromkeys(x for name in model.inputs for x in axes_of(model, name) if isinstance(x, str)))


def _extents(name: str, given: Any) -> Sequence[int]:
    if isinstance(given, range) and given and min(given[0], given[-1]) >= 0:
        return given[: _MOST_VALUES + 1]
    given = given.item() if isinstance(given, np.ndarray) and not given.ndim else given
    values = list(islice(given, _MOST_VALUES + 1)) if isinstance(given, Iterable) else [given]
    if not values:
        raise ArgumentError(f"the dim {name!r} is given no values")
    return [_extent(name, each) for each in values]


def _extent(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise ArgumentError(f"the dim {name!r} takes whole numbers from 0 up, not {value!r}")
    return int(value)
