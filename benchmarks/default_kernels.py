"""The main operators at ordinary sizes, planned for a target with no device."""

from collections.abc import Callable
from functools import partial

import ckw_py as ckw
from benchmarks import block_kernels
from ckw_py.launching import shapes
from ckw_py.launching.commands import Launch, Lister
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.launching.steps import Region
from ckw_py.library.arrays import Array
from ckw_py.library.attention.op import Attention
from ckw_py.library.convolution.op import Conv2d
from ckw_py.library.convolution.window import Window
from ckw_py.library.matmul.op import Matmul
from ckw_py.library.normalisation.op import Normalise
from ckw_py.library.op import Op
from ckw_py.library.planning import Planner
from ckw_py.library.quantisation.matmul import QuantisedMatmul
from ckw_py.opencl.program import Program
from ckw_py.plan import Operand, Plan

Case = Callable[[ckw.Target], Plan]
Shape = tuple[int, ...]


def programs(case: Case, target: ckw.Target) -> list[Program]:
    """What a call on aligned arrays in C order builds. This raises what the call would, short of the driver."""
    plan = case(target)
    regions = {
        x.name: Region(slot, MemoryLayout.fresh(x.dtype, x.shape, x.strides)) for slot, x in enumerate(plan.operands)
    }
    steps = Lister([target], len(regions)).commands(plan, regions)
    return [each.program for step in steps for each in step if isinstance(each, Launch)]


def operator(op: Op, dtype: ckw.DType, **arrays: Shape | Array) -> Case:
    described = {name: x if isinstance(x, Array) else Array.fresh(name, dtype, x) for name, x in arrays.items()}
    return lambda target: op.plan(target, described)


def block_kernel(make: Callable[[], ckw.Kernel], **arrays: Shape) -> Case:
    def plan(target: ckw.Target) -> Plan:
        kernel, planner = make(), Planner(target)
        tensors = shapes.tensors_of(kernel)
        planner.run(kernel, **{x.name: Array.fresh(x.name, x.dtype, arrays[x.name]) for x in tensors})
        operands = tuple(Operand(x.name, x.dtype, arrays[x.name], x.access) for x in tensors)
        return Plan(kernel.name, operands, tuple(planner.steps), tuple(planner.temporaries))

    return plan


def _cases(dtype: ckw.DType) -> dict[str, Case]:
    cases, square = {}, (4096, 4096)
    for m, k, n in (4096, 4096, 4096), (512, 768, 768), (1000, 1001, 999), (1, 4096, 4096), (256, 65536, 256):
        cases[f"matmul {m}x{k}x{n}"] = operator(Matmul(), dtype, a=(m, k), b=(k, n))
    cases["matmul 48x100000x24"] = operator(Matmul(), dtype, a=(48, 100_000), b=(100_000, 24))
    cases["matmul 1000x51x33x54"] = operator(Matmul(), dtype, a=(1000, 51, 33), b=(1000, 33, 54))
    turned = Array.fresh("b", dtype, (768, 768)).T
    cases["matmul 512x768x768, transposed, bias"] = operator(Matmul(), dtype, a=(512, 768), b=turned, bias=(768,))
    cases["block matmul 4096x4096x4096"] = block_kernel(
        partial(block_kernels.matmul, dtype), a=square, b=square, c=square
    )
    for size, stride, side, inputs, outputs in (3, 1, 56, 64, 64), (3, 2, 28, 256, 256), (7, 2, 224, 3, 64):
        cases[f"convolution {size}x{size}, stride {stride}, {inputs} channels"] = operator(
            Conv2d(Window.of(stride, size // 2, 1)), dtype, x=(32, side, side, inputs), w=(outputs, size, size, inputs)
        )
    for size, stride in (3, 1), (3, 2), (5, 1), (7, 1):
        cases[f"depthwise {size}x{size}, stride {stride}"] = operator(
            Conv2d(Window.of(stride, size // 2, 1), 96), dtype, x=(32, 56, 56, 96), w=(96, size, size, 1)
        )
    words, scales = Array.fresh("words", ckw.u32, (512, 4096)), (128, 4096)
    for rows in 1, 2, 128:
        cases[f"4-bit matmul {rows}x4096x4096"] = operator(
            QuantisedMatmul(4096, 32), dtype, a=(rows, 4096), words=words, scales=scales
        )
    for queries, head_dim, causal in (2048, 64, False), (2048, 128, True), (1, 128, False):
        q, k = (4, 16, queries, head_dim), (4, 16, 2048, head_dim)
        name = f"attention {queries}x2048, head {head_dim}" + ", causal" * causal
        cases[name] = operator(Attention(causal), dtype, q=q, k=k, v=k)
    for length in 768, 8192, 100_000:
        x, row = (4096, length), (length,)
        cases[f"softmax {length}"] = operator(Normalise("softmax", 1), dtype, x=x)
        cases[f"layer norm {length}"] = operator(Normalise("layer_norm", 1, 1e-5), dtype, x=x, weight=row, bias=row)
    cases["RMS norm 4096"] = operator(Normalise("rms_norm", 1, 1e-5), dtype, x=square, weight=(4096,))
    return {f"{dtype} {name}": each for name, each in cases.items()}


CASES = _cases(ckw.f32) | _cases(ckw.f16)
