"""What a family of devices offers beyond plain OpenCL C. The writer, the passes and the library ask only this."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from string import Template
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.ir import build
from ckw_py.ir.builder import Builder, StoredTile
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.local import LocalMatrix
from ckw_py.ir.region import Region
from ckw_py.ir.statements import Block, Call, Product
from ckw_py.static.layout import Digit, Layout, copy_digits, lane_digits


@dataclass(frozen=True)
class MatrixInstruction:
    """accumulator += left @ right, by a few lanes together. The layouts say which lane holds which element."""

    name: str
    operand_type: DType
    accumulator_type: DType
    # None for an operand that the instruction reads from local memory.
    left: Layout | None
    right: Layout | None
    accumulator: Layout
    k: int
    # The settings of the intrinsic `name`.
    text: tuple[str, ...]

    def repeats_in(self, layout: Layout) -> Layout | None:
        """If `layout` is made of this instruction's accumulators: one that gives the first of each lane's."""
        lanes, outer = self.accumulator.lane_count, []
        for axis, own in (
            (layout.row_digits, self.accumulator.row_digits),
            (layout.column_digits, self.accumulator.column_digits),
        ):
            before, last = axis[: -len(own)], axis[-len(own) :]
            if len(last) < len(own) or last[1:] != own[1:] or any(digit.lane_stride % lanes for digit in before):
                return None
            if last[0].lane_stride != own[0].lane_stride or last[0].size % own[0].size:
                return None
            kept = tuple(digit if digit.lane_stride >= lanes else Digit(digit.size) for digit in axis)
            outer.append(kept if lane_digits(kept) else ())
        return None if copy_digits(layout) else Layout(outer[0], outer[1], layout.lane_count)


class Producer(NamedTuple):
    """A kernel after warp specialisation: each group has extra work-items, which only start bulk copies."""

    body: Block
    extra_items: int
    scratch_bytes_per_group: int


class SecondBuild(NamedTuple):
    """For a program that the driver takes only once its first build's binary has been edited."""

    first_entry: str
    # The kernel's first lines, which declare `pool`, the address of its local memory.
    opening: list[str]
    pool: str
    edits: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """As it stands, plain OpenCL C 1.2. A family that sets more also gives the methods that use it."""

    # The lanes that can exchange registers with one another.
    shuffle_lanes: int = 0
    # Whether those are always that many neighbours. Otherwise a kernel has to ask.
    fixed_sub_groups: bool = False
    # Whether a work-item can copy to local memory without waiting.
    async_copies: bool = False
    # Whether one instruction copies a whole block, as TMA does.
    bulk_copies: bool = False
    # Those whose operands are in registers, by operand type.
    matrix_instructions: Mapping[DType, MatrixInstruction] = field(default_factory=dict)
    # Whether there are also larger ones, which read local memory and run in the background.
    async_products: bool = False
    # Sections that replace or add to cl_templates: "shuffle_xor", and conversions such as "narrow_f16.native2".
    helpers: Mapping[str, Template] = field(default_factory=dict)
    # The f32 operations that are one instruction, where the compiler would take several.
    single_instructions: Mapping[str, str] = field(default_factory=dict)
    # Whether vectors of small elements move faster as whole words.
    moves_words: bool = False
    # Whether built-in functions are known to be right on vectors.
    vector_functions: bool = False
    # Whether a built kernel may run in a larger group than the driver reports for it.
    understates_groups: bool = False

    @property
    def features(self) -> set[str]:
        """The names under which a recording holds the paths that this can take."""
        flags = {"async_copy": self.async_copies, "async_product": self.async_products}
        flags |= dict.fromkeys(("bulk_copy", "bulk_store"), self.bulk_copies)
        names = {name for name, present in flags.items() if present}
        return names | {each.name for each in self.matrix_instructions.values()}

    @property
    def relays(self) -> bool:
        """Whether a group can wait for others that have started, and then see what they wrote."""
        return "relay_counts" in self.helpers

    @cached_property
    def narrow_instructions(self) -> Mapping[DType, MatrixInstruction]:
        """Those that sum into a wider type, many times faster. Any other rounds as multiply-adds do."""
        return {dtype: x for dtype, x in self.matrix_instructions.items() if x.accumulator_type is not dtype}

    def suits_matrix_instructions(self, layout: Layout) -> bool:
        return any(each.repeats_in(layout) for each in self.matrix_instructions.values())

    def accumulator_layout(self, rows: int, columns: int) -> Layout:
        raise NotImplementedError

    def product(
        self,
        builder: Builder,
        acc: list[list[Symbol]],
        layout: Layout,
        left: LocalMatrix | StoredTile,
        right: LocalMatrix,
    ) -> tuple[str, Product]:
        """Adds to a lane's rows of `acc`, whose `layout` suits the instructions. Also names the feature it needs."""
        raise NotImplementedError

    def bulk_load(self, builder: Builder, source: Region, block: LocalMatrix, signal: Symbol) -> Block:
        """Copies with zeros outside the tensor, which report to `signal`; none where they cannot be made."""
        return ()

    def bulk_store(self, builder: Builder, destination: Region, tile: StoredTile) -> tuple[Expr, Block]:
        """A store that clips at the tensor's edges, and the condition on the arguments for using it."""
        return build.FALSE, ()

    def specialise(self, body: Block, group: tuple[int, ...], inputs: set[str], ids: Iterator[int]) -> Producer | None:
        """Replaces every Stage by bulk copies, if that can be done."""
        return None

    def wrapper(self, name: str, call: Call, parameters: str) -> str:
        """The function `name`, for an intrinsic or an asynchronous copy. It takes out0, out1, ..., a0, a1, ..."""
        raise NotImplementedError

    def paths(self, intrinsics: Collection[str]) -> frozenset[str]:
        """The vendor's names for the fast paths that these belong to."""
        return frozenset()

    def second_build(self, entry: str, intrinsics: Collection[str], local_bytes: int) -> SecondBuild | None:
        return None


@cache
def standard_capabilities(shuffle_lanes: int) -> Capabilities:
    """Of a device for which we emit no vendor's instruction."""
    return Capabilities(shuffle_lanes=shuffle_lanes)
