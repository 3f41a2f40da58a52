"""The fields of each named target. docs/other-gpus.md has the sources of those that are not NVIDIA's."""

from typing import Any

from ckw_py.targets.nvidia import cuda

# Past this a Mali spills, and so we assume of any GPU that has no local memory of its own.
FEW_REGISTERS = 64

_NVIDIA = {
    "max_image_shape": (32768, 32768),
    "fast_fma": True,
    "exact_division": True,
    "max_parameter_bytes": 4352,
    "registers": cuda.REGISTERS,
}
_MALI = {
    "max_image_shape": (65536, 65536),
    "fp64": False,
    "fast_fma": True,
    "real_local_memory": False,
    "registers": FEW_REGISTERS,
}

PROFILES: dict[str, dict[str, Any]] = {
    "h100": _NVIDIA | {"compute_units": 132, "local_memory_bytes": cuda.HOPPER_LOCAL_BYTES, "cuda_arch": 90},
    "a100": _NVIDIA | {"compute_units": 108, "local_memory_bytes": 48 * 1024, "cuda_arch": 80},
    # AMD's Radeon RX 7900 XTX. OpenCL counts its 96 compute units in pairs.
    "gfx1100": {
        "compute_units": 48,
        "max_group_size": 256,
        "local_memory_bytes": 64 * 1024,
        "max_image_shape": (16384, 16384),
        "fast_fma": True,
        "fp16": True,
    },
    # Intel's Arc A770. OpenCL counts its vector engines.
    "dg2": {
        "compute_units": 512,
        "local_memory_bytes": 64 * 1024,
        "fp64": False,
        "fast_fma": True,
        "sub_group_size": 16,
        "fp16": True,
        "sub_group_shuffles": True,
        "integer_dot_product": True,
    },
    # Arm's two-core GPU for budget phones and boards.
    "mali-g52": _MALI | {"compute_units": 2, "max_group_size": 384, "sub_group_size": 8},
    # As in Rockchip's RK3588.
    "mali-g610": _MALI | {"compute_units": 4, "sub_group_size": 16, "prefers_images": True, "fp16": True},
    # As in Qualcomm's Snapdragon 8 Gen 3. Its fma() is a routine, and its f16 has no subnormal numbers.
    "adreno-750": {
        "compute_units": 6,
        "max_image_shape": (16384, 16384),
        "fp64": False,
        "int64_atomics": False,
        "sub_group_size": 64,
        "prefers_images": True,
    },
    # PoCL's local memory follows the processor's cache, so this counts on the least. Vectors of AVX2's width are split
    # where registers are narrower.
    "cpu": {"kind": "cpu", "compute_units": 8, "vector_bytes": 32},
    "cpu-avx512": {"kind": "cpu", "compute_units": 8, "vector_bytes": 64},
    # Many GPUs allow no larger group.
    "portable": {"compute_units": 16, "max_group_size": 256},
}
