"""NVIDIA's matrix instructions, as data, and statements for any instruction in cl_templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ckw_py.dtypes import DType, bf16, f16, f32, i8, i32
from ckw_py.errors import Location
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import Call
from ckw_py.static.layout import Layout

WARP = 32
WARP_GROUP = 128

_lanes, _registers = Layout.lanes, Layout.registers

# A warp's 16x8 block of sums. Every instruction's sums are made of these.
SUMS_FRAGMENT = _registers(2, 1) * _lanes(8, 4) * _registers(1, 2)


@dataclass(frozen=True)
class MatrixInstruction:
    """sums += left @ right, for an m x k and a k x n block. The name is also its wrapper's in cl_templates."""

    name: Literal["mma.sync", "wgmma"]
    operand_type: DType
    sums_type: DType
    m: int
    n: int

    @property
    def k(self) -> int:
        return 32 // self.operand_type.itemsize

    @property
    def per_word(self) -> int:
        """Operand elements in a 32-bit register."""
        return 4 // self.operand_type.itemsize

    @property
    def word_layout(self) -> Layout:
        """Of one register of either operand across a warp, as (m or n, k)."""
        return _lanes(8, 4) * _registers(1, self.per_word)

    def corners(self, rows: int) -> list[tuple[int, int]]:
        """Where each register of a warp's operand starts, in PTX's order. The left has 16 rows, and the right 8."""
        height, depth = self.word_layout.shape
        return [(row, k) for k in range(0, self.k, depth) for row in range(0, rows, height)]

    @property
    def words(self) -> dict[str, str]:
        """How PTX spells the shape and the types."""
        sums, operand = (dtype.name.replace("i", "s") for dtype in (self.sums_type, self.operand_type))
        return {"SHAPE": f"m{self.m}n{self.n}k{self.k}", "SUMS": sums, "OPERAND": operand}


SUMS_TYPES = {f16: f32, bf16: f32, i8: i32}


def mma_sync(operand_type: DType) -> MatrixInstruction:
    return MatrixInstruction("mma.sync", operand_type, SUMS_TYPES[operand_type], 16, 8)


def wgmma(operand_type: DType, n: int) -> MatrixInstruction | None:
    exists = n <= 256 and n % (16 if operand_type is i8 and n > 24 else 8) == 0
    return MatrixInstruction("wgmma", operand_type, SUMS_TYPES[operand_type], 64, n) if exists else None


def ptx(
    section: str, *args: Expr, outputs: Sequence[Symbol] = (), collective: Location | None = None, **words: object
) -> Call:
    """The instructions under that name in cl_templates, with `words` filled in."""
    return Call("ptx", args, tuple(outputs), (section, *(f"{key}={word}" for key, word in words.items())), collective)


def is_ptx(statement: object, section: str) -> bool:
    return type(statement) is Call and statement.name == "ptx" and statement.text[0] == section
