"""Functions of tiles. Each means what NumPy's function of that name does."""

from collections.abc import Callable, Sequence

from ckw_py.errors import AuthorError
from ckw_py.tiles.shapes import joining_axis
from ckw_py.tiles.tile import Tile, TileLike, TileOperators, record, recorder_of


def _unary(name: str, summary: str = "") -> Callable[[TileLike], Tile]:
    def function(x: TileLike, /) -> Tile:
        return record(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary or f"NumPy's {name}, of each element."
    return function


exp, exp2, expm1 = _unary("exp"), _unary("exp2"), _unary("expm1")
log, log2, log10, log1p = _unary("log"), _unary("log2"), _unary("log10"), _unary("log1p")
sqrt, rsqrt = _unary("sqrt"), _unary("rsqrt", "1 / sqrt(x), within 2 units in the last place.")
sin, cos, tan, tanh = _unary("sin"), _unary("cos"), _unary("tan"), _unary("tanh")
erf = _unary("erf", "The error function.")
floor, ceil, trunc = _unary("floor"), _unary("ceil"), _unary("trunc")
isnan, isinf, isfinite = _unary("isnan"), _unary("isinf"), _unary("isfinite")
fast_exp = _unary("fast_exp", "exp with the device's own accuracy, which may be far looser.")
fast_exp2 = _unary("fast_exp2", "exp2 with the device's own accuracy, which may be far looser.")
fast_log = _unary("fast_log", "log with the device's own accuracy, which may be far looser.")


def abs(x: TileLike, /) -> Tile:
    """NumPy's abs, of each element."""
    return record("absolute", x)


def round(x: TileLike, /) -> Tile:
    """To the nearest integer, with ties going to the even one."""
    return record("rint", x)


def maximum(a: TileLike, b: TileLike, /) -> Tile:
    """The larger of each pair; NaN if either is."""
    return record("maximum", a, b)


def minimum(a: TileLike, b: TileLike, /) -> Tile:
    """The smaller of each pair; NaN if either is."""
    return record("minimum", a, b)


def clip(x: TileLike, low: TileLike, high: TileLike, /) -> Tile:
    """Each element moved into the range from `low` to `high`."""
    return minimum(maximum(x, low), high)


def where(condition: TileLike, yes: TileLike, no: TileLike, /) -> Tile:
    """`yes` where the condition holds, and `no` elsewhere. Both are worked out."""
    return record("where", condition, yes, no)


def multiply_add(a: TileLike, b: TileLike, c: TileLike, /) -> Tile:
    """a * b + c in one instruction where the device has it, and then with one rounding."""
    return record("multiply_add", a, b, c)


def fast_divide(a: TileLike, b: TileLike, /) -> Tile:
    """a / b with the device's own accuracy and range."""
    return record("fast_divide", a, b)


def concatenate(tiles: Sequence[TileOperators], axis: int = 0) -> Tile:
    """The tiles joined along an axis, in their common type."""
    if not isinstance(tiles, list | tuple) or not tiles or not all(isinstance(x, TileOperators) for x in tiles):
        raise AuthorError("concatenate takes a list or a tuple of one or more tiles; make a number one with w.constant")
    rec = recorder_of(tuple(tiles))
    rec.check_not_traced("ckw.concatenate")
    parts = [rec.operand(each) for each in tiles]
    return Tile(rec, rec.concatenate(parts, joining_axis([each.shape for each in parts], axis)))
