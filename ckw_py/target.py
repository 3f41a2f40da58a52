"""What a device can do, as plain data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Target:
    """The limits and abilities that decide how a kernel is scheduled and spelled."""

    name: str
    kind: Literal["cpu", "gpu"] = "gpu"
    compute_units: int = 1
    max_group_size: int = 1024
    # The default is the least that OpenCL promises.
    local_memory_bytes: int = 32 * 1024
    # The width of a CPU's SIMD registers, or of a GPU's widest access.
    vector_bytes: int = 16
    # Texels across and down; (0, 0) without image support.
    max_image_shape: tuple[int, int] = (8192, 8192)
    fp64: bool = True
    int64_atomics: bool = True
    # Whether fma() is one instruction. Some CPU runtimes call a library routine for it.
    fast_fma: bool = False
    # Whether the compiler can round f32 division and square roots correctly.
    exact_division: bool = False
    # NVIDIA's compute capability, such as 90; 0 where PTX cannot be used.
    cuda_arch: int = 0


PORTABLE = Target(name="portable")
