"""Reshaping and joining tiles, and viewing them as wider or narrower types. No element leaves its lane."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from ckw_py.dtypes import UNSIGNED, DType
from ckw_py.errors import AuthorError
from ckw_py.static.layout import Axis, Digit, Layout, extent, run_length, tidy
from ckw_py.tiles.shapes import Shape, matrix_shape
from ckw_py.writer import arithmetic, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value


def reshape(value: Value, shape: Shape) -> Value:
    """The layout's digits keep their order, and only the border between rows and columns moves."""
    outer, inner = list(tidy(value.layout.row_digits + value.layout.column_digits)), list[Digit]()
    while (left := matrix_shape(shape)[1] // extent(tuple(inner))) > 1:
        size, stride = outer.pop()
        if size % left and left % size:
            raise AuthorError(
                f"a tile in {value.layout} cannot take the shape {shape} without moving between lanes; "
                "convert it with .to_layout first"
            )
        inner.insert(0, Digit(taken := min(size, left), stride))
        outer += tidy((Digit(size // taken, stride * taken),))
    layout = Layout(tuple(outer), tuple(inner), value.layout.lane_count)
    return values.from_registers(value.dtype, shape, layout, list(value.registers), value.loaded)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    """Of one type, along an axis of the tiles as matrices."""
    upright = [values.transposed(each, each.layout.T.shape) if axis else each for each in parts]
    forms = {(_repeated(each.layout.row_digits), each.layout.column_digits) for each in upright}
    if len(forms) > 1:
        layouts = " and ".join(dict.fromkeys(str(each.layout) for each in parts))
        raise AuthorError(f"tiles in {layouts} do not join; give them the same layout=, or convert one with .to_layout")
    unit, across = forms.pop()
    along = tidy((Digit(sum(each.layout.shape[0] for each in upright) // extent(unit)), *unit))
    values.check_size(layout := Layout(along, across, max(each.layout.lane_count for each in parts)))
    flat, loaded = [register for each in upright for register in each.registers], any(each.loaded for each in parts)
    shape = (layout.T if axis else layout).shape[2 - len(parts[0].shape) :]
    joined = values.from_registers(parts[0].dtype, shape, layout, flat, loaded)
    return values.transposed(joined, shape) if axis else joined


def _repeated(digits: Axis) -> Axis:
    """The pattern that an axis repeats."""
    return digits[1:] if digits and not digits[0].lane_stride else digits


def with_run_scaled(digits: Axis, times: int, over: int) -> Axis | None:
    """The axis with each lane's run of neighbours that much longer, if that is a whole number."""
    run = run_length(digits)
    return None if run * times % over else tidy((*digits[: -1 if run > 1 else None], Digit(run * times // over)))


def reinterpret(rec: Recorder, value: Value, dtype: DType) -> Value:
    """As a type of another size. The first of the narrow elements is the low end of the wide one."""
    have, want = UNSIGNED[value.dtype.itemsize], UNSIGNED[dtype.itemsize]
    if (digits := with_run_scaled(value.layout.column_digits, have.itemsize, want.itemsize)) is None:
        raise AuthorError(
            f"each {dtype} is made of {want.itemsize // have.itemsize} neighbours, which {value.layout} gives to "
            "different lanes; convert the tile with .to_layout first"
        )
    layout, bits = replace(value.layout, column_digits=digits), arithmetic.bitcast(rec, value, have)
    values.check_size(layout)
    shape, step = (*value.shape[:-1], layout.shape[1]), 8 * min(have.itemsize, want.itemsize)
    if have.itemsize > want.itemsize:
        shifted = (arithmetic.apply(rec, "right_shift", bits, at) for at in range(0, 8 * have.itemsize, step))
        parts = [arithmetic.convert(rec, each, want).registers for each in shifted]
        joined = values.from_registers(want, shape, layout, [x for each in zip(*parts, strict=True) for x in each])
    else:
        count, flat = want.itemsize // have.itemsize, list(bits.registers)
        terms = (values.from_registers(have, shape, layout, flat[at::count]) for at in range(count))
        placed = (
            arithmetic.apply(rec, "left_shift", arithmetic.convert(rec, each, want), at * step)
            for at, each in enumerate(terms)
        )
        joined = reduce(lambda a, b: arithmetic.apply(rec, "bitwise_or", a, b), placed)
    return replace(arithmetic.bitcast(rec, joined, dtype), loaded=value.loaded)
