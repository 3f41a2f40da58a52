"""Plans a model for an export: a few wide size classes that together hold all the given values of its dims."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py.errors import ArgumentError, LimitError, ModelError, UnsupportedError
from ckw_py.export.commands import ListedPlan, TargetPlans
from ckw_py.export.networks import Dim
from ckw_py.export.size_formulas import evaluate_all
from ckw_py.ir.expr import Expr
from ckw_py.network import Network
from ckw_py.onnx.model import Model
from ckw_py.onnx.session import Carry
from ckw_py.onnx.warming import DimValues, axes_of
from ckw_py.sizes import COARSE, EXACT, FINE, SizeClass, any_free, range_around
from ckw_py.targets.target import Target

MOST_PLANS = 256
# Each combination of the dims' values takes a byte, and conditions are worked out for a slab of them at a time.
_MOST_COMBINATIONS, _SLAB = 2**28, 2**20
# Every plan is stored and built, so a dim's classes end at powers of eight, where Python's end at powers of two.
_BITS_PER_CLASS = 3
# A cache's length decides little while it is short.
_SHORT_CACHE = 512


class Covering:
    def __init__(
        self, model: Model, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, Any], carry: Carry
    ) -> None:
        model.check_names(shapes)
        self._model, self._shapes, self._carry = model, shapes, carry
        self._given, carried = DimValues(model, dims, _MOST_COMBINATIONS), [name for _, name in carry]
        # An input that has a default stays a constant, unless values are given for a dim that no required one has.
        asked = set(dims).difference(*(axes_of(model, name) for name in model.required_names))
        names = [x for x in model.inputs if x in (*model.required_names, *carried) or asked & {*axes_of(model, x)}]
        self._axes = {x: axes_of(model, x) for x in names if x not in shapes and model.inputs[x].shape is not None}
        self._fixed = _dims_in(model, shapes)
        if both := [name for name in dims if name in self._fixed]:
            raise ArgumentError(f"the dim {both[0]!r} is given values, but a shape that was given fixes it")
        for name, axes in self._axes.items():
            if missing := [x for x in axes if isinstance(x, str) and x not in dims and x not in self._fixed]:
                raise ArgumentError(
                    f"the input {name!r} needs a shape, or its dim {missing[0]!r} needs values; "
                    "give --shape or --dim (shapes= or dims= in Python)"
                )
        values = {name: sorted(set(each)) for name, each in self._given.values.items()}
        self._fixed |= {name: each[0] for name, each in values.items() if len(each) == 1}
        self._values = {name: each for name, each in values.items() if len(each) > 1}
        self.dims = [Dim(name, each[0], each[-1], self._holder(name, carried)) for name, each in self._values.items()]

    def plans(self, target: Target) -> TargetPlans:
        plans = TargetPlans(target, list(self._values), self._carry)
        if not self.dims:
            plans.plans.append(plans.list_network(*self._network(target, {}, None)))
            return plans
        # The largest come first, since it is they that pass a limit.
        for cell in product(*(_parts(self._values[x.name], bool(x.held_by))[::-1] for x in self.dims)):
            self._cover(plans, dict(zip(self._values, cell, strict=True)))
        return plans

    def _holder(self, dim: str, carried: Sequence[str]) -> tuple[str, int] | None:
        places = [(name, axes.index(dim)) for name, axes in self._axes.items() if dim in axes]
        return places[0] if places and all(name in carried for name, _ in places) else None

    def _cover(self, plans: TargetPlans, cell: dict[str, list[int]]) -> None:
        """The conditions that planning meets may cut a cell into several classes."""
        is_left, bits = np.ones([*map(len, cell.values())], bool), dict[Hashable, int]()
        while is_left.any():
            dims = dict(zip(cell, _ends(cell, is_left)[1], strict=True))
            while (plan := self._attempt(plans, cell, dims, bits)) is None:
                continue
            exact = [name for name in cell if bits.get(name) == EXACT]
            if prod(len(cell[name]) for name in exact) > MOST_PLANS:
                raise _too_many(f"the model needs one for each value of {' and '.join(map(repr, exact))}")
            if len(plans.plans) == MOST_PLANS:
                raise _too_many("these values of the dims need more")
            is_held = _where_true(plan.condition, cell, is_left)
            is_left ^= is_held
            plan.samples = list(dict.fromkeys(_ends(cell, is_held)))
            plans.plans.append(plan)

    def _attempt(
        self, plans: TargetPlans, cell: dict[str, list[int]], dims: dict[str, int], bits: dict[Hashable, int]
    ) -> ListedPlan | None:
        """None if the class proves too wide. `bits` then says which dims to narrow."""
        ranges: dict[Hashable, range] = {}
        for name, values in cell.items():
            # Touchy choices make do with powers of two, or else an image's two sides would need hundreds of plans.
            span = range_around(dims[name], EXACT if bits.get(name) == EXACT else COARSE)
            inside = [n for n in values if n in span] if name in bits else values
            ranges[name] = range(inside[0], inside[-1] + 1)
        size_class = SizeClass(dict(dims.items()), bits, ranges)
        try:
            plan = plans.list_network(*self._network(plans.target, dims, size_class))
            if not size_class.needs:
                return plan
        except Exception as error:
            # A capacity may pass a limit that these sizes keep.
            if isinstance(error, LimitError) and not size_class.needs and any_free(*size_class.dims.values()):
                size_class.needs = {name: EXACT if len(bits) == len(cell) else bits.get(name, FINE) for name in cell}
            # TooCoarse always leaves its needs, but NumPy turns it into errors of its own.
            if not size_class.needs and isinstance(error, ArgumentError | LimitError | ModelError):
                raise type(error)(f"at {dims}: {error}") from error
            if not size_class.needs:
                raise
        bits |= size_class.needs
        return None

    def _network(
        self, target: Target, dims: Mapping[str, int], size_class: SizeClass | None
    ) -> tuple[Network, dict[str, list[int]]]:
        """With the shapes of the inputs, in the sizes of the class."""
        model, sizes = self._model, self._given.completed({**self._fixed, **dims})
        shapes = {**self._shapes, **self._shapes_at(sizes)}
        if size_class:
            sizes = self._given.completed(self._fixed | {name: size_class.dims[name] for name in dims})
            # A dim that follows from others is their formula, and so needs no classes of its own.
            for key, value in model.resolve(shapes)[1].items():
                size_class.dims[key] = sizes.get("{}[{}]".format(*key) if isinstance(key, tuple) else str(key), value)
        network = model.network(target, shapes, size_class=size_class, carry=self._carry)
        if network.is_early_stage:
            raise UnsupportedError(
                "a model cannot be exported if a shape, setting or branch depends on what the device works out, "
                f"as here on {network.output_names[0]!r}"
            )
        if model.random_keys.input.name in network.input_names:
            raise UnsupportedError(
                "a model that draws random numbers cannot be exported, since every run would draw the same; "
                f"make the noise an input (its random nodes make {', '.join(map(repr, model.random_keys.of_node))})"
            )
        return network, {x: list(map(int, self._shapes[x])) for x in self._shapes} | self._shapes_at(sizes)

    def _shapes_at(self, dims: Mapping[str, int]) -> dict[str, list[int]]:
        return {name: [dims[x] if isinstance(x, str) else x for x in axes] for name, axes in self._axes.items()}


def _dims_in(model: Model, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Planning refuses a shape that does not fit."""
    dims: dict[str, int] = {}
    for name, shape in shapes.items():
        axes = axes_of(model, name)
        extents = np.ravel(shape).tolist() + [0] * len(axes)
        dims |= {dim: extent for dim, extent in zip(axes, extents, strict=False) if isinstance(dim, str)}
    return dims


