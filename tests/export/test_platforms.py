"""Exports on devices other than the one that they were made for, in C and in Python."""

import ctypes
import json
import runpy
from ctypes import c_size_t, c_uint32, c_uint64
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import export
from ckw_py.export import manifest
from ckw_py.ir.variant import TensorForm, Variant
from ckw_py.kernel import Kernel, lower
from ckw_py.network import Network
from ckw_py.opencl.program import EXACT_DIVISION
from ckw_py.plan import Operand, Plan, Step

from .harness import STRICT, Refusal, download, export_network, run, tensor, upload, write_source
from .spy import Spied
from .test_replacing import filler

SAMPLES = Path(__file__).parents[2] / "samples"
PORTABLE, H100 = ckw.Target.named("portable"), ckw.Target.named("h100")
# Builds stop here, so a refusal with these words shows that every check of the device passed.
PLANTED = {"source": "#error planted"}
GPU = {"TYPE": c_uint64(cl.device_type.GPU)}
HOPPER = {
    "EXTENSIONS": "cl_khr_fp64 cl_nv_device_attribute_query",
    "COMPUTE_CAPABILITY_MAJOR_NV": c_uint32(9),
    "COMPUTE_CAPABILITY_MINOR_NV": c_uint32(0),
    "SINGLE_FP_CONFIG": c_uint64(cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
}
c_tools = pytest.mark.c_tools


def of_two(function, lanes=4):
    w = ckw.KernelWriter("of_two")
    a, b = (w.input(name, ckw.f32, "N").sampler((lanes,)) for name in "ab")
    out = w.output("out", ckw.f32, "N").sampler((lanes,))
    at = w.grid(out)
    out.store(at, function(a.load(at), b.load(at)))
    return w.finish()


def network_of(kernel):
    plan = Plan("one", (Operand("out", ckw.f32, (4,), "output"),), (Step.of(kernel, out="out"),))
    return Network((), ("out",), {}, (), plan)


def as_first_release(path):
    record = manifest.read(path) | {"version": 1}
    for variant in record["variants"]:
        del variant["cpu_only"]
    path.write_text(json.dumps(record | {"checksum": manifest._checksum(record)}))
    return path


def outcome(library, device, weights=None, **pose):
    with library.posing(**PLANTED | pose), pytest.raises(Refusal) as refusal:
        library.create(device, weights)
    assert not library.handle
    words = str(refusal.value)
    return "accepted" if words.startswith("BUILD_FAILED") and "planted" in words else words


@pytest.fixture(scope="module")
def quotient(tmp_path_factory):
    return Spied(export.write(of_two(lambda a, b: ckw.floor(a / b)), tmp_path_factory.mktemp("quotient")))


@c_tools
def test_c_asks_for_correct_rounding_just_where_the_device_offers_it(device, quotient):
    for offered in (0, cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT):
        assert outcome(quotient, device, SINGLE_FP_CONFIG=c_uint64(offered)) == "accepted"
        assert (EXACT_DIVISION in quotient.text("last_options").value.decode().split()) == bool(offered)
    numbers = np.arange(1, 4097, dtype=np.float32)
    a, out = tensor(upload(device, numbers)), tensor(upload(device, 0 * numbers))
    quotient.create(device).enqueue(quotient.arguments(N=4096, a=a, b=a, out=out)).wait()
    assert (download(device, out.owner) == 1).all()


def test_a_loaded_export_asks_for_correct_rounding_just_where_the_device_offers_it():
    kernel = export.load(Path(__file__).with_name("version_1") / "scaled_sum.json")
    for target in (PORTABLE, H100):
        assert lower(kernel, target, Variant()).options.count(EXACT_DIVISION) == target.exact_division


@pytest.mark.gpu
@c_tools
def test_a_portable_export_divides_as_numpy_does(device, tmp_path):
    if not device.target.exact_division:
        pytest.skip("this device does not offer it")
    path = export.write(of_two(lambda a, b: a / ckw.sqrt(b)), tmp_path)
    a, b = np.random.default_rng(0).uniform(1, 100, (2, 2**16)).astype(np.float32)
    np.testing.assert_array_equal(device.compile(export.load(path))(a, b), a / np.sqrt(b))
    tensors = {name: tensor(upload(device, each)) for name, each in {"a": a, "b": b, "out": 0 * a}.items()}
    library = Spied(path).create(device)
    library.enqueue(library.arguments(N=len(a), **tensors)).wait()
    np.testing.assert_array_equal(download(device, tensors["out"].owner), a / np.sqrt(b))


@c_tools
def test_an_embedded_profile_needs_64_bit_integers(device, quotient):
    embedded = {"PROFILE": "EMBEDDED_PROFILE"}
    refusal = outcome(quotient, device, **embedded, EXTENSIONS="cl_khr_icd")
    assert refusal.startswith("UNSUPPORTED_DEVICE: kernels need 64-bit integers")
    assert outcome(quotient, device, **embedded, EXTENSIONS="cl_khr_icd cles_khr_int64") == "accepted"


@c_tools
@pytest.mark.parametrize("bits", [32, 64])
def test_arguments_must_fit_the_devices_limit(device, quotient, bits):
    parameters = quotient.record["variants"][0]["parameters"]
    size = sum(bits if each["kind"] == "buffer" else int(each["type"][1:]) for each in parameters) // 8
    tight, enough = (
        outcome(quotient, device, ADDRESS_BITS=c_uint32(bits), MAX_PARAMETER_SIZE=c_size_t(limit))
        for limit in (size - 1, size)
    )
    assert tight.startswith(f"UNSUPPORTED_DEVICE: of_two needs {size} bytes of arguments") and enough == "accepted"
    assert "CL_DEVICE_MAX_PARAMETER_SIZE" in tight


@c_tools
def test_a_driver_that_does_not_know_the_cpu_is_named_with_its_cure(device, quotient):
    refusal = outcome(quotient, device, source="#error unknown target CPU 'generic'")
    assert refusal.startswith("UNSUPPORTED_DEVICE: the driver's LLVM is too old") and "install a newer PoCL" in refusal


@c_tools
def test_a_newer_pocl_gets_cbs_for_barriers_unless_another_method_was_chosen(device, quotient, tmp_path, monkeypatch):
    softmax = runpy.run_path(str(SAMPLES / "softmax.py"))["softmax"]
    library, variable = Spied(export.write(softmax(lanes=32, per_lane=2), tmp_path)), "POCL_WORK_GROUP_METHOD"
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    for code, version, before, after, words in [
        (library, "7.1", "", "cbs", "accepted"),
        (library, "4.0", None, "cbs", "accepted"),
        (library, "7.1", "cbs", "cbs", "accepted"),
        (library, "7.1", "loopvec", "loopvec", "UNSAFE_DRIVER"),
        (library, "3.0", "", "", "accepted"),
        (quotient, "7.1", "", "", "accepted"),
    ]:
        monkeypatch.setenv(variable, before or "")
        if before is None:
            monkeypatch.delenv(variable)
        assert outcome(code, device, platform="Portable Computing Language", DRIVER_VERSION=version).startswith(words)
        assert getenv(variable.encode()).decode() == after


@c_tools
def test_c_refuses_an_export_for_cpus_on_a_gpu(device, tmp_path):
    kernel = Spied(export.write(filler("kernel"), tmp_path, target="cpu"))
    network = Spied(export_network(network_of(filler("step")), ckw.Target.named("cpu"), tmp_path, "net"))
    for library, weights in ((kernel, None), (network, tmp_path / "net.weights")):
        assert "was exported for CPUs" in outcome(library, device, weights, **GPU)
        assert outcome(library, device, weights, TYPE=c_uint64(cl.device_type.CPU)) == "accepted"


@pytest.mark.parametrize("age", [lambda path: path, as_first_release])
def test_python_refuses_an_export_for_cpus_on_a_gpu(tmp_path, age):
    mine = ckw.Target(name="my processor", kind="cpu")
    kernel = export.load(age(export.write(filler("fill"), tmp_path, target=mine)))
    assert kernel.emit(ckw.Target.named("cpu")) == kernel.source
    with pytest.raises(ckw.LimitError, match="exported for CPUs, and h100 is not one"):
        kernel.emit(H100)


def test_code_that_is_only_right_on_nvidia_is_refused_elsewhere_even_without_ptx(tmp_path):
    """PoCL 3 gets the sine of a vector wrong, which code for NVIDIA does not allow for."""
    sine, plain = (
        export.load(export.write(of_two(function), tmp_path, target="a100"))
        for function in (lambda a, b: ckw.sin(a + b), lambda a, b: a + b)
    )
    other = replace(PORTABLE, exact_division=True)
    assert "asm" not in sine.emit(H100) and plain.emit(other) == plain.source
    with pytest.raises(ckw.LimitError, match="exported for a100"):
        sine.emit(other)


@c_tools
def test_ptx_is_for_nvidias_own_platform(device, tmp_path):
    linear = runpy.run_path(str(SAMPLES / "matmul_tensor_cores.py"))["linear"]
    library = Spied(export.write(linear(ckw.Target.named("a100"), 64, 32, 32, 3), tmp_path))
    assert outcome(library, device, platform="NVIDIA CUDA", **HOPPER) == "accepted"
    assert "on NVIDIA's own" in outcome(library, device, platform="Portable Computing Language", **HOPPER)


class Telltale(Kernel):
    """Plain code that writes 1 where it claims to use TMA, 2 in its stand-in, and 3 in slower variants."""

    def _lower(self, target, variant):
        tma = target.tma and variant.compact
        program = lower(filler("it", 1 if tma else 2 if variant.compact else 3), PORTABLE, variant)
        return replace(program, paths=frozenset({"tma"} if tma else ()))


def telltale():
    return Telltale(**vars(filler("it")))


@c_tools
def test_c_uses_no_tma_below_driver_560(device, tmp_path):
    library = Spied(export.write(telltale(), tmp_path))
    network = Spied(export_network(network_of(telltale()), PORTABLE, tmp_path, "net"))
    for version, written, words in [("559.99", 2, "needs NVIDIA's driver 560"), ("560.28", 1, "accepted")]:
        pose, out = {"platform": "NVIDIA CUDA", "DRIVER_VERSION": version, **HOPPER}, upload(device, np.zeros(2))
        with library.posing(**pose):
            library.create(device).enqueue(library.arguments(N=4, out=tensor(out))).wait()
        assert download(device, out).tolist() == [written] * 4
        assert words in outcome(network, device, tmp_path / "net.weights", **pose)


@pytest.mark.slow
def test_a_loaded_h100_export_has_tensor_cores_without_tma(tmp_path):
    linear = runpy.run_path(str(SAMPLES / "matmul_tensor_cores.py"))["linear"]
    path, best = export.write(linear(H100), tmp_path), Variant((TensorForm(*[True] * 5),) * 4, compact=True)
    kernel = export.load(path)
    assert lower(kernel, H100, best).paths == {"tma", "wgmma"}
    assert lower(kernel, replace(H100, tma=False), best).paths == {"cp.async", "wgmma"}
    # The first release's TMA code had a race.
    assert "tma" not in lower(export.load(as_first_release(path)), H100, best).paths


@pytest.mark.gpu
@c_tools
def test_an_h100_export_runs_as_on_an_older_driver(device, tmp_path):
    if device.target.cuda_arch != 90:
        pytest.skip("this device cannot run code for h100")
    layer, random = runpy.run_path(str(SAMPLES / "matmul_tensor_cores.py")), np.random.default_rng(0)
    library = Spied(export.write(layer["linear"](H100), tmp_path))
    x, weights, bias = (random.standard_normal(shape).astype(np.float16) for shape in [(301, 200), (328, 200), (328,)])
    arrays = {"x": x, "weights": weights, "bias": bias, "y": np.zeros((301, 328), np.float16)}
    tensors = {name: tensor(upload(device, each)) for name, each in arrays.items()}
    with library.posing(DRIVER_VERSION="550.54"):
        library.create(device).enqueue(library.arguments(M=301, N=328, K=200, **tensors)).wait()
    y = download(device, tensors["y"].owner, np.float16).reshape(301, 328)
    np.testing.assert_allclose(y, layer["reference"](x, weights, bias), rtol=1e-3, atol=1e-3)


# Apple's header is found by another path, and has every function deprecated.
APPLES_HEADER = """
#undef __APPLE__
#include <CL/cl.h>
#ifndef CL_SILENCE_DEPRECATION
__attribute__((deprecated)) cl_int clReleaseContext(cl_context);
#endif
#define FOUND_THE_FRAMEWORK
"""


@c_tools
def test_exports_and_the_sample_compile_cleanly_with_apples_header(tmp_path):
    (tmp_path / "OpenCL").mkdir()
    write_source(tmp_path, "OpenCL/cl.h", APPLES_HEADER)
    export.write(filler("fill"), tmp_path)
    export_network(network_of(filler("step")), PORTABLE, tmp_path, "net")
    export.write(runpy.run_path(str(SAMPLES / "embedding/product.py"))["product"](1, 1, 1), tmp_path, target="cpu")
    write_source(
        tmp_path, "probe.c", '#include "fill.h"\n#ifdef FOUND_THE_FRAMEWORK\nint found;\n#endif\nint *p = &found;\n'
    )
    sources = "probe.c", "fill.c", "net.c", "net.main.c", SAMPLES / "embedding/multiply.c"
    run("cc", "-std=c99", *STRICT, "-D__APPLE__", "-I.", "-fsyntax-only", *sources, cwd=tmp_path)
