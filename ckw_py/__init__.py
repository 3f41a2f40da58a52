"""A Python language for writing OpenCL kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ckw_py import random as random
from ckw_py.blocks.block_kernel import BlockKernel
from ckw_py.blocks.recording.block_writer import BlockWriter
from ckw_py.blocks.recording.samplers import BlockSampler, BlockTensor
from ckw_py.dtypes import DType, bf16, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from ckw_py.errors import (
    ArgumentError,
    AuthorError,
    BuildError,
    CkwError,
    DeviceError,
    ExportError,
    LimitError,
    ModelError,
    OutOfBoundsError,
    TuningError,
    UnsupportedError,
)
from ckw_py.kernel import Kernel
from ckw_py.static.array import MultiIndex, StaticallyIndexedArray
from ckw_py.static.buffer import StaticBuffer, StaticBufferTupleOfVector
from ckw_py.static.descriptor import ConstantMatrixDescriptor
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.tiles.functions import (
    abs,
    ceil,
    clip,
    concatenate,
    cos,
    erf,
    exp,
    exp2,
    expm1,
    fast_divide,
    fast_exp,
    fast_exp2,
    fast_log,
    floor,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    multiply_add,
    round,
    rsqrt,
    sin,
    sqrt,
    tan,
    tanh,
    trunc,
    where,
)
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.variable import Var
from ckw_py.writer.kernel_writer import KernelWriter
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.memory_helpers import MemoryOpBufferHelper, MemoryOpImage2dHelper
from ckw_py.writer.memory.sampler import Tensor, TensorSampler
from ckw_py.writer.memory.staged import StagedTile

if TYPE_CHECKING:
    from ckw_py.runtime import Device, bench

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "AuthorError",
    "BlockKernel",
    "BlockSampler",
    "BlockTensor",
    "BlockWriter",
    "BuildError",
    "CkwError",
    "ConstantMatrixDescriptor",
    "DType",
    "Device",
    "DeviceError",
    "Edge",
    "ExportError",
    "Kernel",
    "KernelWriter",
    "Layout",
    "LimitError",
    "MemoryOpBufferHelper",
    "MemoryOpImage2dHelper",
    "ModelError",
    "MultiIndex",
    "OutOfBoundsError",
    "StagedTile",
    "StaticBuffer",
    "StaticBufferTupleOfVector",
    "StaticallyIndexedArray",
    "Target",
    "Tensor",
    "TensorSampler",
    "Tile",
    "TuningError",
    "UnsupportedError",
    "Var",
    "abs",
    "bench",
    "bf16",
    "bool_",
    "ceil",
    "clip",
    "concatenate",
    "cos",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "f16",
    "f32",
    "f64",
    "fast_divide",
    "fast_exp",
    "fast_exp2",
    "fast_log",
    "floor",
    "i8",
    "i16",
    "i32",
    "i64",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "multiply_add",
    "round",
    "rsqrt",
    "sin",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "u8",
    "u16",
    "u32",
    "u64",
    "where",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    # Writing a kernel needs no driver, so PyOpenCL is imported only when a device is asked for.
    if name == "Device":
        return import_module("ckw_py.runtime").Device
    if name == "bench":
        return import_module("ckw_py.runtime").bench
    if name in ("export", "onnx", "ops", "testing", "tuning"):
        return import_module(f"ckw_py.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
