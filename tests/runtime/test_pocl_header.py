"""PoCL's wheel is given only the declarations that a kernel names."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.runtime.driver import build, pocl_header, pocl_wheel


@pytest.fixture
def queue(device):
    if not pocl_wheel.drives(device.queue.device):
        pytest.skip("needs PoCL's wheel")
    return device.queue


def run(queue, source):
    """What the kernel `k` stores, and whether the header was left out."""
    program = build.build(queue.context, queue.device, source, ())
    out = cl.array.empty(queue, 1, np.float32)
    cl.Kernel(program, "k")(queue, (1,), (1,), out.data)
    return out.get().item(), pocl_header.OPTION in program.get_build_info(queue.device, cl.program_build_info.OPTIONS)


@pytest.mark.parametrize(
    ("macros", "value", "expected"),
    [
        ("", "fmax(convert_float4((int4)(1, 2, 3, 4)), 2.5f).y + popcount((char)-1) + popcount(-1L)", (74.5, True)),
        ("", "__LINE__", (2, True)),
        ("#define JOIN(a, b) a##b", "JOIN(fm, ax)(1.0f, 3.0f)", (3, False)),
    ],
)
def test_a_source_means_what_it_does_with_the_whole_header(queue, macros, value, expected):
    assert run(queue, f"{macros}\nkernel void k(global float* out) {{ *out = {value}; }}") == expected


def test_every_declaration_can_be_given(queue):
    header = pocl_wheel.library_of(queue.device).parents[2] / pocl_header._HEADER
    names = " ".join(name for name in pocl_header._read(header) if name.isidentifier())
    assert run(queue, f"// {names}\nkernel void k(global float* out) {{ *out = sqrt(4.0); }}") == (2, True)


def test_an_error_quotes_the_sources_own_line_and_no_other(queue):
    with pytest.raises(ckw.BuildError) as error:
        run(queue, "kernel void k(global float* out) {\n*out = sqrt(out);\n}" + "\n// filler" * 2000)
    assert "2 | *out = sqrt(out);" in str(error.value) and "filler" not in str(error.value)
