"""Tensor cores: mma.sync and wgmma as records, and whole products made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from ckw_py.dtypes import DType, bf16, f16, f32, f64, i8, i32, u32, u64
from ckw_py.errors import AuthorError, author_location
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.builder import Builder, StoredTile
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.local import LocalMatrix
from ckw_py.ir.statements import Intrinsic, Product
from ckw_py.static.layout import Layout, fit, register_offsets
from ckw_py.targets.capabilities import MatrixInstruction
from ckw_py.targets.nvidia.ptx import ptx

_T = TypeVar("_T")
_lanes, _registers = Layout.lanes, Layout.registers
# A warp's 16x8 block. Every instruction's accumulator is made of these.
FRAGMENT = _registers(2, 1) * _lanes(8, 4) * _registers(1, 2)
_ACCUMULATOR_TYPES = {f16: f32, bf16: f32, i8: i32, f64: f64}
_ELEMENTS_FOR_FOUR_WARPS = 128 * 128
_DESCRIPTOR_MODES = {128: 1, 64: 2, 32: 3}


def word_layout(dtype: DType) -> Layout:
    """Of one register of either operand across a warp, as (m or n, k)."""
    return _lanes(8, 4) * _registers(1, max(4 // dtype.itemsize, 1))


def corners(dtype: DType, rows: int) -> list[tuple[int, int]]:
    """Where each register of a warp's operand starts, in PTX's order. The left has 16 rows, and the right 8."""
    height, length = word_layout(dtype).shape
    return [(row, k) for k in (0, length) for row in range(0, rows, height)]


def _record(name: str, dtype: DType, left: Layout | None, right: Layout | None, acc: Layout) -> MatrixInstruction:
    (m, n), k, wide = acc.shape, 2 * word_layout(dtype).shape[1], _ACCUMULATOR_TYPES[dtype]
    text = f"SHAPE=m{m}n{n}k{k}", f"SUMS={wide.name.replace('i', 's')}", f"OPERAND={dtype.name.replace('i', 's')}"
    return MatrixInstruction(name, dtype, wide, left, right, acc, k, text)


def _mma_sync(dtype: DType) -> MatrixInstruction:
    """The one for f64 is a feature of its own, since only Hopper has it."""
    word, name = word_layout(dtype), "mma.f64" if dtype is f64 else "mma.sync"
    return _record(name, dtype, _registers(2, 2) * word, (_registers(1, 2) * word).T, FRAGMENT)


MMA_SYNC = {each: _mma_sync(each) for each in _ACCUMULATOR_TYPES}


def wgmma(dtype: DType, n: int) -> MatrixInstruction | None:
    """Four warps in a row hold 64 whole rows."""
    exists = dtype is not f64 and n <= 256 and n % (16 if dtype is i8 and n > 24 else 8) == 0
    return _record("wgmma", dtype, None, None, _lanes(4, 1) * _registers(1, n // 8) * FRAGMENT) if exists else None


def accumulator_layout(rows: int, columns: int, for_wgmma: bool) -> Layout:
    """From 64 rows up each warp holds whole rows, so a row is reduced within a warp and can feed another product."""
    if rows % 16 or columns % 8:
        raise AuthorError(f"matrix instructions need a multiple of 16 rows and of 8 columns, not {rows}x{columns}")
    choices = (8, 12, 4) if for_wgmma else (8, 4) if rows * columns > _ELEMENTS_FOR_FOUR_WARPS else (4,)
    down = next(warps for warps in (*choices, 2, 1) if rows % (16 * warps) == 0)
    across = next(warps for warps in (4, 2, 1) if warps == 1 or (down * warps <= 4 and columns % (16 * warps) == 0))
    return fit(_lanes(down, across) * _registers(1, columns // 8 // across) * FRAGMENT, rows, columns)


@dataclass
class Operands:
    builder: Builder
    acc: list[list[Symbol]]
    layout: Layout
    left: LocalMatrix | StoredTile
    right: LocalMatrix

    def __post_init__(self) -> None:
        self._dtype = self.right.dtype
        self._tops = register_offsets(self.layout.row_digits)[::2]
        self._lefts = register_offsets(self.layout.column_digits)[::2]
        # Both as (m or n, k).
        self._blocks = [each for each in (self.left, self.right.T) if isinstance(each, LocalMatrix)]
        self._memories = tuple(each.memory for each in self._blocks)
        warp = MMA_SYNC[self._dtype].repeats_in(self.layout)
        assert warp is not None
        self._warp_top = self.builder.lane_offset(warp.row_digits, "warp_row")
        self._warp_left = self.builder.lane_offset(warp.column_digits, "warp_column")

    def choose_wgmma(self) -> MatrixInstruction | None:
        """It reads only swizzled blocks, and can transpose only 16-bit ones."""
        instruction = wgmma(self._dtype, self.layout.shape[1])
        readable = all(x.arrangement.swizzled and (not x.transposed or x.dtype.itemsize == 2) for x in self._blocks)
        return instruction if instruction and readable and instruction.repeats_in(self.layout) else None

    def by_wgmma(self, instruction: MatrixInstruction) -> Product:
        builder, left, height = self.builder, self.left, instruction.accumulator.shape[0]
        steps = list(product(range(0, self.right.shape[0], instruction.k), range(len(self._tops))))
        acc = [[x for at in range(len(self._lefts)) for x in self._fragment(n, at)] for n in range(len(self._tops))]
        everything = [symbol for band in acc for symbol in band]
        flags = "".join(f", {int(n)}" for n in (1, 1, *(each.transposed for each in self._blocks)))
        text = (*instruction.text, "FLAGS=" + flags * (self._dtype.itemsize == 2))
        with builder.capture() as start:
            describe_right, name, held = self._describer(self.right.T, ZERO), instruction.name, []
            if isinstance(left, StoredTile):
                words = [self._words_from_tile(left, band, k) for k, band in steps]
                words = self._copies_of(words) if left.outlives_step else words
                args = [(describe_right(0, k), *each) for (k, _), each in zip(steps, words, strict=True)]
                name, held = "wgmma.from_registers", [word for each in args for word in each[1:]]
            else:
                group_top = build.multiply(build.apply("floor_divide", self._warp_top, height), height)
                describe_left = self._describer(left, builder.bind_everywhere(group_top, "warp_group_row"))
                args = [(describe_left(self._tops[band], k), describe_right(0, k)) for k, band in steps]
            # Naming the registers keeps the compiler from moving their other uses in between.
            builder.emit(ptx("wgmma_begin", *held, outputs=everything, collective=author_location()))
            for each, (_, band) in zip(args, steps, strict=True):
                builder.emit(Intrinsic(name, each, tuple(acc[band]), text))
            builder.emit(ptx("wgmma_commit"))
        return Product(tuple(start), (ptx("wgmma_wait", outputs=everything, PENDING=0),), self._memories)

    def _copies_of(self, words: list[list[Expr]]) -> list[list[Expr]]:
        """The assembler of driver 580 reuses an operand's registers even where a loop's next step needs them.

        It would drop a plain copy, so this one depends on a zero that it cannot foresee.
        """
        zero = self.builder.declare(u32, 1, "zero")
        self.builder.emit(ptx("unforeseen_zero", outputs=[zero]))
        return [[self.builder.let(build.apply("bitwise_xor", word, zero)) for word in each] for each in words]

    def _describer(self, block: LocalMatrix, top: Expr) -> Callable[[int, int], Expr]:
        """wgmma's descriptor for the part of an (m or n, k) block at a row past `top` and a column."""
        shape = block.arrangement
        itemsize = shape.dtype.itemsize

        def start(row: Expr, k: Expr) -> Expr:
            return shape.offset(k, row) if block.transposed else shape.offset(row, k)

        pointer = build.address(block.memory, build.add(block.base, start(top, ZERO)))
        bits = build.apply("bitwise_and", build.address_bits(pointer), build.const(u32, 0x3FFFF))
        first = self.builder.bind(build.cast(build.apply("right_shift", bits, build.const(u32, 4)), u64), "descriptor")
        between_panels = shape.rows * shape.panel_bytes if block.transposed else 16
        fields = (
            _DESCRIPTOR_MODES[shape.panel_bytes] << 62
            | (8 * shape.panel_bytes >> 4) << 32
            | (between_panels >> 4) << 16
        )

        def describe(row: int, k: int) -> Expr:
            distance = int(build.value_of(start(build.index(row), build.index(k))) or 0) * itemsize
            return build.add(first, build.const(u64, fields + (distance >> 4)))

        return describe

    def by_mma_sync(self) -> Product:
        instruction, dtype, location = MMA_SYNC[self._dtype], self._dtype, author_location()
        with self.builder.capture() as start:
            for k in range(0, self.right.shape[0], instruction.k):
                if isinstance(self.left, StoredTile):
                    lefts = [self._words_from_tile(self.left, band, k) for band in range(len(self._tops))]
                else:
                    places = [(top + down, k + deep) for top in self._tops for down, deep in corners(dtype, 16)]
                    lefts = list(_batched(self._words_from_block(self.left, self._warp_top, places), 4))
                places = [(left, k + deep) for left in self._lefts for _, deep in corners(dtype, 8)]
                rights = _batched(self._words_from_block(self.right.T, self._warp_left, places), 2)
                for (at, right), (band, left) in product(enumerate(rights), enumerate(lefts)):
                    acc = self._fragment(band, at)
                    self.builder.emit(Intrinsic("mma.sync", (*left, *right), acc, instruction.text, location))
        return Product(tuple(start), (), self._memories)

    def _fragment(self, band: int, at: int) -> tuple[Symbol, ...]:
        return tuple(each for row in self.acc[2 * band : 2 * band + 2] for each in row[2 * at : 2 * at + 2])

    def _words_from_tile(self, tile: StoredTile, band: int, k: int) -> list[Expr]:
        """A lane holds every eighth row of an accumulator, and two of every eight columns."""
        places = corners(tile.dtype, 16)
        return [self._word(tile.vector(2 * band + down // 8, (k + deep) // 4, 2)) for down, deep in places]

    def _words_from_block(self, block: LocalMatrix, top: Expr, corners: list[tuple[int, int]]) -> list[Expr]:
        """A register for each corner: eight rows by 16 bytes of an (m or n, k) block, four lanes to a row."""
        if block.dtype is f64:
            return self._doubles_from_block(block, top, corners)
        builder, layout = self.builder, word_layout(block.dtype)
        if block.transposed and block.dtype.itemsize != 2:  # ldmatrix transposes only 16-bit elements.
            parts = (block.T.segments(builder, layout.T, build.index(k), build.add(top, row)) for row, k in corners)
            return [self._word(build.pack([builder.bind(build.load(x, ONE, 1)) for x, _ in part])) for part in parts]
        words: list[Expr] = []
        for batch in _batched(corners, 4):
            # Each eight lanes give the row addresses of one corner. Corners lie on a grid of at most two by two.
            steps = [[b - a for a, b in zip(batch[0], batch[at % len(batch)], strict=True)] for at in (1, 2)]
            moves = [
                build.add(
                    *(
                        build.multiply(builder.lane_digit(2, stride), step[axis])
                        for stride, step in zip((8, 16), steps, strict=True)
                    )
                )
                for axis in (0, 1)
            ]
            moves[block.transposed] = build.add(moves[block.transposed], builder.lane_digit(8, 1))
            row, k = (builder.bind_everywhere(each, "matrix_at") for each in (build.add(top, moves[0]), moves[1]))
            address = block.address(build.add(row, batch[0][0]), build.add(k, batch[0][1]))
            outputs = [builder.declare(u32, 1, "fragment") for _ in batch]
            builder.emit(
                ptx("ldmatrix", address, outputs=outputs, COUNT=len(batch), TRANSPOSED=".trans" * block.transposed)
            )
            words += outputs
        return words

    def _doubles_from_block(self, block: LocalMatrix, top: Expr, corners: list[tuple[int, int]]) -> list[Expr]:
        """Both operands take each 16 terms in an order with no bank conflicts, whichever way their blocks lie."""
        builder, digit = self.builder, self.builder.lane_digit
        row = builder.bind_everywhere(build.add(top, digit(8, 4)), "matrix_at")
        first = build.add(build.multiply(digit(2, 1), 3), build.multiply(digit(2, 2), 12))

        def term(k: int) -> Expr:
            if block.shape[1] % 16:
                return build.add(digit(4, 1), k)
            own = builder.bind_everywhere(build.apply("bitwise_xor", first, k % 16 // 2), "matrix_at")
            return build.add(build.apply("below", own, 16), k - k % 16)

        addresses = (block.address(build.add(row, down), term(k)) for down, k in corners)
        return [builder.let(build.load(each, ONE, 1), "fragment") for each in addresses]

    def _word(self, packed: Expr) -> Expr:
        return self.builder.let(build.make("bitcast", u32, 1, (packed,)), "fragment")


def _batched(items: Sequence[_T], size: int) -> Iterator[list[_T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))