def _where_true(condition: Expr, cell: dict[str, list[int]], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """`among` and the result have an axis for each dim."""
    result, axes = among.copy(), list(map(np.array, cell.values()))
    longest = int(np.argmax(among.shape))
    step = max(_SLAB * among.shape[longest] // among.size, 1)
    for start in range(0, among.shape[longest], step):
        slab = tuple(slice(start, start + step) if n == longest else slice(None) for n in range(among.ndim))
        grid = np.ix_(*(values[part] for values, part in zip(axes, slab, strict=True)))
        result[slab] &= evaluate_all(condition, dict(zip(cell, grid, strict=True)))
    return result


def _ends(cell: dict[str, list[int]], is_marked: NDArray[np.bool_]) -> list[tuple[int, ...]]:
    """The first and the last combination that is marked."""
    marks = is_marked.tobytes()
    places = (np.unravel_index(at, is_marked.shape) for at in (marks.index(1), marks.rindex(1)))
    return [tuple(values[n] for values, n in zip(cell.values(), place, strict=True)) for place in places]


def _parts(values: list[int], is_cache: bool) -> list[list[int]]:
    """0; 1; up to 8; up to 64; and so on. A cache ends just short of those, and leaves room for a token."""

    def number(value: int) -> int:
        value = max(value + 1, _SHORT_CACHE) if is_cache else value
        return -(-(value - 1).bit_length() // _BITS_PER_CLASS) if value else -1

    return [list(part) for _, part in groupby(values, number)]


def _too_many(reason: str) -> LimitError:
    return LimitError(f"an export may have at most {MOST_PLANS} plans for a target, but {reason}; give fewer values")
