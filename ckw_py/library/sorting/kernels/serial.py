"""A radix sort's pass on a CPU. Each work-item takes one part of a line, an element at a time."""

from collections.abc import Iterable

import ckw_py as ckw
from ckw_py.library.sorting.kernels.keys import DIGITS, Moved, Order, Tensors

_WIDTH = 16


class _Part:
    def __init__(self, w: ckw.KernelWriter, order: Order, x: ckw.Tensor, count_type: ckw.DType) -> None:
        self._w, self._order, self._x = w, order, x.sampler(edges=ckw.Edge.UNCHECKED)
        self._shift, self._size = w.scalar("shift", ckw.u32), w.scalar("part_size", ckw.i64)
        parts = (w.dim("N") + self._size - 1) // self._size
        w.launch(w.dim("M") * parts, group=1)
        self.line, self.number = divmod(w.global_id(), parts)
        self.counters = w.private("counters", count_type, DIGITS)

    def positions(self) -> Iterable[ckw.Tile]:
        start = self.number * self._size
        return self._w.range(start, ckw.minimum(start + self._size, self._w.dim("N")))

    def take(self, position: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
        """The element, and its digit's counter, which then grows by one."""
        value, counter = self._x.load((self.line, position)), self.counters.sampler(edges=ckw.Edge.UNCHECKED)
        digit = self._order.digit(value, self._shift)
        counter.store(digit, (count := counter.load(digit)) + 1)
        return value, count

    def count(self) -> None:
        for at in self._w.range(0, DIGITS, _WIDTH):
            self.counters.sampler(_WIDTH).store(at, 0)
        for position in self.positions():
            self.take(position)


def count_digits(order: Order, count_type: ckw.DType) -> ckw.Kernel:
    w = ckw.KernelWriter("count_digits")
    x = w.input("x", order.dtype, ("M", "N"))
    counts = w.output("counts", count_type, ("M", "P", DIGITS)).sampler(_WIDTH)
    part = _Part(w, order, x, count_type)
    part.count()
    for at in w.range(0, DIGITS, _WIDTH):
        counts.store((part.line, part.number, at), part.counters.sampler(_WIDTH).load(at))
    return w.finish()


def radix_pass(moved: Moved, count_type: ckw.DType, is_whole: bool) -> ckw.Kernel:
    """The tensor "running" has the running sum of the parts' counts. A part that `is_whole` line counts for itself."""
    w = ckw.KernelWriter("radix_pass")
    tensors = Tensors(w, moved)
    running = None if is_whole else w.input("running", count_type, ("M", "P", DIGITS)).sampler(_WIDTH)
    part = _Part(w, moved.order, tensors.x, count_type)
    counters, line, smaller = part.counters.sampler(_WIDTH), part.line, w.var(0, dtype=count_type)
    if is_whole:
        part.count()
    for at in w.range(0, DIGITS, _WIDTH):
        totals = counters.load(at) if running is None else running.load((line, w.dim("P") - 1, at))
        ends = smaller + totals.cumsum(0).astype(count_type)
        counters.store(at, ends - totals + (0 if running is None else running.load((line, part.number - 1, at))))
        smaller[...] = ends[-1]
    for position in part.positions():
        value, place = part.take(position)
        origin = position if tensors.origins is None else tensors.origins.sampler().load((line, position))
        tensors.write((line, place), value, origin, None)
    return w.finish()
