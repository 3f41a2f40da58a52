"""Attention: its shapes, and which kernel it takes."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.attention.kernels import any_gpu, cpu, flash
from ckw_py.library.attention.kernels.nan_rows import zero_nan_rows
from ckw_py.library.attention.kernels.problem import Mask, Problem
from ckw_py.library.matmul.kernels.matmul_gpu import is_long_sum, uses_tensor_cores
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import capacity
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target

# Over more keys than this, the errors from rounding each weight to a half average out.
_FEW_KEYS = 32


class Blocks(NamedTuple):
    """Of the staged kernel: the queries and keys in a block, and how many blocks of keys are staged at once."""

    queries: int
    keys: int
    stages: int


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q @ k.T + mask) @ v. With fewer heads in `k` and `v` it is grouped-query attention."""

    causal: bool = False
    scale: float | None = None
    # The rows of the softmax that count as zeros: the fully masked ones, none, or all that are NaN.
    zeroed: Literal["masked", "none", "nan"] = "masked"

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        q, k, v, mask = arrays["q"], arrays["k"], arrays["v"], arrays.get("mask")
        for name, array in zip("qkv", (q, k, v), strict=True):
            if len(array.shape) != 4:
                raise ArgumentError(
                    f"{name!r} has shape {array.shape}, but must be (batch, heads, length, head dimension)"
                )
            if array.dtype.kind != "f" or array.dtype is not q.dtype:
                raise ArgumentError(f"{name!r} is {array.dtype}, but 'q', 'k' and 'v' must have one float type")
        if (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]):
            raise ArgumentError(f"'k' has shape {k.shape}, but needs the batch and head dimension of 'q', {q.shape}")
        if v.shape[:3] != k.shape[:3]:
            raise ArgumentError(f"'v' has shape {v.shape}, but needs the batch, heads and length of 'k', {k.shape}")
        if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
            raise ArgumentError(f"'k' has {k.shape[1]} heads, which must divide the {q.shape[1]} of 'q'")
        if mask and mask.dtype.kind not in "bf":
            raise ArgumentError(f"'mask' is {mask.dtype}, but must be bool (which keys count) or a float (to add)")
        if mask:
            mask.spans((*q.shape[:3], k.shape[2]))
        return single(q.dtype, (*q.shape[:3], v.shape[3]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        target, q, k, v, mask = planner.target, arrays["q"], arrays["k"], arrays["v"], arrays.get("mask")
        mask_kind = mask and Mask(mask.dtype, mask.spans((*q.shape[:3], k.shape[2])))
        scale = 1 / math.sqrt(max(q.shape[3], 1)) if self.scale is None else self.scale
        head_dim, keys = 1 << (capacity(max(q.shape[3], v.shape[3], 32)) - 1).bit_length(), capacity(k.shape[2])
        is_long = is_long_sum(target, q.dtype, keys)
        problem = Problem(q.dtype, head_dim, self.causal, mask_kind, self.zeroed == "none", is_long=is_long)
        if blocks := planner.choose(_staged_blocks(target, problem), lambda: _other_blocks(target, q.dtype, head_dim)):
            q, k, v = (each if each.has_aligned_rows else planner.copy(each, q.dtype) for each in (q, k, v))
            prescale = scale < 1e-30 or (mask is not None and mask.dtype is not dtypes.bool_)
            problem = replace(problem, exact_weights=q.dtype in dtypes.HALVES and keys <= _FEW_KEYS)
            kernel = recorded(flash.staged, target, problem, *blocks, prescale)
        elif target.kind == "gpu":
            rounds = uses_tensor_cores(target, q.dtype)
            problem = replace(problem, head_dim=0, exact_weights=rounds and keys <= _FEW_KEYS)
            kernel = recorded(any_gpu.attention, problem, q.dtype if rounds else dtypes.compute_type(q.dtype))
        else:
            real, problem = dtypes.compute_type(q.dtype), replace(problem, is_long=keys > LONGEST_PLAIN)
            k, v = (
                each if each.dtype is real and each.has_contiguous_rows else planner.copy(each, real) for each in (k, v)
            )
            kernel = recorded(cpu.attention, target, problem, *_cpu_blocks(target, problem))
        planner.run(kernel, q=q, k=k, v=v, scale=scale, out=out, **{"mask": mask.with_rank(4)} if mask else {})
        if self.zeroed == "nan":
            planner.run(recorded(zero_nan_rows, out.dtype), v=arrays["v"], out=out)


def _other_blocks(target: Target, dtype: DType, head_dim: int) -> list[Blocks]:
    if not uses_tensor_cores(target, dtype) or head_dim > 128:
        return []
    keys, stages = ((64, 128), (2, 3)) if target.capabilities.async_products else ((32, 64), (1, 2))
    return [Blocks(*each) for each in product((64, 128), keys, stages)]


def _staged_blocks(target: Target, problem: Problem) -> Blocks | None:
    if problem.dtype is dtypes.f64 or not target.capabilities.async_copies or problem.head_dim > 128:
        return None
    if target.max_group_size < 256:
        return None
    if problem.dtype is dtypes.f32:
        # Local memory holds the queries, their scores, and the stages of keys and values.
        rows = (target.local_memory_bytes // 4 - 64 * 32) // problem.head_dim
        return next((Blocks(64, 32, stages) for stages in (2, 1) if 64 + 2 * 32 * stages <= rows), None)
    if target.local_memory_bytes < (192 if target.capabilities.async_products else 48) * 1024:
        return None
    if target.capabilities.async_products:  # Fewer scores leave registers for compensation.
        return Blocks(128, 64 if problem.is_long else 128, 2)
    return Blocks(64, 64, 2) if problem.head_dim <= 64 else Blocks(64, 32, 1)


def _cpu_blocks(target: Target, problem: Problem) -> tuple[Layout, int]:
    """The register tile, as keys by queries, and the keys in a block. Fewer queries need less local memory."""
    itemsize = dtypes.compute_type(problem.dtype).itemsize
    rows, keys, queries = 4, 96, 3 * target.vector_bytes // itemsize
    # Local memory holds the queries, the accumulators with any remainders, and a block of scores.
    height = (3 if problem.is_long else 2) * (problem.head_dim + rows) + keys
    while queries and height * queries * itemsize + 512 > target.local_memory_bytes:
        queries //= 2
    if not queries:
        raise LimitError(
            f"a head dimension over {problem.head_dim // 2} needs {height * itemsize + 512} bytes of local memory, "
            f"but {target.name} has {target.local_memory_bytes} (local_memory_bytes)"
        )
    return Layout.registers(rows, queries), keys
