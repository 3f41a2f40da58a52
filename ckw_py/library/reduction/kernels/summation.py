"""Sums of floats whose error does not grow with their length."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ckw_py as ckw

# A sum of up to this many terms takes a plain accumulator, which is the fastest.
LONGEST_PLAIN = 16384
# A longer one is cut into runs of this many.
_RUN = 256


def add_with_remainder(total: ckw.Tile | ckw.Var, addend: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
    """The rounded sum, and what rounding left out of it. Adding that to the next addend is Kahan's summation."""
    grown = total + addend
    # The remainder of an infinite sum would be NaN.
    return grown, ckw.where(ckw.abs(grown) < math.inf, addend - (grown - total), 0)


class Summation:
    """`range` is `w.range` for a loop that adds `terms` terms to the accumulators in each trip.

    If the sum `is_long`, each accumulator moves into a total after every run, and keeps only the remainder.
    The inner loop is unchanged, but there are twice the registers.
    """

    def __init__(
        self, w: ckw.KernelWriter | ckw.BlockWriter, accumulators: Sequence[ckw.Var], is_long: bool, terms: int = 1
    ) -> None:
        self._w, self._trips = w, max(_RUN // terms, 1)
        self._pairs = [(w.var(0, like=acc), acc) for acc in accumulators if is_long and acc.dtype.kind == "f"]
        self.range: Callable[..., Iterable[ckw.Tile]] = self._in_runs if self._pairs else w.range

    def scale_totals(self, factor: ckw.Tile) -> None:
        for total, _ in self._pairs:
            total *= factor

    def finish(self) -> None:
        """Leaves the whole sums in the accumulators."""
        for total, acc in self._pairs:
            acc += total

    def _in_runs(self, start: Any, stop: Any, step: int = 1, unroll: int = 0) -> Iterator[ckw.Tile]:
        for run in self._w.range(start, stop, self._trips * step, unroll=1):
            yield from self._w.range(run, ckw.minimum(run + self._trips * step, stop), step, unroll=unroll)
            for total, acc in self._pairs:
                total[...], acc[...] = add_with_remainder(total, acc[...])
