"""What each CUDA architecture can do, and how its driver reports it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from ckw_py.dtypes import f64
from ckw_py.ir import build
from ckw_py.ir.builder import Builder, StoredTile
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.local import LocalMatrix
from ckw_py.ir.region import Region
from ckw_py.ir.statements import Block, Call, Product
from ckw_py.static.layout import Layout
from ckw_py.targets.capabilities import Capabilities, Producer, SecondBuild
from ckw_py.targets.nvidia import matrix, producer, ptx, tma
from ckw_py.templates import templates

# TMA and wgmma are instructions of this architecture alone. Its driver reports 48 KB of local memory, but the second
# build that they need opens up more.
HOPPER = 90
HOPPER_LOCAL_BYTES: int = 227 * 1024
# Older drivers lack `tensormap.replace`, or take its strides in other units.
FIRST_DRIVER_WITH_TMA = 560
REGISTERS = 255
_VOLTA, _AMPERE, _LAST_ARCH = 70, 80, 9999
_SINGLE_INSTRUCTIONS = {
    "maximum": "max.NaN.f32",
    "minimum": "min.NaN.f32",
    "fast_exp2": "ex2.approx.ftz.f32",
    "fast_divide": "div.approx.ftz.f32",
}
_PATHS = {"wgmma_begin": "wgmma", "mma.sync": "mma.sync", "tma": "tma", "async_copy": "cp.async"}


class Cuda(Capabilities):
    def accumulator_layout(self, rows: int, columns: int) -> Layout:
        return matrix.accumulator_layout(rows, columns, self.async_products)

    def product(
        self,
        builder: Builder,
        acc: list[list[Symbol]],
        layout: Layout,
        left: LocalMatrix | StoredTile,
        right: LocalMatrix,
    ) -> tuple[str, Product]:
        operands = matrix.Operands(builder, acc, layout, left, right)
        if self.async_products and (wide := operands.choose_wgmma()):
            return "async_product", operands.by_wgmma(wide)
        return self.matrix_instructions[right.dtype].name, operands.by_mma_sync()

    def bulk_load(self, builder: Builder, source: Region, block: LocalMatrix, signal: Symbol) -> Block:
        return tma.load(builder, source, block, signal) if self.bulk_copies else ()

    def bulk_store(self, builder: Builder, destination: Region, tile: StoredTile) -> tuple[Expr, Block]:
        return tma.store(builder, destination, tile) if self.bulk_copies else (build.FALSE, ())

    def specialise(self, body: Block, group: tuple[int, ...], inputs: set[str], ids: Iterator[int]) -> Producer | None:
        return producer.split_off_producer(body, group, inputs, ids)

    def wrapper(self, name: str, call: Call, parameters: str) -> str:
        return ptx.wrapper(name, call, parameters)

    def paths(self, intrinsics: Collection[str]) -> frozenset[str]:
        return frozenset(_PATHS[each] for each in intrinsics if each in _PATHS)

    def second_build(self, entry: str, intrinsics: Collection[str], local_bytes: int) -> SecondBuild | None:
        return ptx.second_build(entry, intrinsics, local_bytes) if self.async_products else None


@cache
def capabilities(arch: int, driver_has_tma: bool) -> Cuda:
    helpers = templates("helpers.cl", package=__package__)
    if arch < _AMPERE:
        helpers = {name: helpers[name] for name in ["shuffle_xor", *["relay_counts"] * (arch >= _VOLTA)]}
    instructions = {dtype: each for dtype, each in matrix.MMA_SYNC.items() if dtype is not f64 or arch == HOPPER}
    return Cuda(
        shuffle_lanes=ptx.WARP * (arch >= _VOLTA),
        fixed_sub_groups=True,
        async_copies=arch >= _AMPERE,
        bulk_copies=arch == HOPPER and driver_has_tma,
        matrix_instructions=instructions if arch >= _AMPERE else {},
        async_products=arch == HOPPER,
        helpers=helpers,
        single_instructions=_SINGLE_INSTRUCTIONS if arch >= _AMPERE else {},
        moves_words=True,
        vector_functions=True,
        # It reports 256 for kernels that run with more, and refuses the launch of one that cannot.
        understates_groups=True,
    )


def describe(device: Any) -> dict[str, Any]:
    """The fields of a Target that a PyOpenCL device has if it takes PTX. PoCL's CUDA device does not."""
    if device.platform.name != "NVIDIA CUDA" or "cl_nv_device_attribute_query" not in device.extensions.split():
        return {}
    arch = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv
    fields = {"cuda_arch": arch, "tma": int(device.driver_version.split(".")[0]) >= FIRST_DRIVER_WITH_TMA}
    return fields | {"registers": REGISTERS} | ({"local_memory_bytes": HOPPER_LOCAL_BYTES} if arch == HOPPER else {})


def c_words() -> dict[str, object]:
    """The same as `describe`, for the C launcher."""
    words = {"hopper": HOPPER, "hopper_local_bytes": HOPPER_LOCAL_BYTES, "tma_driver": FIRST_DRIVER_WITH_TMA}
    return words | {"describe_nvidia": templates("describe.c", package=__package__)["describe"].substitute(words)}


def archs_that_run(arch: int, paths: frozenset[str], built_twice: bool) -> tuple[int, int]:
    """The least and the greatest, for a program that was made for `arch`."""
    return arch, HOPPER if built_twice or paths & {"wgmma", "tma"} else _LAST_ARCH
