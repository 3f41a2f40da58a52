import runpy

import pytest
from PIL import Image

from benchmarks.samples import KERNELS, SAMPLES
from ckw_py.testing import check

OTHERS = ["matmul_tensor_cores", "block_linear", "block_layer_norm", "block_attention", "monte_carlo"]
OTHERS += ["warp", "sparse_matvec", "hash_table", "periodic_stencil", "compaction"]


@pytest.mark.parametrize("name", [*KERNELS, *OTHERS])
def test_a_sample_checks_itself(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SAMPLES / f"{name}.py"), run_name="__main__")
    assert "NumPy" in capsys.readouterr().out
    if name == "blur":
        with Image.open("blur.png") as picture:
            assert picture.size == (2 * 203, 151)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_a_samples_kernel_is_clean_at_leftover_sizes(name, oclgrind):
    sample = runpy.run_path(str(SAMPLES / f"{name}.py"))
    function, settings = KERNELS[name]
    check(sample[function](**settings), sample["reference"], device=oclgrind)
