"""A kernel's arguments, dims and local arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError, Location, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.build import ZERO
from ckw_py.ir.evaluate import describe
from ckw_py.ir.expr import Expr, Memory, Param
from ckw_py.ir.variant import SIZE_LIMIT
from ckw_py.signature import Argument, Requirement, ScalarArgument, TensorArgument
from ckw_py.static.array import as_list, static_size
from ckw_py.static.descriptor import ConstantMatrixDescriptor
from ckw_py.writer import limits
from ckw_py.writer.memory.sampler import Tensor
from ckw_py.writer.operand import as_condition, as_index, as_number, checked_formula
from ckw_py.writer.recorder import Recorder


def checked_name(name: Any, what: str) -> str:
    if not isinstance(name, str) or not name:
        raise AuthorError(f"the name of {what} must be a string that is not empty, not {name!r}")
    return name


class Declarations:
    """Dims, scalars and tensors share one set of names."""

    def __init__(self, rec: Recorder) -> None:
        self._rec = rec
        self._arguments: dict[str, Argument] = {}
        self._dims: dict[str, tuple[Param, Location]] = {}
        self._block_sizes: set[str] = set()

    def reserve(self, name: str) -> None:
        """For a block size."""
        self._check_unused(name)
        self._block_sizes.add(name)

    def requirement(self, condition: Any, message: str | None) -> Requirement:
        formula = checked_formula(self._rec, as_condition(self._rec, condition), "a requirement")
        if formula == build.FALSE:
            raise AuthorError(f"this requirement can never hold{f': {message}' if message else ''}")
        return Requirement(formula, message or describe(formula))

    def dim(self, name: str) -> Expr:
        if checked_name(name, "a dim") in self._arguments:
            raise AuthorError(f"{name!r} is an argument, so it cannot name a dim; to use a scalar, give its tile")
        self._check_not_reserved(name)
        return self._dims.setdefault(name, (build.param("dim", name), author_location()))[0]

    def scalar(self, name: str, dtype: DType) -> Expr:
        self._add(ScalarArgument(name, dtype))
        return build.param("scalar", name, dtypes.compute_type(dtype))

    def size(self, given: Any, what: str) -> Expr:
        """An integer, a dim's name or a formula."""
        if isinstance(given, str):
            return self.dim(given)
        size = checked_formula(self._rec, as_index(self._rec, given, what), what)
        if facts.of(size).high < 0 or facts.of(size).low > SIZE_LIMIT:
            raise AuthorError(f"{what} must lie between 0 and {SIZE_LIMIT}")
        return size

    def tensor(
        self, name: str, dtype: DType, shape: Any, access: Literal["input", "output", "inout"], storage: Any, init: Any
    ) -> Tensor:
        lengths = as_list(shape)
        limits.enforce("axes", len(lengths), limits.RANK, "reshape the tensor")
        extents = tuple(self.size(length, f"an extent of {name!r}") for length in lengths)
        if storage not in ("buffer", "image2d"):
            raise AuthorError(f'storage is "buffer" or "image2d", not {storage!r}')
        if storage == "image2d" and (dtype not in (dtypes.f32, dtypes.f16) or not extents):
            raise AuthorError("an image holds f32 or f16 and has at least one axis; use a buffer")
        first = as_number(init)
        if init is not None and (first is None or not dtypes.holds(dtype, first)):
            raise AuthorError(f"init must be a number that fits in {dtype}, not {init!r}")
        self._add(TensorArgument(name, dtype, extents, access, storage, first))
        strides: tuple[Expr, ...] = tuple(build.param("stride", name, axis=axis) for axis in range(len(extents)))
        # The host refuses sizes outside these bounds, so the code need not allow for them.
        extents = tuple(
            build.apply("size", each) if type(each) is not Param or each.kind != "dim" else each for each in extents
        )
        memory = Memory(name, dtype, "image" if storage == "image2d" else "global")
        strides = _image_strides(extents) if storage == "image2d" else strides
        return Tensor(self._rec, memory, extents, strides, access, init is not None)

    def array(self, name: str, dtype: DType, shape: Any, space: Literal["local", "private"]) -> Tensor:
        *outer, last = as_list(shape) or [1]
        if isinstance(last, ConstantMatrixDescriptor):
            matrix, inner = last, [last.rows, last.columns]
        else:
            matrix, inner = ConstantMatrixDescriptor(1, static_size(f"an extent of {space} memory", last)), [last]
        counts = [static_size(f"an extent of {space} memory", count) for count in outer]
        limits.enforce("axes", len(counts) + len(inner), limits.RANK, "reshape the tensor")
        strides = [prod(counts[axis + 1 :]) * matrix.element_space for axis in range(len(counts))]
        strides += [matrix.row_stride, 1][-len(inner) :]
        allocate = self._rec.allocate if space == "local" else self._rec.allocate_private
        memory = allocate(checked_name(name, f"{space} memory"), dtype, prod(counts) * matrix.element_space)
        return Tensor(self._rec, memory, _constants(counts + inner), _constants(strides), "inout")

    def finish(self) -> tuple[Argument, ...]:
        bare = {
            extent for each in self._arguments.values() if isinstance(each, TensorArgument) for extent in each.shape
        }
        for name, (dim, location) in self._dims.items():
            if dim not in bare:
                raise AuthorError(
                    f"no tensor has {name!r} as an extent, so no launch can tell its value; "
                    "check its spelling, or pass it with w.scalar",
                    location,
                )
        return tuple(self._arguments.values())

    def _add(self, argument: Argument) -> None:
        self._check_unused(checked_name(argument.name, "an argument"))
        self._arguments[argument.name] = argument

    def _check_unused(self, name: str) -> None:
        self._rec.check_usable()
        self._check_not_reserved(name)
        if name in self._arguments or name in self._dims:
            raise AuthorError(f"the name {name!r} is already an argument's or a dim's; choose another")

    def _check_not_reserved(self, name: str) -> None:
        if name in self._block_sizes:
            raise AuthorError(f"the name {name!r} is already a block size's; choose another")


def _constants(numbers: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(build.index(int(number)) for number in numbers)


def _image_strides(extents: Sequence[Expr]) -> tuple[Expr, ...]:
    """All axes but x are folded into the image's rows."""
    strides: list[Expr] = [build.index(1), ZERO]
    for extent in reversed(extents[1:-1]):
        strides.insert(0, build.apply("scale", extent, strides[0]))
    return tuple(strides[-len(extents) :])
