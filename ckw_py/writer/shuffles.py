"""Exchanges of registers within a sub-group, each recorded beside a path through local memory."""

from collections.abc import Callable, Sequence
from math import prod

from ckw_py.dtypes import u32, u64
from ckw_py.errors import author_location
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Assign, Block, Call, If
from ckw_py.writer.recorder import Recorder

# For a kernel with no target. Intel's and Mali's sub-groups may be this small.
_NARROW_LANES = 8


def widths(rec: Recorder) -> tuple[int, ...]:
    """The sizes of sub-group that are worth a path, widest first."""
    if rec.target is None:
        return rec.capabilities.shuffle_lanes, _NARROW_LANES
    return (rec.target.capabilities.shuffle_lanes or rec.capabilities.shuffle_lanes,)


def from_peer(rec: Recorder, scalar: Expr, flipped: Expr) -> Expr:
    """The `scalar` of the lane whose number differs from this one's in the bits of `flipped`. It has 32 or 64 bits."""
    if scalar.dtype.itemsize == 8:
        bits = rec.bind(build.make("bitcast", u64, 1, (scalar,)))
        halves = (build.cast(each, u32) for each in (bits, build.apply("right_shift", bits, 32)))
        low, high = (build.cast(from_peer(rec, each, flipped), u64) for each in halves)
        joined = build.apply("bitwise_or", build.apply("left_shift", high, 32), low)
        return rec.bind(build.make("bitcast", scalar.dtype, 1, (joined,)))
    other = rec.declare(scalar.dtype, 1)
    rec.emit(Call("shuffle_xor", (scalar, flipped), (other,), collective=author_location()))
    return other


def where_possible(
    rec: Recorder,
    like: Sequence[Expr],
    spans: Sequence[int],
    by_shuffles: Callable[[int], Sequence[Expr]],
    otherwise: Callable[[], Sequence[Expr]],
) -> list[Expr]:
    """Values of the types in `like`, by the first of the `spans` of lanes that a sub-group is found to hold."""
    symbols = [rec.declare(each.dtype, each.width) for each in like]

    def path(span: int | None) -> Block:
        with rec.capture() as statements:
            for symbol, value in zip(symbols, by_shuffles(span) if span else otherwise(), strict=True):
                rec.emit(Assign(symbol, value))
        return tuple(statements)

    if rec.target and rec.target.capabilities.fixed_sub_groups and (lanes := rec.target.capabilities.shuffle_lanes):
        rec.is_for_other_targets = lanes >= min(spans) and prod(rec.require_group("a shuffle")) % lanes == 0
    choice = path(None)
    rec.is_for_other_targets = False
    for span in reversed(spans):
        choice = (If(build.shuffles(span), path(span), choice),)
    for statement in choice:
        rec.emit(statement)
    return list(symbols)
