"""A bad call gets an error that names the argument, and writes nothing."""

import dataclasses
import re
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.lib.stride_tricks import as_strided

import ckw_py as ckw
from ckw_py.errors import ArgumentError, BuildError, LimitError, OutOfBoundsError
from ckw_py.runtime.driver.build import build

from . import kernels


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": ones(2, 4, dtype=np.float64)}, "'a' has type float64, but must have f32"),
        ({"a": ones(2, 4, dtype=">f4")}, "'a' has type >f4"),
        ({"a": ones(8)}, "'a' has shape (8,), of rank 1, but must have rank 2: (M, N)"),
        ({"a": ones(2, 5)}, "N is 5 on axis 1 of 'a', but 4 on axis 1 of 'c'"),
        ({"a": [[1.0] * 4] * 2}, "'a' must be a NumPy array"),
        ({"a": np.ma.ones((2, 4), np.float32)}, "'a' is a masked array"),
        ({"a": None}, "shift needs the argument 'a'"),
        ({"b": 1}, "shift takes (a, by, c), and has no argument 'b'"),
        ({"by": "1"}, "'by' must be a number"),
        ({"by": 1j}, "'by' must be a number"),
        ({"by": ones(2)}, "'by' must be a number"),
        ({"c": np.broadcast_to(ones(2, 4), (2, 4))}, "'c' is written, but is read-only"),
        ({"c": as_strided(ones(8), (2, 4), (0, 4))}, "'c' is written, but its strides"),
        ({"c": as_strided(ones(8), (2, 4), (12, 4))}, "'c' is written, but its strides"),
    ],
)
def test_bad_argument(shift, change, message):
    arguments = {"a": ones(2, 4), "by": 1, "c": ones(2, 4)} | change
    with pytest.raises(ArgumentError, match=re.escape(message)):
        shift(**arguments)
    assert (arguments["c"] == 1).all()


def test_bad_argument_list(shift):
    a = ones(2, 4)
    with pytest.raises(ArgumentError, match="needs the argument 'by'"):
        shift(a)
    with pytest.raises(ArgumentError, match="got 'a' twice"):
        shift(a, a=a, by=1)
    with pytest.raises(ArgumentError, match="got 4 arguments"):
        shift(a, 1, a, a)


def test_bad_device_array(device, shift):
    queue, a = device.queue, ones(2, 4)
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 40)
    read_only = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 40)
    for message, c in {
        "'c' belongs to another OpenCL context": cla.Array(cl.Context([queue.device]), a.shape, a.dtype),
        "'c' is misaligned": cla.Array(queue, a.shape, a.dtype, data=buffer, offset=2),
        "'c' reaches from byte 12 to 44": cla.Array(queue, a.shape, a.dtype, data=buffer, offset=12),
        "'c' reaches from byte -16": cla.Array(queue, a.shape, a.dtype, data=buffer, strides=(-16, 4)),
        "'c' is written, but is read-only": cla.Array(queue, a.shape, a.dtype, data=read_only),
    }.items():
        with pytest.raises(ArgumentError, match=message):
            shift(a, 1, c)


def test_outputs_that_overlap(device, split):
    for both in (ones(8, dtype=np.int32), cla.to_device(device.queue, ones(8, dtype=np.int32))):
        split(np.zeros(4, np.int32), both[:4], both[4:])
        with pytest.raises(ArgumentError, match="'total' is written, and overlaps 'twice'"):
            split(ones(4, dtype=np.int32), both[:4], both[3:7])
        assert (both.get() if isinstance(both, cla.Array) else both).tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("extra", "length", "message"),
    [
        (101, 104, "extra must be at most 100, where extra = 101"),
        (1, 5, "'c' has shape (5,), but must have (N + extra) = (4,), where N = 3, extra = 1"),
        (-4, 1, "'c' would have a negative extent"),
        (1.5, 4, "'extra' has type i32, which cannot hold 1.5"),
        (2**31, 4, "'extra' has type i32, which cannot hold 2147483648"),
        (float("nan"), 4, "'extra' has type i32, which cannot hold nan"),
    ],
)
def test_formulas(device, extra, length, message):
    c = ones(length)
    with pytest.raises(ArgumentError, match=re.escape(message)):
        device.compile(kernels.prefix(init=-1.5))(ones(3), extra, c)
    assert (c == 1).all()


