"""What the tuner may try for each operator, beside its default."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.library.convolution import blockings as conv_blockings
from ckw_py.library.matmul import gpu_blockings
from ckw_py.library.matmul.kernels import matmul_cpu
from ckw_py.library.quantisation import kernels as matmul_4bit
from ckw_py.ops._attention import plan_attention
from ckw_py.ops._convolution import plan_conv2d
from ckw_py.ops._elementwise import plan_elementwise, plan_transpose
from ckw_py.ops._matmul import plan_matmul
from ckw_py.ops._normalising import plan_normalisation
from ckw_py.ops._quantised_matmul import plan_quantised_matmul
from ckw_py.ops._reductions import plan_reduction
from ckw_py.ops.tuned import OFFERS, SmallerGroups, Work
from ckw_py.plan import View
from ckw_py.target import HOPPER


def register() -> None:
    OFFERS[plan_matmul] = lambda work: _for_product(work, work.arrays["a"].shape[-1])
    OFFERS[plan_conv2d], OFFERS[plan_attention] = _for_convolution, _for_attention
    OFFERS[plan_quantised_matmul] = _for_4_bits
    for planner in (plan_normalisation, plan_reduction, plan_elementwise, plan_transpose):
        OFFERS[planner] = _for_memory_bound


def _for_product(work: Work, inner: int) -> list[Any]:
    dtype, (*batch, rows, columns) = _binding(work, "a")[0], _binding(work, "c")[1]
    if work.target.kind == "gpu":
        return gpu_blockings.candidates(work.target, dtype, prod(batch), rows, columns, inner)
    return _on_cpu(work, dtype, rows)


def _on_cpu(work: Work, dtype: DType, rows: int) -> list[matmul_cpu.Blocking]:
    lanes = work.target.vector_bytes // max(dtype.itemsize, 4)
    if rows == 1:
        return [matmul_cpu.Blocking(1, vectors * lanes, 1, 1) for vectors in (4, 12)]
    shapes = (6, 2, 32, 4), (6, 2, 8, 1), (4, 2, 32, 2), (4, 3, 32, 1), (12, 2, 16, 1)
    return [matmul_cpu.Blocking(height, vectors * lanes, down, across) for height, vectors, down, across in shapes]


def _for_convolution(work: Work) -> list[Any]:
    names = {step.kernel.name for step in work.default.steps}
    if "matmul" in names:
        return _for_product(work, work.arrays["w"].shape[-1])
    dtype = _binding(work, "x")[0]
    if "depthwise_convolution" in names:
        widths = (8, 16) if work.target.kind == "cpu" else (2, 4, 8)
        default = conv_blockings.for_depthwise(work.target, dtype, work.settings[0].stride)
        blocks = product([(1, 4), (2, 2), (4, 2), (4, 4), (8, 2)], widths)
        return [replace(default, rows=rows, columns=columns, groups=n) for (rows, columns), n in blocks]
    groups, *pixels, outputs = _binding(work, "c")[1]
    if work.target.kind == "cpu":
        return [replace(each, unroll=4) for each in _on_cpu(work, dtype, prod(pixels))]
    shared = gpu_blockings.candidates(work.target, dtype, groups, prod(pixels), outputs, 1)
    stride = work.settings[0].stride
    return [conv_blockings.Choice(each, conv_blockings.best_box(each.rows, pixels, stride)) for each, _ in shared]


def _for_attention(work: Work) -> list[tuple[int, int, int]]:
    q, v = work.arrays["q"], work.arrays["v"]
    if q.dtype not in dtypes.HALVES or work.target.cuda_arch < 80 or max(q.shape[3], v.shape[3]) > 128:
        return []
    keys, stages = ((64, 128), (2, 3)) if work.target.cuda_arch == HOPPER else ((32, 64), (1, 2))
    return list(product((64, 128), keys, stages))


def _for_4_bits(work: Work) -> list[Any]:
    dtype, (*_, rows, _) = _binding(work, "a")
    heights = [height for height in (1, 2, 4, 8) if rows <= height < 2 * rows] or [4]
    if work.target.kind == "cpu":
        return [matmul_4bit.Blocking(heights[0], vectors * work.target.vector_bytes // 4) for vectors in (1, 2, 4)]
    offered: list[Any] = [
        matmul_4bit.Blocking(heights[0], columns, 32 // columns, deep, prefetch=rows <= 4)
        for columns, deep in ((4, 8), (4, 16), (4, 32), (2, 8))
    ]
    if dtype not in dtypes.HALVES or work.target.cuda_arch < 80 or rows == 1:
        return offered
    shapes = [(n, *rest) for n in (8, 16, 32, 64, 128, 256) for rest in ((64, 128), (64, 64), (128, 64))]
    blocks = [matmul_4bit.TensorCoreBlocking(*each) for each in shapes if min(rows, 128) <= each[0] < 4 * max(rows, 4)]
    return blocks + offered * (rows <= 16)


def _for_memory_bound(work: Work) -> list[SmallerGroups]:
    sizes = (64, 128, 256, 512) if work.target.kind == "gpu" else ()
    largest = max(prod(step.kernel.launch.group or ()) for step in work.default.steps)
    return [SmallerGroups(size) for size in sizes if size < largest]


def _binding(work: Work, name: str) -> tuple[DType, tuple[int, ...]]:
    """The type and shape that the default plan's last kernel with an argument of this name gives it."""
    return next(
        (argument.dtype, binding.shape)
        for step in reversed(work.default.steps)
        for argument, binding in zip(step.kernel.arguments, step.bindings, strict=True)
        if argument.name == name and isinstance(binding, View)
    )
