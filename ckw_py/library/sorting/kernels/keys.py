"""What the sorting kernels share: the order of elements, and what is written for each."""

from typing import NamedTuple

import numpy as np

import ckw_py as ckw

# A radix sort's pass over memory orders by this many bits of the key.
DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
_UNSIGNED = {1: ckw.u8, 2: ckw.u16, 4: ckw.u32, 8: ckw.u64}


class Order(NamedTuple):
    """NumPy's: NaN is the largest, and the two zeros are equal."""

    dtype: ckw.DType
    descending: bool
    # If given, the keys differ only in this many of their lowest bits.
    varying_bits: int | None = None

    @property
    def key_bits(self) -> int:
        return self.varying_bits or 8 * self.dtype.itemsize

    def key(self, x: ckw.Tile) -> ckw.Tile:
        """Unsigned integers that ascend in this order."""
        bits, sign = bits_of(x), 1 << 8 * self.dtype.itemsize - 1
        ones = 2 * sign - 1
        if self.dtype.kind == "i":
            bits = bits ^ sign
        elif self.dtype.kind == "f":
            infinity = int(np.array(np.inf, self.dtype.dtype).view(_UNSIGNED[self.dtype.itemsize].dtype))
            size = bits & sign - 1
            bits = ckw.where(size > infinity, ones, ckw.where(bits >= sign, sign - size, sign + size))
        return bits ^ ones if self.descending else bits

    def digit(self, x: ckw.Tile, shift: ckw.Tile) -> ckw.Tile:
        key = self.key(x)
        return (key >> shift.astype(key.dtype)).astype(ckw.u32) & DIGITS - 1


def bits_of(x: ckw.Tile) -> ckw.Tile:
    """In 32 bits, or in 64 if it has that many."""
    bits = x.astype(ckw.u8) if x.dtype is ckw.bool_ else x.view(_UNSIGNED[x.dtype.itemsize])
    return bits if x.dtype.itemsize == 8 else bits.astype(ckw.u32)


def from_bits(bits: ckw.Tile, dtype: ckw.DType) -> ckw.Tile:
    return bits != 0 if dtype is ckw.bool_ else bits.astype(_UNSIGNED[dtype.itemsize]).view(dtype)


class Moved(NamedTuple):
    """What a kernel reads beside "x", and what it writes. A type of None stands for no such tensor."""

    order: Order
    # Of "origins", which says where in its line each element of "x" first stood.
    origin_type: ckw.DType | None
    has_values: bool
    index_type: ckw.DType | None


class Tensors:
    """Each row is a line. The results may be shorter than "x", and then take the start of each sorted line."""

    def __init__(self, w: ckw.KernelWriter, moved: Moved) -> None:
        self.x = w.input("x", moved.order.dtype, ("M", "N"))
        self.origins = w.input("origins", moved.origin_type, ("M", "N")) if moved.origin_type else None
        # They are scattered to, but each element is written, so they need no `init`.
        self.values = w.inout("values", moved.order.dtype, ("M", "K")) if moved.has_values else None
        self.indices = w.inout("indices", moved.index_type, ("M", "K")) if moved.index_type else None

    def write(self, place: tuple[ckw.Tile, ckw.Tile], value: ckw.Tile, index: ckw.Tile, mask: ckw.Tile | None) -> None:
        for tensor, tile in ((self.values, value), (self.indices, index)):
            if tensor is not None:
                tensor.sampler().scatter(place, tile if tile is value else tile.astype(tensor.dtype), mask=mask)
