"""Radix sorts on a GPU. A work-group sorts a part of a line in local memory, four bits at a time.

Only one word moves for each element, whatever its type: 16 bits of its key, above its slot, which is its first place
in the part. The elements themselves move once, at the end.
"""

from typing import NamedTuple

import ckw_py as ckw
from ckw_py.library.sorting.kernels.keys import DIGIT_BITS, DIGITS, Moved, Order, Tensors, bits_of, from_bits

_HALF, _LOW = 16, 0xFFFF
# Each lane counts the 16 values of four bits, two to a word.
_STEP_BITS, _COUNTER_WORDS = 4, 8
_UNCHECKED = ckw.Edge.UNCHECKED


class Group(NamedTuple):
    lanes: int
    # Of each lane. With an odd number, the lanes' runs start in different banks.
    items: int

    @property
    def size(self) -> int:
        return self.lanes * self.items

    @property
    def local_bytes(self) -> int:
        """For the words, the counters, an exchange between lanes and the digits' offsets."""
        return 4 * self.size + (4 * _COUNTER_WORDS + 8) * self.lanes + 8 * DIGITS

    @property
    def striped(self) -> ckw.Layout:
        """Neighbouring lanes have neighbouring elements."""
        return ckw.Layout.registers(1, self.items) * ckw.Layout.lanes(1, self.lanes)

    @property
    def of_digits(self) -> ckw.Layout:
        return ckw.Layout.lanes(1, self.lanes) * ckw.Layout.registers(1, DIGITS // self.lanes)


class _Sorter:
    """Each lane holds a run of the words, in `words`."""

    def __init__(self, w: ckw.KernelWriter, group: Group) -> None:
        self._w, self._group, self._lane = w, group, w.local_id()
        self._counters = w.local("counters", ckw.u32, _COUNTER_WORDS * group.lanes)
        memory = w.local("words", ckw.u32, group.size)
        self._single, self._run = memory.sampler(edges=_UNCHECKED), memory.sampler(group.items, edges=_UNCHECKED)
        self._striped = memory.sampler(group.size, layout=group.striped)
        self.positions = w.indices(self._striped)[0]
        self._words = w.var((self._lane * group.items + w.indices(self._run)[0]).astype(ckw.u32))

    def sort(self, keys: ckw.Tile, bits: int) -> None:
        """Stably, by the lowest `bits`, which are at most 16. `keys` is striped, and in the order of the slots."""
        slots = self._words & _LOW
        self._words[...] = self._permuted(keys, slots) << _HALF | slots
        for shift in self._w.range(_HALF, _HALF + bits, _STEP_BITS, unroll=1):
            self._step(shift.astype(ckw.u32))

    def result(self) -> tuple[ckw.Tile, ckw.Tile]:
        """In sorted order and striped: the last 16 bits that were sorted by, and the slots."""
        words = self._striped.load(0)
        return words >> _HALF, words & _LOW

    def permuted(self, tile: ckw.Tile, slots: ckw.Tile) -> ckw.Tile:
        bits = bits_of(tile)
        moved = self._permuted(bits.astype(ckw.u32), slots).astype(bits.dtype)
        if bits.dtype is ckw.u64:
            moved = moved | self._permuted((bits >> 32).astype(ckw.u32), slots).astype(ckw.u64) << 32
        return from_bits(moved, tile.dtype)

    def _permuted(self, words: ckw.Tile, slots: ckw.Tile) -> ckw.Tile:
        self._w.barrier()
        self._striped.store(0, words)
        self._w.barrier()
        return self._single.gather((slots,))

    def _step(self, shift: ckw.Tile) -> None:
        w, lanes, counter = self._w, self._group.lanes, self._counters.sampler(edges=_UNCHECKED)
        for row in range(_COUNTER_WORDS):
            counter.store(row * lanes + self._lane, 0)
        # Counting from the run's end gives each word the number of equal ones that follow it there.
        found = []
        for word in reversed(list(self._words[...])):
            digit = word >> shift
            cell, half = (digit & _COUNTER_WORDS - 1) * lanes + self._lane, (digit & _COUNTER_WORDS) * 2
            counter.store(cell, (later := counter.load(cell)) + (1 << half))
            found.append((word, cell, half, later))
        w.barrier()
        raked = self._counters.sampler(
            _COUNTER_WORDS * lanes, layout=ckw.Layout.lanes(1, lanes) * ckw.Layout.registers(1, _COUNTER_WORDS)
        )
        raked.store(0, raked.load(0).cumsum(0).astype(ckw.u32))
        w.barrier()
        # The digits in the upper halves come after all those in the lower ones.
        lower = counter.load(_COUNTER_WORDS * lanes - 1) << _HALF
        for word, cell, half, later in found:
            self._single.store(((counter.load(cell) + lower - later) >> half & _LOW).astype(ckw.i32) - 1, word)
        w.barrier()
        self._words[...] = self._run.load(self._lane * self._group.items)


def group_sort(target: ckw.Target, moved: Moved, group: Group) -> ckw.Kernel:
    """For lines that fit one group."""
    w, order = ckw.KernelWriter("group_sort", target), moved.order
    tensors = Tensors(w, moved)
    x = tensors.x.sampler(group.size, layout=group.striped)
    at = w.grid(x, axes=0)
    sorter = _Sorter(w, group)
    for shift in w.range(0, order.key_bits, _HALF, unroll=1):
        keys = order.key(x.load(at))
        # What lies past the line's end stays there.
        keys = ckw.where(x.valid(at), (keys >> shift.astype(keys.dtype)).astype(ckw.u32), _LOW)
        sorter.sort(keys, min(order.key_bits, _HALF))
    _, slots = sorter.result()
    if tensors.indices is not None:
        tensors.indices.sampler(group.size, layout=group.striped).store(at, slots.astype(tensors.indices.dtype))
    if tensors.values is not None:
        tensors.values.sampler(group.size, layout=group.striped).store(at, sorter.permuted(x.load(at), slots))
    return w.finish()


def count_digits(order: Order, count_type: ckw.DType, group: Group) -> ckw.Kernel:
    w = ckw.KernelWriter("count_digits")
    x = w.input("x", order.dtype, ("M", "N")).sampler(group.size, layout=group.striped)
    counts = w.output("counts", count_type, ("M", "P", DIGITS)).sampler(DIGITS, layout=group.of_digits)
    shift = w.scalar("shift", ckw.u32)
    line, start = at = w.grid(x)
    histogram = w.local("histogram", ckw.i32, DIGITS)
    whole = histogram.sampler(DIGITS, layout=group.of_digits)
    digits = order.digit(x.load(at), shift)
    whole.store(0, 0)
    w.barrier()
    histogram.sampler(group.size, layout=group.striped).atomic("add", 0, 1, rows=digits, mask=x.valid(at))
    w.barrier()
    counts.store((line, start // group.size, 0), whole.load(0))
    return w.finish()


def radix_pass(moved: Moved, count_type: ckw.DType, group: Group) -> ckw.Kernel:
    """The tensor "running" has the running sum of the parts' counts. A sorted part goes out in coalesced runs."""
    w = ckw.KernelWriter("radix_pass")
    tensors, shift = Tensors(w, moved), w.scalar("shift", ckw.u32)
    running = w.input("running", count_type, ("M", "P", DIGITS)).sampler(DIGITS, layout=group.of_digits)
    x = tensors.x.sampler(group.size, layout=group.striped)
    line, start = at = w.grid(x)

    # For each digit, how much further on its run lies in the line than in the sorted part.
    offsets, part = w.local("offsets", count_type, DIGITS), start // group.size
    before, through, totals = (running.load((line, each, 0)) for each in (part - 1, part, w.dim("P") - 1))
    elsewhere = totals - (through - before)
    offsets.sampler(DIGITS, layout=group.of_digits).store(
        0, elsewhere.cumsum(0).astype(count_type) - elsewhere + before
    )

    sorter, values = _Sorter(w, group), x.load(at)
    sorter.sort(ckw.where(x.valid(at), moved.order.digit(values, shift), DIGITS - 1), DIGIT_BITS)
    digits, slots = sorter.result()
    places = offsets.sampler(edges=_UNCHECKED).gather((digits,)) + sorter.positions
    if tensors.origins is None:
        origins = start + slots
    else:
        origins = sorter.permuted(tensors.origins.sampler(group.size, layout=group.striped).load(at), slots)
    tensors.write((line, places), sorter.permuted(values, slots) if moved.has_values else values, origins, x.valid(at))
    return w.finish()
