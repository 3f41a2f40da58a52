"""Choosing a device, and surviving one that is broken."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import cli
from ckw_py.errors import ArgumentError, DeviceError, LimitError
from ckw_py.runtime.driver import discovery, health, installing, pocl, probe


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


class Posing:
    """A real device, with some other answers."""

    def __init__(self, device, platform_name=None, **answers):
        self.real = device.queue.device
        if platform_name:
            self.platform = SimpleNamespace(name=platform_name, version="OpenCL 3.0")
        vars(self).update(answers)

    def __getattr__(self, name):
        return getattr(self.real, name)


def test_two_platforms_with_one_name(device, monkeypatch):
    both = [Posing(device, "Intel(R) OpenCL Graphics") for _ in range(2)]
    for each in both:
        each.platform.get_devices = lambda each=each: [each]
    monkeypatch.setattr(cl, "get_platforms", lambda: [each.platform for each in both])
    assert probe.listed_devices() == both


@pytest.mark.parametrize(
    ("platform", "driver", "arch", "tma"),
    [
        ("NVIDIA CUDA", "535.183.01", 90, False),
        ("NVIDIA CUDA", "555.99", 90, False),
        ("NVIDIA CUDA", "560.28.03", 90, True),
        ("NVIDIA CUDA", "1005.1", 90, True),
        ("Portable Computing Language", "7.1", 0, None),
    ],
)
def test_ptx_needs_nvidias_platform_and_tma_its_driver_560(device, platform, driver, arch, tma):
    hopper = {"compute_capability_major_nv": 9, "compute_capability_minor_nv": 0, "local_mem_size": 49152}
    answers = {"type": cl.device_type.GPU, "extensions": "cl_nv_device_attribute_query", "driver_version": driver}
    target = discovery.target_of(Posing(device, platform, **answers, **hopper))
    assert target.cuda_arch == arch
    assert target.tma == tma if arch else target.local_memory_bytes == 49152


FP = cl.device_fp_config
PLAIN_GPU = {
    "name": "Some GPU",
    "vendor": "Someone",
    "type": cl.device_type.GPU,
    "version": "OpenCL 3.0 posed",
    "extensions": "cl_khr_fp16 cl_khr_subgroup_shuffle cl_khr_integer_dot_product",
    "image_support": True,
    "local_mem_type": cl.device_local_mem_type.LOCAL,
    "preferred_work_group_size_multiple": 16,
    "single_fp_config": FP.FMA,
    "half_fp_config": FP.ROUND_TO_NEAREST | FP.INF_NAN | FP.DENORM,
}
NO_EXTENSIONS = {"fp16": False, "sub_group_shuffles": False, "integer_dot_product": False}


@pytest.mark.parametrize(
    ("answers", "changes"),
    [
        ({"single_fp_config": FP.INF_NAN}, {"fast_fma": False}),
        ({"half_fp_config": FP.ROUND_TO_NEAREST | FP.INF_NAN}, {"fp16": False}),
        ({"local_mem_type": cl.device_local_mem_type.GLOBAL}, {"real_local_memory": False, "registers": 64}),
        ({"name": "Mali-G610 r0p0"}, {"name": "Mali-G610 r0p0", "prefers_images": True}),
        ({"vendor": "QUALCOMM"}, {"prefers_images": True}),
        ({"preferred_work_group_size_multiple": 48}, {"sub_group_size": 32}),
        ({"extensions": "cl_khr_subgroup_shuffle_relative"}, NO_EXTENSIONS),
        (
            {"extensions": "cl_amd_device_attribute_query", "wavefront_width_amd": 64},
            NO_EXTENSIONS | {"sub_group_size": 64},
        ),
        ({"version": "OpenCL 2.0 posed"}, NO_EXTENSIONS | {"fp16": True, "sub_group_size": 32}),
    ],
)
def test_what_a_gpus_answers_change_in_its_target(device, answers, changes):
    usual, other = (discovery.target_of(Posing(device, "Some driver", **PLAIN_GPU | each)) for each in ({}, answers))
    assert other != usual and other == replace(usual, **changes)


def test_embedded_profile_needs_64_bit_integers(device, monkeypatch):
    narrow = Posing(device, profile="EMBEDDED_PROFILE", extensions="cl_khr_fp16")
    assert health.problem(Posing(device, profile="EMBEDDED_PROFILE", extensions="cles_khr_int64")) is None
    monkeypatch.setattr(discovery, "installed", lambda: (narrow,))
    with pytest.raises(LimitError, match="no 64-bit integers"):
        ckw.Device.default()
    monkeypatch.setattr(discovery, "installed", lambda: (narrow, device.queue.device))
    assert ckw.Device.default().queue.device == device.queue.device
    monkeypatch.setattr(cl.CommandQueue, "device", narrow)
    with pytest.raises(LimitError, match="no 64-bit integers"):
        ckw.Device(device.queue)


@pytest.mark.parametrize(
    ("platform", "loader", "cure"),
    [
        ("linux", "libOpenCL-1.so", "-m ckw_py doctor --install-driver`"),
        ("linux", "none", "apt install pocl-opencl-icd"),
        ("darwin", "none", "sees Apple's OpenCL framework alone"),
        ("win32", "none", "Intel's CPU Runtime"),
    ],
)
def test_no_driver_at_all(monkeypatch, capsys, tmp_path, platform, loader, cure):
    (tmp_path / loader).touch()
    monkeypatch.setattr(discovery, "installed", tuple)
    monkeypatch.setattr(installing, "_LIBRARIES", tmp_path)
    monkeypatch.setattr(installing, "sys", SimpleNamespace(platform=platform, executable="python"))
    assert cli.main(["doctor"]) == 1
    assert cure in capsys.readouterr().out


def test_a_failed_download_registers_no_driver(monkeypatch, capsys, tmp_path):
    async def fetch_half(prefix, downloads):
        (prefix / "etc/OpenCL/vendors").mkdir(parents=True)
        (prefix / "etc/OpenCL/vendors/pocl.icd").write_text("libpocl.so")
        raise RuntimeError("connection lost")

    monkeypatch.setattr(installing, "_LIBRARIES", tmp_path)
    monkeypatch.setattr(installing, "_can_install", lambda: True)
    monkeypatch.setattr(installing, "find_spec", lambda name: True)
    monkeypatch.setattr(installing, "_fetch", fetch_half)
    assert cli.main(["doctor", "--install-driver"]) == 1
    assert "connection lost" in capsys.readouterr().err
    assert [each.name for each in tmp_path.iterdir()] == ["conda-forge-pocl"]


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "/usr/bin/uwsgi"), ("executable", None)])
def test_an_application_is_not_started_again_as_a_probe(device, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a child was started"))
    assert health.problem(device.queue.device, afresh=True) is None


def test_newer_pocl_gets_its_method_outside_os_environ(device, monkeypatch):
    settings = {}
    monkeypatch.setattr(pocl, "os", SimpleNamespace(environ={}, putenv=settings.__setitem__))
    pocl.choose_safe_method(Posing(device, "Portable Computing Language", driver_version="3.0"))
    assert settings == {}
    pocl.choose_safe_method(Posing(device, "Portable Computing Language", driver_version="7.1"))
    assert (settings, pocl.os.environ) == ({"POCL_WORK_GROUP_METHOD": "cbs"}, {})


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
    assert "FAILED: this PoCL is older than the CPU; " in capsys.readouterr().out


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
from ckw_py.runtime.driver import discovery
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
