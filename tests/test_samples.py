import runpy
from pathlib import Path

import pytest
from PIL import Image

from ckw_py.testing import check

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


@pytest.mark.parametrize("name", [*KERNELS, "matmul_tensor_cores"])
def test_a_sample_checks_itself(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SAMPLES / f"{name}.py"), run_name="__main__")
    assert "NumPy" in capsys.readouterr().out
    if name == "blur":
        with Image.open("blur.png") as picture:
            assert picture.size == (2 * 203, 151)


@pytest.mark.parametrize("name", KERNELS)
def test_a_samples_kernel_is_clean_at_leftover_sizes(name, oclgrind):
    sample = runpy.run_path(str(SAMPLES / f"{name}.py"))
    function, settings = KERNELS[name]
    check(sample[function](**settings), sample["reference"], device=oclgrind)
