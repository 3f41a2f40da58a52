"""Products of staged blocks: by matrix instructions where the target has them, and by plain arithmetic elsewhere.

The plain form works in the same layouts on the same local memory, so on a CPU it emulates the instructions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import gcd
from typing import TypeVar

from ckw_py import dtypes
from ckw_py.dtypes import i64, u32, u64
from ckw_py.errors import AuthorError, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.local import Arrangement
from ckw_py.ir.statements import For, If
from ckw_py.static.layout import Digit, Layout, register_offsets, tidy
from ckw_py.targets.nvidia import instructions
from ckw_py.targets.nvidia.instructions import SUMS_TYPES, MatrixInstruction, ptx
from ckw_py.targets.target import HOPPER
from ckw_py.writer import arithmetic, fragments, products, values
from ckw_py.writer.memory.addressing import ZERO
from ckw_py.writer.memory.staged import LocalBlock
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

_T = TypeVar("_T")
_UNROLLED_MULTIPLIES = 1024  # On an H100, both half and twice as many are slower.
_DESCRIPTOR_MODES = {128: 1, 64: 2, 32: 3}


def accumulate(rec: Recorder, sums: Value, left: LocalBlock | Value, right: LocalBlock) -> None:
    """Adds left @ right to the variables in `sums`."""
    if len(left.shape) != 2 or left.shape[1] != right.shape[0] or (left.shape[0], right.shape[1]) != sums.shape:
        raise AuthorError(
            f"a product of shapes {left.shape} and {right.shape} does not give the accumulator's {sums.shape}; "
            "transpose an operand with .T"
        )
    rec.check_lanes(sums.layout.lane_count)
    warp = fragments.warp_part(sums.layout)
    suits = left.dtype is right.dtype and SUMS_TYPES.get(right.dtype) is sums.dtype
    instruction = instructions.mma_sync(right.dtype) if suits and warp else None
    if instruction and right.shape[0] % instruction.k:
        instruction = None
    if isinstance(left, Value) and left.dtype is right.dtype and left.dtype not in SUMS_TYPES:
        left = _spill(rec, left)  # Each lane needs whole rows, and no matrix instruction would gather them.
    if isinstance(left, Value) and not (instruction and _is_operand_fragment(left, sums)):
        raise AuthorError(
            "a tile can multiply a staged block only if both have one type (use .astype), which is not i8. Halves "
            "need the layout of w.mma_layout, with at least 64 rows and a multiple of 16 columns; this is "
            f"{left.dtype} with {left.layout}. Otherwise stage both operands, or read the block with .load(layout)"
        )
    if instruction is None or warp is None:
        assert isinstance(left, LocalBlock)
        _by_arithmetic(rec, sums, left, right, unrolled=rec.target is None or rec.target.kind == "gpu")
        return

    product = _Product(rec, sums, left, right, warp)
    wide = instructions.wgmma(right.dtype, sums.shape[1])
    with rec.capture() as native:
        chosen = wide if wide and product.suits_wgmma() else instruction
        (product.by_wgmma if chosen is wide else product.by_mma_sync)(chosen)
    with rec.capture() as emulated:
        _by_arithmetic(rec, sums, left if isinstance(left, LocalBlock) else _spill(rec, left), right, unrolled=False)
    rec.emit(If(build.feature(chosen.name), tuple(native), tuple(emulated)))


def _is_operand_fragment(left: Value, sums: Value) -> bool:
    warp = fragments.warp_part(left.layout)
    same_rows = left.layout.row_digits == sums.layout.row_digits
    return left.dtype in dtypes.HALVES and same_rows and warp is not None and not warp.column_digits


def _spill(rec: Recorder, tile: Value) -> LocalBlock:
    arrangement = Arrangement.of(tile.dtype, *tile.layout.shape)
    memory = rec.allocate("fragments", tile.dtype, arrangement.slot_elements, optional=True)
    block = LocalBlock(rec, rec.scope, memory, ZERO, arrangement)
    rec.barrier()
    block.write(tile)
    rec.barrier()
    return block


def _by_arithmetic(rec: Recorder, sums: Value, left: LocalBlock, right: LocalBlock, unrolled: bool) -> None:
    depth, layout = right.shape[0], sums.layout
    along_k = unrolled and (not left.transposed or right.transposed)
    step = gcd(depth, 4, left.arrangement.chunk, right.arrangement.chunk) if along_k else 1
    bounds = ZERO, build.index(depth), build.index(step)
    k, summed = Symbol(i64, 1, facts.of_counter(*bounds), next(rec.ids), "inner"), tidy((Digit(step),))
    with rec.capture() as body:
        columns = left.read(Layout(layout.row_digits, summed, layout.lane_count), left=k)
        rows = right.read(Layout(summed, layout.column_digits, layout.lane_count), top=k)
        products.accumulate(rec, sums, columns, rows)
    copies = max(1, _UNROLLED_MULTIPLIES // (len(sums.registers) * step)) if unrolled else 1
    rec.emit(For(k, *bounds, tuple(body), unroll=min(copies, depth // step)))


@dataclass
class _Product:
    rec: Recorder
    sums: Value
    left: LocalBlock | Value
    right: LocalBlock
    warp: Layout

    def __post_init__(self) -> None:
        self._tops = register_offsets(self.sums.layout.row_digits)[::2]
        self._lefts = register_offsets(self.sums.layout.column_digits)[::2]
        self._warp_top = self.rec.lane_offset(self.warp.row_digits, "warp_row")
        self._warp_left = self.rec.lane_offset(self.warp.column_digits, "warp_column")
        self._sum_rows = self.sums.rows()

    def suits_wgmma(self) -> bool:
        target = self.rec.target
        # Both as (m or n, k): wgmma can transpose only 16-bit operands.
        blocks = [self.right.T, *([self.left] if isinstance(self.left, LocalBlock) else [])]
        return (
            target is not None
            and target.cuda_arch == HOPPER
            and fragments.is_made_of_warp_groups(self.sums.layout)
            and all(each.arrangement.swizzled and (not each.transposed or each.dtype.itemsize == 2) for each in blocks)
        )

    def by_wgmma(self, instruction: MatrixInstruction) -> None:
        rec, left, right = self.rec, self.left, self.right.T
        bands, steps = range(len(self._tops)), range(0, right.shape[1], instruction.k)
        sums = [[each for at in range(len(self._lefts)) for each in self._fragment(band, at)] for band in bands]
        everything = [symbol for band in sums for symbol in band]
        flipped = [right.transposed] if isinstance(left, Value) else [left.transposed, right.transposed]
        words = instruction.words | {
            "FLAGS": "".join(f", {int(n)}" for n in (1, 1, *flipped)) * (right.dtype.itemsize == 2)
        }
        describe_right = self._describer(right, ZERO)
        if isinstance(left, Value):
            held = {(k, band): self._words_from_tile(left, band, k, instruction) for k in steps for band in bands}
            calls = [
                ptx(
                    "wgmma.from_registers", describe_right(0, k), *operand, outputs=sums[band], collective=None, **words
                )
                for (k, band), operand in held.items()
            ]
        else:
            held = {}
            group_top = build.multiply(build.apply("floor_divide", self._warp_top, instruction.m), instruction.m)
            describe_left = self._describer(left, rec.bind_everywhere(group_top, "warp_group_row"))
            calls = [
                ptx(
                    "wgmma",
                    describe_left(self._tops[band], k),
                    describe_right(0, k),
                    outputs=sums[band],
                    collective=None,
                    **words,
                )
                for k in steps
                for band in bands
            ]
        # Naming the registers keeps the compiler from moving their other uses in between.
        operands = [word for operand in held.values() for word in operand]
        begin = ptx("wgmma_begin", *operands, outputs=everything, collective=author_location())
        for statement in (begin, *calls, ptx("wgmma_commit"), ptx("wgmma_wait", outputs=everything, PENDING=0)):
            rec.emit(statement)

    def _describer(self, block: LocalBlock, top: Expr) -> Callable[[int, int], Expr]:
        """wgmma's descriptor for the part of an (m or n, k) block at a row past `top` and a column."""
        shape = block.arrangement
        itemsize = shape.dtype.itemsize

        def start(row: Expr, k: Expr) -> Expr:
            return shape.offset(k, row) if block.transposed else shape.offset(row, k)

        pointer = build.address(block.memory, build.add(block.base, start(top, ZERO)))
        bits = build.apply("bitwise_and", build.address_bits(pointer), build.const(u32, 0x3FFFF))
        first = self.rec.bind(build.cast(build.apply("right_shift", bits, build.const(u32, 4)), u64), "descriptor")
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

    def by_mma_sync(self, instruction: MatrixInstruction) -> None:
        for k in range(0, self.right.shape[0], instruction.k):
            if isinstance(self.left, Value):
                lefts = [self._words_from_tile(self.left, band, k, instruction) for band in range(len(self._tops))]
            else:
                corners = [(top + down, k + deep) for top in self._tops for down, deep in instruction.corners(16)]
                lefts = list(_batched(self._words_from_block(self.left, self._warp_top, corners, instruction), 4))
            corners = [(left, k + deep) for left in self._lefts for _, deep in instruction.corners(8)]
            rights = _batched(self._words_from_block(self.right.T, self._warp_left, corners, instruction), 2)
            for at, right in enumerate(rights):
                for band, left in enumerate(lefts):
                    outputs = self._fragment(band, at)
                    self.rec.emit(
                        ptx(
                            "mma.sync",
                            *left,
                            *right,
                            outputs=outputs,
                            collective=author_location(),
                            **instruction.words,
                        )
                    )

    def _fragment(self, band: int, at: int) -> list[Symbol]:
        symbols = [vector for row in self._sum_rows[2 * band : 2 * band + 2] for vector, _ in row[2 * at : 2 * at + 2]]
        return [symbol for symbol in symbols if isinstance(symbol, Symbol)]

    def _words_from_tile(self, tile: Value, band: int, k: int, instruction: MatrixInstruction) -> list[Expr]:
        """A lane holds every eighth row of a tile of sums, and two of every eight columns."""
        rows = tile.rows()[2 * band :]
        pairs = [values.join(rows[down // 8][(k + deep) // 4 :][:2]) for down, deep in instruction.corners(16)]
        return [self._word(arithmetic.to_storage(self.rec, pair, tile.dtype)) for pair in pairs]

    def _words_from_block(
        self, block: LocalBlock, top: Expr, corners: list[tuple[int, int]], instruction: MatrixInstruction
    ) -> list[Expr]:
        """A register for each corner: eight rows by 16 bytes of an (m or n, k) block, four lanes to a row."""
        rec, per_word = self.rec, instruction.per_word
        if block.transposed and per_word != 2:  # ldmatrix transposes only 16-bit elements.
            parts = (block.read(instruction.word_layout, build.add(top, row), build.index(k)) for row, k in corners)
            return [self._word(part.vectors()[0]) for part in parts]
        words: list[Expr] = []
        for batch in _batched(corners, 4):
            # Each eight lanes give the row addresses of one corner. Corners lie on a grid of at most two by two.
            steps = [[b - a for a, b in zip(batch[0], batch[at % len(batch)], strict=True)] for at in (1, 2)]
            moves = [
                build.add(
                    *(
                        build.multiply(rec.lane_digit(2, stride), step[axis])
                        for stride, step in zip((8, 16), steps, strict=True)
                    )
                )
                for axis in (0, 1)
            ]
            moves[block.transposed] = build.add(moves[block.transposed], rec.lane_digit(8, 1))
            row, k = (rec.bind_everywhere(each, "matrix_at") for each in (build.add(top, moves[0]), moves[1]))
            address = block.address(build.add(row, batch[0][0]), build.add(k, batch[0][1]))
            outputs = [rec.declare(u32, 1, "fragment") for _ in batch]
            rec.emit(
                ptx("ldmatrix", address, outputs=outputs, COUNT=len(batch), TRANSPOSED=".trans" * block.transposed)
            )
            words += outputs
        return words

    def _word(self, packed: Expr) -> Expr:
        return self.rec.let(build.make("bitcast", u32, 1, (packed,)), "fragment")


def _batched(items: Sequence[_T], size: int) -> Iterator[list[_T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))
