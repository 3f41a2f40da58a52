"""The values of a graph. Making one computes nothing, unless it is small and follows from constants alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.library import arrays
from ckw_py.library.arrays import Array
from ckw_py.library.op import Op
from ckw_py.sizes import any_free, capacity, surely_equal
from ckw_py.targets.target import PORTABLE, Target

Shape: TypeAlias = tuple[int, ...]

# A larger constant is worked out on the device, once, when the network is set up.
MOST_FOLDED = 2**16
# Elements in all, for one network. Past this, constants go to the device, and shape arithmetic is refused.
MOST_ON_HOST = 2**24
# What is no larger than a shape is not counted.
_NEGLIGIBLE = 64
_GIVES_BOOL = ("less", "less_equal", "equal", "not_equal", "isnan", "isinf")
_ON_HOST: dict[str, Callable[..., Any]] = {"astype": lambda x: x, "where": np.where}
_ON_SIZES = [
    "astype",
    "where",
    "add",
    "subtract",
    "multiply",
    "floor_divide",
    "remainder",
    "negative",
    "absolute",
    "minimum",
    "maximum",
]
_ON_SIZES += _GIVES_BOOL[:4]


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Value | Number], Value]:
    return lambda self, other: apply(name, other, self) if reflected else apply(name, self, other)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Value:
    dtype: DType
    shape: Shape
    inputs: tuple[Value, ...] = ()
    # The names of the model's nodes that it stands for. Values that are made together share the list.
    nodes: list[str] = field(default_factory=lambda: _state().nodes)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __neg__(self) -> Value:
        return apply("negative", self)

    def __abs__(self) -> Value:
        return apply("absolute", self)

    def __invert__(self) -> Value:
        return apply("invert", self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def axis(self, axis: int) -> int:
        """Counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ArgumentError(f"a tensor of shape {self.shape} has no axis {axis}")
        return axis % self.rank

    def astype(self, dtype: DType) -> Value:
        known = (each for each in (self, unwidened(self)) if each.dtype is dtype)
        return next(known, None) or apply("astype", self, dtype=dtype)

    def transpose(self, *axes: int) -> Value:
        order = tuple(map(self.axis, axes))
        if sorted(order) != list(range(self.rank)):
            raise ArgumentError(f"{list(axes)} is no order of the axes of shape {self.shape}")
        if isinstance(self, View) and self.kind == "transpose":
            return self.inputs[0].transpose(*(self.detail[axis] for axis in order))
        if order == tuple(sorted(order)):
            return self
        return self._view("transpose", tuple(self.shape[axis] for axis in order), order)

    def swap(self, first: int = -2, second: int = -1) -> Value:
        order = list(range(self.rank))
        order[self.axis(first)], order[self.axis(second)] = second, first
        return self.transpose(*order)

    def reshape(self, *extents: int) -> Value:
        rest = prod(extent for extent in extents if extent != -1)
        shape = tuple(self.size // rest if extent == -1 and rest else extent for extent in extents)
        if extents.count(-1) > 1 or any(n < 0 for n in shape) or prod(shape) != self.size:
            raise ArgumentError(f"a tensor of shape {self.shape} cannot take the shape {extents}")
        if isinstance(self, View) and self.kind == "reshape":
            return self.inputs[0].reshape(*shape)
        return self if shape == self.shape else self._view("reshape", shape)

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        if common_shape(self.shape, shape) != tuple(shape):
            raise ArgumentError(f"a tensor of shape {self.shape} does not broadcast to {tuple(shape)}")
        return self if tuple(shape) == self.shape else self._view("broadcast", tuple(shape))

    def part(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        """Python's slice, along one axis."""
        extent, before = self.shape[axis := self.axis(axis)], -(step < 0)
        ends = (0, extent) if step > 0 else (extent - 1, -1)
        first, end = (
            default if given is None else max(given + extent, before) if given < 0 else min(given, extent + before)
            for given, default in zip((start, stop), ends, strict=True)
        )
        if (count := max(-((first - end) // step), 0)) < 2:
            first, step = first * count, 1
        if surely_equal(count, extent) and step == 1:
            return self
        return self._view("part", (*self.shape[:axis], count, *self.shape[axis + 1 :]), (axis, first, step))

    def _view(self, kind: Any, shape: Shape, detail: Any = None) -> Value:
        if not folds(shape, self):
            return View(kind, detail, dtype=self.dtype, shape=shape, inputs=(self,))
        assert isinstance(self, Constant)
        if kind == "part":
            axis, first, step = detail
            if any_free(first) and not _tracing.get().for_shape:
                return View(kind, detail, dtype=self.dtype, shape=shape, inputs=(self,))
            data = self.data.take(int(first) + step * np.arange(shape[axis]), axis)
        elif kind == "broadcast":
            data = np.broadcast_to(self.data, shape)
        else:
            data = self.data.transpose(detail) if kind == "transpose" else self.data.reshape(shape)
        viewed = constant(data, self.dtype)
        return replace(viewed, varies=True) if self.varies else viewed


@dataclass(frozen=True, eq=False, repr=False)
class Input(Value):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Value):
    # Objects, if some are sizes of the class.
    data: NDArray[Any]
    # Of a model's weight, the same at every shape. A constant without one is known by its contents.
    name: str = ""
    # Whether it follows from a shape, and so may differ in the next network. No kernel has such a number built in.
    varies: bool = field(default_factory=lambda: _state().from_shapes)


@dataclass(frozen=True, eq=False, repr=False)
class View(Value):
    kind: Literal["transpose", "reshape", "broadcast", "part"]
    # The order of a transpose; the axis, the start and the step of a part.
    detail: Any

    @property
    def is_reversible(self) -> bool:
        return self.kind in ("reshape", "transpose")

    def of(self, array: Array) -> Array | None:
        """None for a reshape that strides cannot express."""
        if self.kind == "part":
            axis, first, step = self.detail
            return array.part(axis, first, first + self.shape[axis] * step, step)
        if self.kind == "transpose":
            return array.take([*self.detail])
        return array.broadcast_to(self.shape) if self.kind == "broadcast" else array.reshaped(self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Map(Value):
    """One elementwise step on inputs that broadcast."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Call(Value):
    op: Op
    # What the operator calls each input.
    roles: tuple[str, ...]
    # If the second input holds indices that must be checked: the extent that they index.
    indexed_extent: int | None = None

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def takes_epilogue(self) -> bool:
        return hasattr(self.op, "epilogue")


@dataclass(frozen=True, eq=False, repr=False)
class LaterResult(Value):
    """Of the call that is its input, which itself stands for the first result."""

    name: str


def constant(data: Any, dtype: DType | None = None, name: str = "") -> Constant:
    is_plain = isinstance(data, np.ndarray | np.generic) and data.dtype != object
    if not is_plain and any_free(*(objects := np.asarray(data, object)).flat):
        if (dtype := dtype or dtypes.i64).kind in "iu" and all(dtypes.holds(dtype, each) for each in objects.flat):
            return Constant(objects, dtype=dtype, shape=objects.shape)
        data = objects.astype(np.int64)
    array = np.asarray(data, dtype and dtype.dtype)
    return Constant(array, name, dtype=dtypes.BY_NUMPY[array.dtype], shape=array.shape)


def unwidened(value: Value) -> Value:
    """Before its conversion to a wider float, if it is one."""
    if isinstance(value, Map) and value.name == "astype":
        (source,) = value.inputs
        if source.dtype.kind == value.dtype.kind == "f" and source.dtype.itemsize < value.dtype.itemsize:
            return source
    return value


def has_sizes(value: Value) -> bool:
    return isinstance(value, Constant) and value.data.dtype == object


@dataclass
class Tracing:
    """The state of one graph while its values are made."""

    target: Target = PORTABLE
    # Whether the values now being made decide a shape, and so are needed on the host.
    for_shape: bool = False
    # Whether some dim has a network for each value, and whether the constants now being made follow from shapes.
    has_exact_sizes: bool = False
    from_shapes: bool = False
    # Those of the values now being made.
    nodes: list[str] = field(default_factory=list)
    # The elements worked out so far, by `for_shape`.
    folded: Counter[bool] = field(default_factory=Counter)


_tracing: ContextVar[Tracing] = ContextVar("tracing")


def _state() -> Tracing:
    return _tracing.get(None) or Tracing()


@contextmanager
def tracing(target: Target) -> Iterator[Tracing]:
    token = _tracing.set(state := Tracing(target))
    try:
        yield state
    finally:
        _tracing.reset(token)


def name_nodes(*names: str) -> list[str]:
    """The values made from now on stand for these nodes, and any that are added to the list."""
    nodes = _state().nodes = list(names)
    return nodes


def folds(shape: Shape, *inputs: Value) -> bool:
    """Whether the host is to work out a result of this shape. If so, it is counted."""
    if not all(isinstance(each, Constant) for each in inputs):
        return False
    state = _state()
    if any_free(*shape) and not state.for_shape:
        return False
    if (size := prod(map(int, shape))) <= _NEGLIGIBLE:
        return True
    fits = state.folded[state.for_shape] + size <= MOST_ON_HOST
    if state.for_shape and not fits:
        raise LimitError(f"the arithmetic that decides shapes may make at most {MOST_ON_HOST:,} elements in all")
    if is_folded := fits and (state.for_shape or size <= MOST_FOLDED):
        state.folded[state.for_shape] += size
    return is_folded


def decides_shape(*inputs: Value) -> bool:
    """Whether a result of these is shape arithmetic, for which the host takes on more operators."""
    return _tracing.get().for_shape and all(isinstance(each, Constant) for each in inputs)


def traced_target() -> Target:
    return _state().target


def widest_float() -> DType:
    """For integer operators that work in floats."""
    state = _tracing.get()
    return dtypes.f64 if state.target.fp64 or state.for_shape else dtypes.f32


def number_in(value: Value) -> Number | None:
    """The constant that fills a value, if it is one element or a broadcast of one."""
    while isinstance(value, View) and value.size:
        value = value.inputs[0]
    if not isinstance(value, Constant) or value.size != 1 or has_sizes(value):
        return None
    return dtypes.round_to(value.dtype, value.data.item())


def varies(value: Value) -> bool:
    """Whether it is a constant that follows from a shape, or a view of one."""
    while isinstance(value, View):
        value = value.inputs[0]
    return isinstance(value, Constant) and value.varies


def common_shape(*shapes: Sequence[int]) -> Shape:
    if (shape := arrays.common_shape(*map(tuple, shapes))) is None or any(n < 0 for n in shape):
        raise ArgumentError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return shape


def common_type(*values: Value) -> DType:
    if len(types := dict.fromkeys(each.dtype for each in values)) > 1:
        raise ArgumentError(f"the types {' and '.join(map(str, types))} differ")
    return values[0].dtype


def apply(name: str, *operands: Value | Number, dtype: DType | None = None) -> Value:
    """The ufunc that NumPy calls `name`, or one of `elements.STEPS`. A number takes the type of the values."""
    alike = operands[1:] if name == "where" else operands
    common = common_type(*(each for each in alike if isinstance(each, Value)))
    inputs = [each if isinstance(each, Value) else _number(each, common) for each in operands]
    shape = common_shape(*(each.shape for each in inputs))
    dtype = dtype or (dtypes.bool_ if name in _GIVES_BOOL else common)
    if shape and None not in (numbers := [number_in(each) for each in inputs]):
        scalars = (constant(number, each.dtype) for number, each in zip(numbers, inputs, strict=True))
        return apply(name, *scalars, dtype=dtype).broadcast_to(shape)
    if (function := _ON_HOST.get(name) or getattr(np, name, None)) and folds(shape, *inputs):
        data = [each.data for each in inputs if isinstance(each, Constant)]
        if any(map(has_sizes, inputs)) and name in _ON_SIZES and dtype.kind != "f":
            return constant(function(*(each.astype(object) for each in data)), dtype)
        # Anything else is done on the device, unless a shape needs it.
        if _state().for_shape or not any(map(has_sizes, inputs)):
            with np.errstate(all="ignore"):
                result = function(
                    *(x.astype(each.dtype.dtype, copy=False) for x, each in zip(data, inputs, strict=True))
                )
                return constant(np.asarray(result).astype(dtype.dtype))
    return Map(name, dtype=dtype, shape=shape, inputs=tuple(inputs))


def _number(number: Number, dtype: DType) -> Value:
    return constant(number).astype(dtype) if any_free(number) else constant(dtypes.round_to(dtype, number), dtype)


def where(condition: Value, yes: Value | Number, no: Value | Number) -> Value:
    return apply("where", condition, yes, no)


def positions(shape: Shape, axis: int) -> Value:
    """0, 1, 2 and so on along one axis, ready to broadcast to `shape`."""
    length = shape[axis]
    if any_free(length):
        line = positions((capacity(length),), 0).part(0, 0, length)
    elif length <= MOST_FOLDED:
        line = constant(np.arange(length), dtypes.i64)
    else:  # As rows of a table, so that the device can fill it in.
        rows = positions((-(-length // MOST_FOLDED), 1), 0)
        line = (rows * MOST_FOLDED + positions((MOST_FOLDED,), 0)).reshape(-1).part(0, 0, length)
    return line.reshape(length, *[1] * len(shape[axis:][1:]))
