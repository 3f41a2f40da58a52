"""ops.attention: its arguments, and which kernel it takes."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.library.attention.kernels import flash as kernels
from ckw_py.library.matmul.kernels.matmul_gpu import is_long_sum
from ckw_py.library.planning import Array, Planner, inputs_of, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.static.layout import Layout
from ckw_py.target import HOPPER, Target

# Over more keys than this, the errors from rounding each weight to a half average out.
_FEW_KEYS = 32


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """softmax(scale * q @ k.T + mask) @ v over (batch, heads, length, depth), in memory linear in the length.

    `k` and `v` may have fewer heads, each shared by a run of query heads. `scale` is 1 / sqrt(depth) by default.
    `causal` lines up the last query with the last key. `mask` broadcasts to (batch, heads, queries, keys), and is
    either bools that say which keys count or floats to add. A query that sees no key gives zeros.
    """
    if scale is not None and not (isinstance(scale, Real) and math.isfinite(scale)):
        raise ArgumentError(f"'scale' must be a finite number, not {scale!r}")
    arrays = calling.as_arrays({"q": q, "k": k, "v": v}, {"mask": mask})
    return calling.call(plan_attention, arrays, out, device, bool(causal), None if scale is None else float(scale))


def plan_attention(
    target: Target,
    arrays: dict[str, Array],
    causal: bool,
    scale: float | None,
    blind_is_nan: bool = False,
    blocks: Any = None,
) -> Plan:
    planner = Planner("attention", target)
    planner.inputs(*inputs_of(arrays))
    q, k, v, mask = arrays["q"], arrays["k"], arrays["v"], arrays.get("mask")
    _check(q, k, v, mask)
    bindings = {"out": planner.output(arrays.get("out"), q.dtype, (*q.shape[:3], v.shape[3]))}
    mask_kind = mask and kernels.Mask(mask.dtype, mask.spans((*q.shape[:3], k.shape[2])))
    bindings |= {"mask": mask.with_rank(4)} if mask else {}
    if 0 in bindings["out"].shape:
        return planner.finish()
    scale = 1 / math.sqrt(max(q.shape[3], 1)) if scale is None else scale
    depth = 1 << (max(q.shape[3], v.shape[3], 32) - 1).bit_length()
    problem = kernels.Problem(
        q.dtype, depth, causal, mask_kind, blind_is_nan, is_long=is_long_sum(target, q.dtype, k.shape[2])
    )

    blocks = blocks or _staged_blocks(target, problem)
    if blocks:
        q, k, v = (each if each.has_aligned_rows else planner.copy(each, q.dtype) for each in (q, k, v))
        prescale = scale < 1e-30 or (mask is not None and mask.dtype is not dtypes.bool_)
        # Multiply-adds need the registers that the copy engine's warp would take.
        written_for = replace(target, cuda_arch=80) if q.dtype is dtypes.f32 else target
        problem = replace(problem, exact_weights=q.dtype in dtypes.HALVES and k.shape[2] <= _FEW_KEYS)
        kernel = recorded(kernels.staged, written_for, problem, *blocks, prescale)
    else:
        real, problem = dtypes.compute_type(q.dtype), replace(problem, is_long=k.shape[2] > LONGEST_PLAIN)
        k, v = (
            each if each.dtype is real and each.has_contiguous_rows else planner.copy(each, real) for each in (k, v)
        )
        kernel = recorded(kernels.portable, target, problem, *_portable_blocks(target, problem))
    planner.run(kernel, q=q, k=k, v=v, scale=scale, **bindings)
    return planner.finish()


def _check(q: Array, k: Array, v: Array, mask: Array | None) -> None:
    for array in (q, k, v):
        if len(array.shape) != 4:
            raise ArgumentError(f"{array.name!r} has shape {array.shape}, but must be (batch, heads, length, depth)")
        if array.dtype.kind != "f" or array.dtype is not q.dtype:
            raise ArgumentError(f"{array.name!r} is {array.dtype}, but 'q', 'k' and 'v' must have one float type")
    if (k.shape[0], k.shape[3]) != (q.shape[0], q.shape[3]):
        raise ArgumentError(f"'k' has shape {k.shape}, but needs the batch and depth of 'q', {q.shape}")
    if v.shape[:3] != k.shape[:3]:
        raise ArgumentError(f"'v' has shape {v.shape}, but needs the batch, heads and length of 'k', {k.shape}")
    if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        raise ArgumentError(f"'k' has {k.shape[1]} heads, which must divide the {q.shape[1]} of 'q'")
    if mask and mask.dtype.kind not in "bf":
        raise ArgumentError(f"'mask' is {mask.dtype}, but must be bool (which keys count) or a float (to add)")


def _staged_blocks(target: Target, problem: kernels.Problem) -> tuple[int, int, int] | None:
    """Queries and keys in a block, and how many blocks of keys are staged at once."""
    if problem.dtype is dtypes.f64 or target.cuda_arch < 80 or problem.depth > 128:
        return None
    if problem.dtype is dtypes.f32:
        # Local memory holds the queries, their scores, and the stages of keys and values.
        rows = (target.local_memory_bytes // 4 - 64 * 32) // problem.depth
        return next(((64, 32, stages) for stages in (2, 1) if 64 + 2 * 32 * stages <= rows), None)
    if target.cuda_arch == HOPPER:  # Fewer scores leave registers for compensation.
        return 128, 64 if problem.is_long else 128, 2
    return (64, 64, 2) if problem.depth <= 64 else (64, 32, 1)


def _portable_blocks(target: Target, problem: kernels.Problem) -> tuple[Layout, int]:
    """The register tile, as keys by queries, and the keys in a block. Fewer queries need less local memory."""
    itemsize = dtypes.compute_type(problem.dtype).itemsize
    on_cpu = target.kind == "cpu"
    rows, keys, queries = (4, 96, 3 * target.vector_bytes // itemsize) if on_cpu else (16, 32, 32)
    # Local memory holds the queries, the accumulators with any remainders, and a block of scores.
    height = (3 if problem.is_long else 2) * (problem.depth + rows) + keys
    while queries and height * queries * itemsize + 512 > target.local_memory_bytes:
        queries //= 2
    if not queries:
        raise LimitError(
            f"a head dimension over {problem.depth // 2} needs {height * itemsize + 512} bytes of local memory, "
            f"but {target.name} has {target.local_memory_bytes} (local_memory_bytes)"
        )
    return Layout.registers(rows, queries) if on_cpu else Layout.lanes(1, queries) * Layout.registers(rows, 1), keys
