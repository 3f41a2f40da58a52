"""The example kernels at sizes that take the schedules which small sizes do not reach."""

import os
from functools import cache

import numpy as np
import pytest
from pyopencl.array import to_device

import ckw_py as ckw
from benchmarks import block_kernels as kernels
from tests.blocks.references import CASES, error_of, inputs_for
from tests.cases import slow
from tests.retargeting import emitting_for

REPEATS = int(os.environ.get("CKW_REPEATS", "10"))
TOLERANCES = {ckw.f32: 2e-5, ckw.f16: 4e-3, ckw.bf16: 3e-2}
# The least compute capability, and how the target differs from the device's own.
GPUS = {
    "own": (0, {}),
    "no TMA": (90, {"tma": False}),
    "mma.sync": (80, {"cuda_arch": 80, "local_memory_bytes": 48 * 1024}),
    "plain": (0, {"cuda_arch": 0, "local_memory_bytes": 32 * 1024, "max_group_size": 256}),
}
PRODUCTS = ["matmul", "matmul of transposes", "attention", "causal attention", "gated MLP", "dequantised"]


@cache
def as_gpu(device, name):
    least, changes = GPUS[name]
    if device.target.cuda_arch < least:
        pytest.skip(f"{device.target.name} cannot run that")
    return emitting_for(device, **{"kind": "gpu", "vector_bytes": 16} | changes)


def assert_right(device, name, dtype, sizes):
    factory, reference, shapes = CASES[name]
    kernel = factory(dtype)
    inputs = inputs_for(kernel, shapes, sizes)
    assert error_of(device.compile(kernel)(*inputs), reference, inputs) < TOLERANCES[dtype]


@pytest.mark.parametrize(
    ("name", "dtype", "sizes"),
    [
        ("matmul", ckw.f32, (3, 5, 20_001)),
        ("matmul", ckw.f16, (701, 530, 300)),
        slow("matmul", ckw.f32, (3001, 3, 5003)),
        ("causal attention", ckw.f16, (301, 333, 1)),
        ("softmax", ckw.f16, (2, 300_001, 1)),
        ("layer norm", ckw.f32, (1001, 17, 1)),
        ("column sums", ckw.f32, (100_003, 5, 1)),
        slow("column sums in a loop", ckw.f32, (100_003, 5, 1)),
    ],
)
@pytest.mark.parametrize("lowering", ["own", slow("plain")])
def test_long_loops_are_split_and_operands_packed(device, lowering, name, dtype, sizes):
    assert_right(device if lowering == "own" else as_gpu(device, lowering), name, dtype, sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(1024, 1536, 512), (1001, 1203, 517), (5, 3000, 4001)])
@pytest.mark.parametrize("dtype", [ckw.f16, ckw.f32])
@pytest.mark.parametrize(
    ("name", "gpu"), [(name, gpu) for name in CASES for gpu in GPUS if name in PRODUCTS or gpu in ("own", "plain")]
)
def test_each_way_of_using_a_gpu(device, gpu, name, dtype, sizes):
    assert_right(as_gpu(device, gpu), name, dtype, sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("dtype", [ckw.f16, ckw.f32])
@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (kernels.matmul, [(3072, 1024), (1024, 3072)]),
        (kernels.gated_mlp, [(3072, 512), (512, 3072), (512, 3072)]),
        (kernels.dequantised_matmul, [(3072, 1024), (1024, 3072), (8, 3072)]),
        (lambda dtype: kernels.attention(dtype, 64, causal=True), [(4, 16, 1024, 64)] * 3),
        (lambda dtype: kernels.attention(dtype, 128), [(4, 16, 1024, 128)] * 3),
        (kernels.softmax, [(4096, 4099)]),
        (kernels.transpose, [(4099, 4096)]),
    ],
)
def test_a_full_gpu_gives_the_same_bits_each_time(device, gpu, dtype, kernel, shapes):
    device, kernel, rng = as_gpu(device, gpu), kernel(dtype), np.random.default_rng(0)
    run = device.compile(kernel)
    inputs = [
        to_device(device.queue, rng.integers(-1, 2, shape, np.int8).astype(each.dtype.dtype))
        for each, shape in zip(kernel.arguments, shapes, strict=False)
    ]
    first = run(*inputs).get()
    for _ in range(REPEATS):
        np.testing.assert_array_equal(run(*inputs).get().view(np.uint8), first.view(np.uint8))