def test_dim_that_only_an_output_gives(device):
    with pytest.raises(ArgumentError, match="size of N; pass the output 'c'"):
        device.compile(kernels.resize())(ones(3))


def test_image_past_the_limit(device):
    width, height = device.target.max_image_shape
    run = device.compile(kernels.double_image())
    with pytest.raises(LimitError, match=f"'a' needs an image width of {width + 1} .* is {width}"):
        run(ones(1, 1, 4 * width + 1))
    with pytest.raises(LimitError, match=f"'a' needs an image height of {height + 2} .* is {height}"):
        run(ones(2, height // 2 + 1, 1))


def test_limits_of_another_target(device):
    def small(**limits):
        return ckw.Target(name="phone", **limits)

    kernel = kernels.shift()
    grouped = dataclasses.replace(kernel, launch=dataclasses.replace(kernel.launch, group=(32, 4)))
    with pytest.raises(LimitError, match="work-group of 128 items, but phone allows 64"):
        device.compile(grouped, fits=small(max_group_size=64))
    with pytest.raises(LimitError, match="needs fp64, which phone lacks"):
        device.compile(kernels.shift(ckw.f64), fits=small(fp64=False))
    with pytest.raises(LimitError, match="needs images, which phone lacks"):
        device.compile(kernels.double_image(), fits=small(max_image_shape=(0, 0)))
    with pytest.raises(LimitError, match="limit on phone is 2"):
        device.compile(kernels.double_image(), fits=small(max_image_shape=(2, 2)))(ones(1, 1, 9))
    with pytest.raises(LimitError, match="work-group of 1048576 items"):
        device.compile(dataclasses.replace(kernel, launch=dataclasses.replace(kernel.launch, group=(1024, 1024))))


def test_out_of_memory_leaves_the_device_working(device, shift):
    one = cla.to_device(device.queue, ones(1, 1))
    huge = cla.Array(device.queue, (2**18, 2**19), np.float32, data=one.base_data, strides=(0, 0))
    with pytest.raises(LimitError, match="out of device memory"):
        shift(huge, 1).finish()
    assert shift(one, 1).get().tolist() == [[2]]


def test_cpu_that_cannot_get_memory_raises(device, run_python):
    if device.target.kind != "cpu" or sys.platform != "linux":
        pytest.skip("limits the address space of a Linux process")
    code = """
import resource
run = shift()
import pyopencl.array
one = pyopencl.array.to_device(ckw.Device.default().queue, np.ones((1, 1), np.float32))
huge = pyopencl.array.Array(one.queue, (2**14, 2**14), one.dtype, data=one.data, strides=(0, 0))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29, resource.getrlimit(resource.RLIMIT_AS)[1]))
for a in (huge, np.broadcast_to(np.float32(1), huge.shape)):
    try:
        run(a, 1)
    except ckw.LimitError as error:
        print(error)
print(run(one, 1).get().item())
"""
    assert re.fullmatch("out of device memory: 'c' .*\nout of host memory: 'c' .*\n2.0\n", run_python(code))


def test_checked_build_reports_the_access(device):
    run = device.compile(kernels.resize(ckw.Edge.UNCHECKED), checked=True)
    with pytest.raises(OutOfBoundsError, match=r"kernels.py:\d+: the access to 'a' at \(3,\) is out of bounds"):
        run(ones(3), ones(4))
    assert run(ones(4), ones(4)).tolist() == [2] * 4


def test_build_failure_shows_the_source_line(device):
    source = "kernel void broken(global int* out) {\n    out[0] = no_such_name;\n}\n"
    with pytest.raises(BuildError, match=r"no_such_name.*\n +2 \|     out\[0\] = no_such_name;"):
        build(device.queue.context, device.queue.device, source, ())
