"""Which kernels attention takes on each kind of device, and with what blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from math import gcd, prod
from typing import Any, NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import LimitError
from ckw_py.kernel import Kernel
from ckw_py.library.arrays import Array
from ckw_py.library.attention.kernels import blocks, brief, cpu, flash
from ckw_py.library.attention.kernels.problem import Mask, Problem
from ckw_py.library.matmul.kernels.matmul_gpu import is_long_sum, uses_tensor_cores
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import any_free, capacity
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target

# So few queries for each head of keys leave most of the usual blocks empty.
_FEW_QUERIES, _USUAL_QUERIES = 32, 64
# The keys are split until each compute unit has that many blocks.
_WAVES, _WAVES_OF_DECODING = 2, 4
# Of the keys: a part is a multiple of the first, and at least about the second.
_PART_UNIT, _SHORTEST_PART = 128, 256
# Each waits for memory once. Past this many, more groups and a join are quicker.
_BRIEF_STEPS = 5
# Elements of keys. Past this, it pays that queries share what a group reads.
_MOST_READ_AGAIN = 2**22
# Over more keys than this, the errors from rounding each weight to a half average out.
_FEW_KEYS = 32
# Over more keys than this, the blocks of causal attention differ too much in length to be shared out in advance.
_EVEN_KEYS = 1024
# Over so many keys a third warp group pays, although it leaves no registers for a persistent kernel.
_MANY_KEYS = 3000


class Blocks(NamedTuple):
    """Of the staged kernel: the queries and keys in a block, and how many blocks of keys are staged at once."""

    queries: int
    keys: int
    stages: int


class Work(NamedTuple):
    q: Array
    k: Array
    v: Array
    mask: Array | None
    out: Array
    scale: float
    # What follows from the arrays is added by `described`.
    problem: Problem

    def described(self, **fields: Any) -> Problem:
        mask = self.mask and Mask(self.mask.dtype, self.mask.spans((*self.q.shape[:3], self.k.shape[2])))
        return replace(self.problem, mask=mask, **fields)

    def run(self, planner: Planner, kernel: Kernel, **others: Any) -> None:
        masks = {"mask": self.mask} if self.mask else {}
        planner.run(
            kernel, **{"q": self.q, "k": self.k, "v": self.v, "out": self.out} | masks | others, scale=self.scale
        )


def attend(planner: Planner, work: Work) -> None:
    target, work = planner.target, _with_heads_as_queries(work)
    is_decoding = capacity(work.q.shape[2]) <= _FEW_QUERIES // (1 + (target.kind == "cpu"))
    is_thin = is_decoding or (target.kind == "gpu" and _count_parts(target, work) > 2)
    way = _brief_way(target, work) or (partial(_in_chosen_blocks, work) if is_thin else None)
    planner.prefer(way, partial(_in_usual_blocks, work))


def _brief_way(target: Target, work: Work) -> Callable[[Planner], None] | None:
    """Where a group for each query, or each part of its keys, is soon done and all run at once. It can be a leg."""
    depths, keys = (work.q.shape[3], work.v.shape[3]), capacity(work.k.shape[2])
    problem = work.described(head_dim=1 << (max(*map(capacity, depths), 32) - 1).bit_length())
    if not (target.capabilities.relays and target.max_group_size >= brief.LANES and problem.head_dim <= 128):
        return None
    if problem.dtype is dtypes.f64 or problem.causal or capacity(work.q.shape[2]) > _FEW_QUERIES:
        return None
    queries, step = prod(map(capacity, work.q.shape[:3])), brief.keys_in_step(problem)
    steps, room = -(-keys // step), _WAVES_OF_DECODING * target.compute_units // max(queries, 1)
    parts = min(1 if steps <= _BRIEF_STEPS else steps // 2, room)
    repeats = queries - prod(map(capacity, work.k.shape[:2]))
    if not 0 < steps <= _BRIEF_STEPS * parts or repeats * keys * problem.head_dim > _MOST_READ_AGAIN:
        return None
    # By itself it is slower for long heads that it reads twice or pads. Over a growing cache it spares a relay's cut.
    is_wasteful = problem.head_dim > 64 and (repeats or min(map(capacity, depths)) < problem.head_dim)
    if is_wasteful and problem.dtype.itemsize == 2 and not any_free(work.k.shape[2]):
        return None
    known = depths if not any_free(*depths) and all(n % brief.RUN == 0 for n in depths) else ()
    return partial(_in_parts, work, recorded(brief.attention, target, problem, known, parts > 1), parts, step)


def _with_heads_as_queries(work: Work) -> Work:
    """The heads that share their keys become one head with all their queries, so that the keys are read once."""
    (batch, heads, queries, _), (_, groups, keys, _) = work.q.shape, work.k.shape
    if work.problem.causal or heads == groups or capacity(queries) > _FEW_QUERIES:
        return work
    masks = [work.mask.broadcast_to((batch, heads, queries, keys))] if work.mask else []
    rows = batch, groups, heads // groups * queries
    folded = [found for each in (work.q, work.out, *masks) if (found := each.reshaped((*rows, each.shape[3])))]
    if len(folded) < 2 + len(masks):
        return work
    return work._replace(q=folded[0], out=folded[1], mask=folded[2].without_repeats() if masks else None)


def _count_parts(target: Target, work: Work) -> int:
    """Of the keys, for there to be a few blocks for each compute unit."""
    batch, heads, queries = map(capacity, work.q.shape[:3])
    wanted = (_WAVES_OF_DECODING if queries <= _FEW_QUERIES else _WAVES) * target.compute_units
    count = batch * heads * -(-queries // _USUAL_QUERIES)
    return max(min(wanted // count, capacity(work.k.shape[2]) // _SHORTEST_PART), 1)


def _in_chosen_blocks(work: Work, planner: Planner) -> None:
    target, dtype, keys = planner.target, work.q.dtype, work.k.shape[2]
    real, rounds, parts = dtypes.compute_type(dtype), uses_tensor_cores(target, dtype), _count_parts(target, work)
    is_long = is_long_sum(target, dtype, capacity(keys) // parts)
    problem = work.described(is_long=is_long, exact_weights=rounds and capacity(keys) <= _FEW_KEYS)
    kernel = recorded(blocks.attention, problem, dtype if rounds else real, parts > 1)
    _in_parts(work, kernel, parts, _PART_UNIT, planner)


def _in_parts(work: Work, kernel: Kernel, parts: int, unit: int, planner: Planner) -> None:
    """Of the keys, each a multiple of `unit`."""
    if parts == 1:
        work.run(planner, kernel)
        return
    (*heads, queries, width), real = work.out.shape, dtypes.compute_type(work.q.dtype)
    sums, tops, totals = (planner.temporary("parts", real, (*heads, parts, queries, n)) for n in (width, 1, 1))
    length = -(-work.k.shape[2] // (parts * unit)) * unit
    work.run(planner, kernel, out=sums, tops=tops, totals=totals, length=length)
    sums, tops, totals = (each.take([0, 1, 3, 2, 4]) for each in (sums, tops, totals))
    joining = recorded(blocks.join_parts, Problem(work.q.dtype, fully_masked_is_nan=work.problem.fully_masked_is_nan))
    planner.run(joining, parts=sums, tops=tops, totals=totals, out=work.out)


def _in_usual_blocks(work: Work, planner: Planner) -> None:
    target, (q, k, v, mask, *_), keys = planner.target, work, capacity(work.k.shape[2])
    head_dim = 1 << ((widest := capacity(max(q.shape[3], v.shape[3], 32))) - 1).bit_length()
    if target.capabilities.async_products and 64 < widest <= 3 * head_dim // 4:
        head_dim = 3 * head_dim // 4
    problem = work.described(head_dim=head_dim, is_long=is_long_sum(target, q.dtype, keys))
    default = _staged_blocks(target, problem, capacity(q.shape[2]), keys)
    if staged := planner.choose(default, lambda: _other_blocks(target, q.dtype, head_dim)):
        q, k, v = (each if each.has_aligned_rows else planner.copy(each, q.dtype) for each in (q, k, v))
        prescale = work.scale < 1e-30 or (mask is not None and mask.dtype is not dtypes.bool_)
        problem = replace(problem, exact_weights=q.dtype in dtypes.HALVES and keys <= _FEW_KEYS)
        groups = _persistent_groups(target, work, staged)
        settings = *staged, prescale, _query_stages(target, problem, staged, bool(groups)), bool(groups)
        scalars = {"groups": groups} if groups else {}
        work.run(planner, recorded(flash.staged, target, problem, *settings), q=q, k=k, v=v, **scalars)
    elif target.kind == "gpu":
        _in_chosen_blocks(work, planner)
    else:
        real = dtypes.compute_type(q.dtype)
        k, v = (
            each if each.dtype is real and each.has_contiguous_rows else planner.copy(each, real) for each in (k, v)
        )
        work.run(planner, recorded(cpu.attention, target, problem, *_cpu_blocks(target, problem)), k=k, v=v)


def _persistent_groups(target: Target, work: Work, blocks: Blocks) -> int:
    """Such a group's copies run on into its next block, which hides each block's start. 0 where that does not pay."""
    batch, heads, queries = map(capacity, work.q.shape[:3])
    is_uneven = work.problem.causal and capacity(work.k.shape[2]) > _EVEN_KEYS
    groups = target.compute_units * (2 if blocks.queries == blocks.keys == 64 else 1)
    has_many = batch * heads * -(-queries // blocks.queries) > groups
    if not (target.capabilities.bulk_copies and work.q.dtype in dtypes.HALVES and has_many):
        return 0
    if is_uneven or blocks.queries > 128:
        return 0
    # With a factor in common with the blocks of a head, some groups would get all the long ones.
    return next(n for n in range(groups, 0, -1) if not work.problem.causal or gcd(n, 2 * 3 * 5 * 7) == 1)


def _query_stages(target: Target, problem: Problem, blocks: Blocks, persistent: bool) -> int:
    rows = target.local_memory_bytes // (problem.head_dim * problem.dtype.itemsize) - 2 * blocks.stages * blocks.keys
    if rows < blocks.queries and problem.dtype in dtypes.HALVES:
        return 0
    return 2 if persistent and rows > 2 * blocks.queries else 1


def _other_blocks(target: Target, dtype: DType, head_dim: int) -> list[Blocks]:
    if not uses_tensor_cores(target, dtype) or head_dim > 128:
        return []
    keys, stages = ((64, 128), (2, 3)) if target.capabilities.async_products else ((32, 64), (1, 2))
    return [Blocks(*each) for each in product((64, 128), keys, stages)]


def _staged_blocks(target: Target, problem: Problem, queries: int, keys: int) -> Blocks | None:
    has_wide_products = target.capabilities.bulk_copies and problem.dtype in dtypes.HALVES and not problem.is_long
    widest = 256 if has_wide_products and target.local_memory_bytes >= 200 * 1024 else 128
    if problem.dtype is dtypes.f64 or not target.capabilities.async_copies or problem.head_dim > widest:
        return None
    if target.max_group_size < 256:
        return None
    if problem.dtype is dtypes.f32:
        # Local memory holds the queries, their scores, and the stages of keys and values.
        rows = (target.local_memory_bytes // 4 - 64 * 32) // problem.head_dim
        # Wide heads fill the registers, and over few keys smaller blocks also share the work out better.
        count = 32 if problem.head_dim > 64 and keys <= _SHORTEST_PART else 64
        return next((Blocks(count, 32, stages) for stages in (2, 1) if 64 + 2 * 32 * stages <= rows), None)
    if target.local_memory_bytes < (192 if target.capabilities.async_products else 48) * 1024:
        return None
    if not target.capabilities.async_products:
        return Blocks(64 if problem.is_long else 128, 64, 2) if problem.head_dim <= 64 else Blocks(64, 32, 3)
    if problem.is_long or problem.head_dim > 128:  # Fewer scores leave registers for the accumulators.
        return Blocks(128, 64, 2)
    if queries <= 64 and keys <= 128:
        return Blocks(64, 64, 2)
    has_room = problem.head_dim <= 64 and target.max_group_size >= 512 and not problem.mask
    return Blocks(192 if has_room and min(2 * queries, keys) >= _MANY_KEYS else 128, 128, 2)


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
