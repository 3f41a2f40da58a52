"""What a device can do, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ckw_py.errors import ArgumentError
from ckw_py.targets.capabilities import Capabilities, standard_capabilities
from ckw_py.targets.nvidia import cuda
from ckw_py.targets.profiles import FEW_REGISTERS, PROFILES

# A CPU driver keeps a group's private data on a thread's stack. This leaves a margin in the usual 8 MiB.
GROUP_PRIVATE_BYTES = 6 * 2**20


@dataclass(frozen=True, kw_only=True)
class Target:
    """The limits and abilities that decide how a kernel is scheduled and emitted."""

    name: str
    kind: Literal["cpu", "gpu"] = "gpu"
    """Either "cpu" or "gpu"."""
    compute_units: int = 1
    max_group_size: int = 1024
    local_memory_bytes: int = 32 * 1024
    """For each group. The default is the least that OpenCL promises."""
    vector_bytes: int = 16
    """The width of a CPU's SIMD registers, or of a GPU's widest access."""
    max_image_shape: tuple[int, int] = (8192, 8192)
    """Texels across and down; (0, 0) without image support."""
    fp64: bool = True
    int64_atomics: bool = True
    # Whether fma() is one instruction. On CPUs, and where CL_FP_FMA is absent, it may be a library routine.
    fast_fma: bool = False
    # Whether the compiler can round f32 division and square roots correctly.
    exact_division: bool = False
    cuda_arch: int = 0
    """NVIDIA's compute capability, such as 90; 0 where PTX cannot be used."""
    sub_group_size: int = 32
    """The work-items of a GPU that run in step, as a warp or a wavefront does. A power of two."""
    # Whether the driver is new enough for our TMA code.
    tma: bool = True
    # Whether vectors may be joined and sliced whole. Oclgrind 21.10 crashes on a join, and loses a slice's lane 11.
    vector_swizzles: bool = True
    # All of a kernel's parameters together. The default is the least that OpenCL's full profile promises.
    max_parameter_bytes: int = 1024
    real_local_memory: bool = True
    """False where local memory is ordinary memory behind the same cache, so that staging only adds copies."""
    prefers_images: bool = False
    """Whether a product reads its weights faster from an image than from a buffer."""
    registers: int = 128
    """The 32-bit registers that a GPU's work-item can count on. Blocks and unrolling are chosen to stay within them."""
    fp16: bool = False
    """Whether f16 is converted with `cl_khr_fp16`. That takes rounding to nearest, and subnormal numbers."""
    sub_group_shuffles: bool = False
    """Whether reductions and changes of layout use `cl_khr_subgroup_shuffle`."""
    integer_dot_product: bool = False
    """Whether products of 8-bit integers use `cl_khr_integer_dot_product`."""
    command_buffers: bool = False
    """Whether a model's launches are replayed with `cl_khr_command_buffer`."""
    # On a CPU, the most that a program's `private_bytes` may be.
    group_private_bytes: int = GROUP_PRIVATE_BYTES

    def __post_init__(self) -> None:
        if self.kind not in ("cpu", "gpu"):
            raise ArgumentError(f'a target\'s kind is "cpu" or "gpu", not {self.kind!r}')
        least = {"compute_units": 1, "max_group_size": 1, "local_memory_bytes": 0, "vector_bytes": 1, "cuda_arch": 0}
        for name, low in (least | {"registers": 32}).items():
            if not isinstance(value := getattr(self, name), int) or value < low:
                raise ArgumentError(f"a target's {name} must be an integer of at least {low}, not {value!r}")
        if not isinstance(self.sub_group_size, int) or self.sub_group_size < 1 or self.sub_group_size.bit_count() > 1:
            raise ArgumentError(f"a target's sub_group_size must be a power of two, not {self.sub_group_size!r}")

    @property
    def capabilities(self) -> Capabilities:
        """What it has beyond plain OpenCL C: `async_copies`, `bulk_copies` (TMA), `async_products` (wgmma), and the
        `matrix_instructions` of its tensor cores by operand type.
        """
        if self.cuda_arch:
            return cuda.capabilities(self.cuda_arch, self.tma)
        return standard_capabilities(self.sub_group_size if self.sub_group_shuffles else 0)

    @property
    def _accumulator_words(self) -> int:
        """The registers that are left beside a product's factors, its addresses and the copies in flight."""
        return max(self.registers - 80, 16)

    @property
    def _has_spare_registers(self) -> bool:
        """Whether loads may be started far ahead of their use, as unrolling lets a compiler do."""
        return self.registers > 128

    @property
    def _has_few_registers(self) -> bool:
        """Whether three tiles of 4x4, with their addresses, are too many to hold."""
        return self.kind == "gpu" and self.registers <= FEW_REGISTERS

    @property
    def _roomy_group_size(self) -> int:
        """The largest group whose work-items still get their registers. In one of 1,024, an Adreno's get 48."""
        is_shared_out = self.sub_group_size >= 64 and not self._has_spare_registers
        return min(self.max_group_size, 256) if is_shared_out or self._has_few_registers else self.max_group_size

    @property
    def _may_have_avx(self) -> bool:
        """Whether to emit the helpers for masked moves, f16 and products of pairs. The preprocessor decides."""
        return self.kind == "cpu" and self.vector_bytes >= 32 and self.vector_swizzles

    @staticmethod
    def named(name: str) -> Target:
        """The profile of a known GPU, "h100", "a100", "gfx1100", "dg2", "mali-g52", "mali-g610" or "adreno-750", of any
        "cpu", of a "cpu-avx512", or a "portable" one.
        """
        if (key := str(name).lower()) not in _NAMED:
            raise ArgumentError(f"no target is named {name!r}; use one of {', '.join(_NAMED)}")
        return _NAMED[key]


_NAMED = {name: Target(name=name, **fields) for name, fields in PROFILES.items()}
PORTABLE = _NAMED["portable"]


def recorded_capabilities(target: Target | None) -> Capabilities:
    """A recording holds each fast path beside a plain one, and lowering picks. So that any kernel can use tensor cores
    where it later finds them, one for a target that has none holds an A100's paths.
    """
    return (target if target and target.capabilities.matrix_instructions else Target.named("a100")).capabilities
