"""The plugin as a user's project meets it, in a pytest process of its own."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    shutil.copy(Path(__file__).with_name("planted.py"), pytester.path)
    return lambda *options: pytester.runpytest_subprocess("-p", "ckw_py.testing.plugin", "--strict-markers", *options)


@pytest.mark.oclgrind
def test_the_sample_project_passes_with_its_workflows_command(pytester, run):
    shutil.copytree(ROOT / "samples/project", pytester.path, dirs_exist_ok=True)
    *_, command = (pytester.path / ".github/workflows/ci.yml").read_text().split("- run: pytest")
    run(*command.split()).assert_outcomes(passed=2)


@pytest.mark.oclgrind
def test_findings_fail_the_test_that_caused_them(pytester, run):
    pytester.makepyfile("""
        import numpy as np, pytest, planted

        def test_racy(device):
            device.compile(planted.reversal(barrier=False))(np.ones((1, 8), np.float32))

        def test_sound(device):
            device.compile(planted.reversal())(np.ones((1, 8), np.float32))

        @pytest.mark.gpu
        def test_real_gpu(device): ...
    """)
    result = run("--ckw-device=oclgrind")
    result.assert_outcomes(failed=1, passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*data race at local memory*", "FAILED*test_racy*oclgrind*"])


def test_missing_devices_fail_and_oclgrind_can_be_deselected(pytester, run, monkeypatch):
    pytester.makepyfile("""
        import sys

        IMPORTED_BY_THE_PLUGIN = "pyopencl" in sys.modules

        def test_on_each(device): ...
        def test_simulated(oclgrind): ...
        def test_no_driver(): assert not IMPORTED_BY_THE_PLUGIN
    """)
    monkeypatch.setenv("PATH", str(pytester.path))
    result = run("--ckw-device=oclgrind", "--ckw-device=abacus")
    result.assert_outcomes(passed=1, errors=3)
    result.stdout.fnmatch_lines_random(["E *apt install oclgrind*", "E *--ckw-device=abacus matches no device*"])
    run("--ckw-device=oclgrind", "-m", "not oclgrind").assert_outcomes(passed=1, deselected=2)
