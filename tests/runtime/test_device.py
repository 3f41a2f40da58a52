"""Choosing a device, and surviving one that is broken."""

import sys

import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import cli
from ckw_py.errors import ArgumentError, DeviceError
from ckw_py.runtime import discovery, health, probe


@pytest.fixture(autouse=True)
def no_preference(device, monkeypatch):
    monkeypatch.delenv("CKW_DEVICE", raising=False)
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr("ckw_py.runtime.device._defaults", {})


def test_selectors(device, monkeypatch):
    for selector in (device.target.kind, device.target.name[1:].upper()):
        assert device.queue.device in [each.queue.device for each in ckw.Device.all(selector)]
        monkeypatch.setenv("CKW_DEVICE", selector)
        assert ckw.Device.default() is ckw.Device.all(selector)[0]
    assert ckw.Device.all("no such device") == []


def test_pyopencl_ctx(device, monkeypatch):
    chosen = device.queue.device
    platform = cl.get_platforms().index(chosen.platform)
    monkeypatch.setenv("PYOPENCL_CTX", f"{platform}:{chosen.platform.get_devices().index(chosen)}")
    assert ckw.Device.default().queue.device == chosen


@pytest.mark.parametrize("variable", ["CKW_DEVICE", "PYOPENCL_CTX"])
def test_choice_that_matches_nothing_lists_the_devices(device, monkeypatch, variable):
    monkeypatch.setenv(variable, "abacus")
    with pytest.raises(DeviceError, match=f"{variable}='abacus' matches no device") as error:
        ckw.Device.default()
    assert device.target.name in str(error.value)


def test_wrong_kind_of_object(device):
    with pytest.raises(ArgumentError, match="CommandQueue, not Context"):
        ckw.Device(device.queue.context)
    with pytest.raises(ArgumentError, match=r"takes the Kernel .* not KernelWriter"):
        device.compile(ckw.KernelWriter("unfinished"))


def test_platform_listed_twice(monkeypatch):
    devices, platforms = probe.listed_devices(), cl.get_platforms()
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms * 2)
    assert probe.listed_devices() == devices


def test_no_driver_at_all(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "installed", tuple)
    assert cli.main(["doctor"]) == 1
    assert "apt install pocl-opencl-icd" in capsys.readouterr().out


def test_broken_device_is_passed_over(device, monkeypatch):
    broken = object()
    monkeypatch.setattr(discovery, "installed", lambda: (broken, device.queue.device))
    monkeypatch.setattr(discovery, "label", repr)
    monkeypatch.setattr(health, "problem", lambda each: "it aborts" if each is broken else None)
    assert ckw.Device.default().queue.device == device.queue.device


def test_unknown_cpu(device, monkeypatch, tmp_path, capsys):
    script = tmp_path / "probe.py"
    script.write_text("import os\nos.write(2, b\"error: unknown target CPU 'generic'\")\nos._exit(134)\n")
    monkeypatch.setattr(probe, "__file__", str(script))
    monkeypatch.setattr(health, "_verdicts", {})
    monkeypatch.setenv("CKW_CACHE_DIR", str(tmp_path))
    assert cli.main(["doctor"]) == 1
    assert "FAILED: this PoCL is older than the CPU; install a current PoCL" in capsys.readouterr().out


def test_doctor_tries_every_device(device, capsys):
    assert cli.main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert output.count("  ok: ") + output.count("  FAILED: ") == len(discovery.installed())
    assert f"Default device: {ckw.Device.default().target.name}" in output


def test_missing_linker_is_an_error_and_not_an_abort(run_python, tmp_path):
    wheel = [each for each in ckw.Device.all("cpu") if each.queue.device.driver_version.startswith("3.0")]
    if not wheel or sys.platform != "linux":
        pytest.skip("only PoCL's wheel is known to look for its linker on PATH")
    code = """
import pyopencl as cl
from ckw_py.runtime import discovery
for make in (ckw.Device.default, lambda: ckw.Device(cl.CommandQueue(cl.Context(discovery.requested())))):
    try:
        make()
    except ckw.CkwError as error:
        print(error)
"""
    output = run_python(code, PATH=tmp_path, CKW_DEVICE="driver 3.0")
    assert output.count("PoCL needs the linker `ld` on PATH") == 2


def test_pyopencl_is_imported_only_for_a_device(run_python):
    code = (
        "import ckw_py.plan, ckw_py.cli\npickle.load(open(sys.argv[1], 'rb')).source\nprint('pyopencl' in sys.modules)"
    )
    assert run_python(code).strip() == "False"
