"""The samples whose kernels the tests check, and in which mistakes are planted."""

from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"
# Each portable sample's kernel function. Oclgrind is slow, so the largest get smaller tiles.
KERNELS = {
    "quickstart": ("matmul", {}),
    "elementwise": ("scale_and_add", {}),
    "blur": ("blur", {}),
    "row_helper": ("roll_rows", {}),
    "image2d": ("halve_height", {}),
    "softmax": ("softmax", {"lanes": 32, "per_lane": 2}),
    "histogram": ("histogram", {"lanes": 16, "per_lane": 2, "steps": 2}),
    "convolution": ("convolution", {"pixels": 2}),
    "matmul_registers": ("matmul", {}),
    "matmul_local": ("matmul", {"side": 4, "per_lane": 2}),
}
