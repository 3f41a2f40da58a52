"""PoCL's wheel runs on CPUs that its LLVM does not know."""

import os
import shutil

import pytest

from ckw_py.runtime.driver import discovery, pocl_wheel

# As in /proc/cpuinfo, less the flags that no compiler uses.
OPTERON = "sse sse2"
CORE_2 = f"{OPTERON} pni ssse3 cx16"
PENRYN = f"{CORE_2} sse4_1"
WESTMERE = f"{PENRYN} sse4_2 popcnt aes pclmulqdq"
SANDY_BRIDGE = f"{WESTMERE} avx xsave"
IVY_BRIDGE = f"{SANDY_BRIDGE} f16c rdrand"
BULLDOZER = f"{SANDY_BRIDGE} abm sse4a xop fma4"
HASWELL = f"{IVY_BRIDGE} avx2 fma bmi1 bmi2 abm movbe"
ZEN_3 = f"{HASWELL} adx sse4a sha_ni vaes"
SKYLAKE_X = f"{HASWELL} adx avx512f avx512cd avx512bw avx512dq avx512vl"
ZEN_5 = f"{SKYLAKE_X} {ZEN_3} avx512vbmi avx512_vnni avx512_bf16 avx512_vp2intersect"
CHOICES = [
    (OPTERON, 16, "x86-64"),
    (CORE_2, 16, "core2"),
    (PENRYN, 16, "penryn"),
    (SANDY_BRIDGE, 32, "sandybridge"),
    (IVY_BRIDGE, 32, "ivybridge"),
    (BULLDOZER, 32, "bdver1"),
    (HASWELL, 32, "haswell"),
    (SKYLAKE_X, 64, "skylake-avx512"),
]


@pytest.mark.parametrize(
    ("detected", "flags", "vector_bytes", "name"),
    [
        *(("generic", *choice) for choice in CHOICES),
        ("generic", ZEN_5, 64, "skylake-avx512"),
        ("generic", ZEN_5, 32, "haswell"),  # Under Valgrind.
        ("generic", f"{HASWELL} avx512f avx512cd", 64, "haswell"),
        ("generic", HASWELL.replace(" fma", ""), 32, "ivybridge"),
        ("znver3", ZEN_5, 64, "skylake-avx512"),  # Zen 4.
        ("goldmont", ZEN_3, 32, "haswell"),  # Raptor Lake.
        ("k8-sse3", HASWELL, 32, "haswell"),  # A virtual machine that hides its model.
        ("skylake-avx512", HASWELL, 32, "haswell"),  # One that hides instructions.
        ("znver3", WESTMERE, 16, "penryn"),
        ("znver3", ZEN_3, 32, "znver3"),
        ("icelake-server", SKYLAKE_X, 64, "icelake-server"),
        ("westmere", WESTMERE, 16, "westmere"),
    ],
)
def test_the_name_follows_the_instruction_set(detected, flags, vector_bytes, name):
    assert pocl_wheel.choose_cpu(detected, set(flags.split()), vector_bytes) == name


@pytest.fixture
def wheel():
    if not any(map(pocl_wheel.drives, discovery.installed())) or not shutil.which("ld"):
        pytest.skip("needs PoCL's wheel, and a linker for it")


# Makes each Python, the probe's included, start as it does on an unknown CPU.
UNKNOWN_CPU = """
import ctypes
import pyopencl as cl

(wheel,) = next(each for each in cl.get_platforms() if "PoCL 3.0-rc2" in each.version).get_devices()
name = ctypes.c_char_p.from_address(wheel.int_ptr + 640)
name.value = b"generic"
"""


@pytest.fixture
def on_unknown_cpu(wheel, run_python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(UNKNOWN_CPU)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    prelude = "import pyopencl as cl\nfrom sitecustomize import name, wheel\ncontext = cl.Context([wheel])\n"
    settings = {"PYTHONPATH": path, "CKW_CACHE_DIR": tmp_path, "POCL_CACHE_DIR": tmp_path / "pocl"}
    return lambda code: run_python(prelude + code, **settings, PYOPENCL_NO_CACHE=1)


def test_an_unknown_cpu_in_the_callers_context_and_in_the_probe(on_unknown_cpu):
    code = """
from ckw_py.runtime.driver.build import build
try:
    build(context, wheel, "kernel void empty() {}", ())
except ckw.CkwError as error:
    print(error)
run = ckw.Device(cl.CommandQueue(context)).compile(pickle.load(open(sys.argv[1], "rb")))
print(run(np.ones((1, 4), np.float32), 2))
"""
    output = on_unknown_cpu(code)
    assert "unknown target CPU 'generic'" in output
    assert "[[3. 3. 3. 3.]]" in output


def test_the_compiler_takes_each_name_for_its_own_instructions_and_no_cache_mixes_them(on_unknown_cpu):
    macros = {"ssse3": "SSSE3", "sse4_1": "SSE4_1", "avx": "AVX", "f16c": "F16C", "fma4": "FMA4", "fma": "FMA"}
    macros |= {"avx2": "AVX2", "bmi2": "BMI2", "avx512vl": "AVX512VL", "avx512_vnni": "AVX512VNNI"}
    source = "".join(f"#ifdef __{macro}__\nkernel void has_{flag}() {{}}\n#endif\n" for flag, macro in macros.items())
    source += "kernel void has_sse2() {}"
    code = f"""
from ckw_py.runtime.driver import build, probe
identities = set()
for cpu in {[name.encode() for *_, name in CHOICES]}:
    name.value = cpu
    identities.add(probe.identity(wheel))
    print(build.build_cached(context, wheel, {source!r}, ()).get_info(cl.program_info.KERNEL_NAMES))
assert len(identities) == {len(CHOICES)}
"""
    lines = [line for line in on_unknown_cpu(code).splitlines() if line.startswith("has_")]
    for line, (flags, _, name) in zip(lines, CHOICES, strict=True):
        assert set(line.replace("has_", "").split(";")) == set(flags.split()) & {"sse2", *macros}, name
