"""Arrays of every layout, on the host and on the device, give NumPy's results and touch nothing else."""

import mmap
import tracemalloc

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import ckw_py as ckw
from ckw_py.runtime.driver import pocl

from . import kernels

VIEWS = {
    "whole": lambda x: x,
    "offset": lambda x: x[1:4, 1:8],
    "row gaps": lambda x: x[::2, :8],
    "column gaps": lambda x: x[:, 1::3],
    "transposed": lambda x: x.T,
    "rows reversed": lambda x: x[::-1],
    "all reversed": lambda x: x[::-2, ::-1],
    "one row": lambda x: x[2:3],
    "one column": lambda x: x[:, 5:6],
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[:, :0],
}


def numbers(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def device_view(base, host_base, host_view):
    """The part of `base` that `host_view` is of `host_base`."""
    offset = host_view.ctypes.data - host_base.ctypes.data
    placement = {"data": base.base_data, "offset": offset, "strides": host_view.strides, "events": base.events}
    return cla.Array(base.queue, host_view.shape, base.dtype, **placement)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_numpy_views(shift, view):
    a, canvas = numbers(6, 12), np.full((6, 12), -7, np.float32)
    a.flags.writeable = False
    expected, c = canvas.copy(), view(canvas)
    view(expected)[...] = view(a) + 0.5
    assert shift(view(a), 0.5, c) is c
    assert_array_equal(canvas, expected)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_device_views(device, shift, view):
    a, expected = numbers(6, 12), np.full((6, 12), -7, np.float32)
    source, canvas = cla.to_device(device.queue, a), cla.to_device(device.queue, expected)
    view(expected)[...] = view(a) + 0.5
    shift(device_view(source, a, view(a)), 0.5, device_view(canvas, a, view(a)))
    assert_array_equal(canvas.get(), expected)


def test_broadcast_input(shift):
    a = np.broadcast_arrays(numbers(1, 5), numbers(3, 1))
    for each in a:
        assert_array_equal(shift(each, 1), each + 1)


def test_fields_of_packed_records(shift):
    records = np.zeros((3, 5), [("tag", "u1"), ("a", "f4"), ("c", "f4")])
    records["tag"], records["a"] = 9, numbers(3, 5)
    shift(records["a"], 1, records["c"])
    assert_array_equal(records["c"], numbers(3, 5) + 1)
    assert_array_equal(records["a"], numbers(3, 5))
    assert (records["tag"] == 9).all()


def test_numpy_array_at_an_odd_address(shift):
    a = np.zeros(65, np.uint8)[1:].view(np.float32).reshape(2, 8)
    a[...] = numbers(2, 8)
    assert_array_equal(shift(a, 1, a), numbers(2, 8) + 1)


def test_omitted_outputs_follow_the_arguments(device, split):
    a = numbers(7, dtype=np.int32)
    total, twice = split(a, np.ones(7, np.int32))
    assert type(twice) is np.ndarray
    assert_array_equal([total, twice], [a + 1, 2 * a])
    total, twice = split(cla.to_device(device.queue, a), total)
    assert type(twice) is cla.Array
    assert_array_equal([total, twice.get()], [2 * a + 1, 2 * a])


def test_empty_arrays_give_an_empty_result(device, shift):
    assert shift(np.empty((0, 4), np.float32), 1).shape == (0, 4)
    assert shift(cla.empty(device.queue, (0, 4), np.float32), 1).get().shape == (0, 4)


def test_empty_input_still_launches(device):
    run = device.compile(kernels.resize())
    for a in (np.empty(0, np.float32), cla.empty(device.queue, 0, np.float32)):
        assert run(a, np.full(3, np.nan, np.float32)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: x[:-1], lambda x: x[1:]),
        (lambda x: x[::-1], lambda x: x),
        (lambda x: x.T, lambda x: x),
        (lambda x: x[:, ::2], lambda x: x[:, 1::2]),
        (lambda x: x[:, :-1], lambda x: x[:, 1:]),
    ],
)
def test_input_that_overlaps_the_output_is_read_first(device, shift, source, target):
    x, expected = numbers(12, 12), numbers(12, 12)
    on_device = cla.to_device(device.queue, x)
    target(expected)[...] = source(x) + 1000
    shift(device_view(on_device, x, source(x)), 1000, device_view(on_device, x, target(x)))
    shift(source(x), 1000, target(x))
    assert_array_equal(x, expected)
    assert_array_equal(on_device.get(), expected)


def test_overlap_is_seen_through_sub_buffers(device, shift):
    row = device.queue.device.mem_base_addr_align // 32
    x = numbers(5, row)
    whole = cla.to_device(device.queue, x)
    tail = cla.Array(device.queue, (4, row), x.dtype, data=whole.base_data.get_sub_region(4 * row, 16 * row))
    shift(whole[:4], 0.5, tail)
    assert_array_equal(tail.get(), x[:4] + 0.5)


def test_interleaved_outputs_do_not_overlap(split):
    both = np.ones(10, np.int32)
    split(numbers(5, dtype=np.int32), both[::2], both[1::2])
    assert both.tolist() == [1, 0, 2, 2, 3, 4, 4, 6, 5, 8]


@pytest.mark.parametrize("start", [0, 1, 2])
def test_buffer_over_host_memory_at_any_alignment(device, shift, start):
    memory = numbers(40)[start : start + 32]
    buffer = cl.Buffer(device.queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    a = cla.Array(device.queue, (2, 16), np.float32, data=buffer)
    assert_array_equal(shift(a, 1).get(), memory.reshape(2, 16) + 1)


def test_shared_virtual_memory(device, shift):
    if not cl.characterize.has_coarse_grain_buffer_svm(device.queue.device):
        pytest.skip("the device has no SVM")
    x = numbers(4, 8)
    svm = cl.tools.SVMAllocator(device.queue.context, 0, queue=device.queue)
    for allocator in (svm, None, svm, svm):  # Each array is freed before the next launch.
        a = cla.to_device(device.queue, x, allocator=allocator)
        shift(a[:3], 1, a[1:])
        assert_array_equal(a.get(), [x[0], *(x[:3] + 1)])
        del a
        device.queue.finish()


def test_unwritten_elements_are_kept_or_initialised(device):
    a = numbers(3)
    assert device.compile(kernels.prefix())(a, 2, np.full(5, 9, np.float32)).tolist() == [0, 1, 2, 9, 9]
    run = device.compile(kernels.prefix(init=-1.5))
    assert run(a, 1).tolist() == [0, 1, 2, -1.5]
    assert run(a[:0], 2).tolist() == [-1.5, -1.5]
    canvas = cla.to_device(device.queue, np.full(8, 9, np.float32))
    run(a, 1, canvas[::2])
    assert canvas.get().tolist() == [0, 9, 1, 9, 2, 9, -1.5, 9]
    launch = run.bind(cla.to_device(device.queue, a), 2, canvas[2:7])
    for _ in range(2):
        canvas.set(np.full(8, 9, np.float32))
        launch()
        assert canvas.get().tolist() == [9, 9, 0, 1, 2, -1.5, -1.5, 9]


def test_offsets_past_32_bits(device):
    memory = np.frombuffer(mmap.mmap(-1, 2**32 + 4), np.uint8)  # Pages that are not touched cost nothing.
    view = as_strided(memory, (5, 4), (2**30, 1))
    a = numbers(5, 4, dtype=np.uint8)
    run = device.compile(kernels.shift(ckw.u8))
    run(a, 7, view)
    assert [memory[0], memory[2**31], memory[2**32 + 3]] == [7, 15, 26]
    assert_array_equal(run(view[::-1], 1), a[::-1] + 8)


def test_device_offset_past_31_bits(device):
    if device.queue.device.max_mem_alloc_size < 2**31 + 64:
        pytest.skip("the device allows no buffer this large")
    buffer = cl.Buffer(device.queue.context, cl.mem_flags.READ_WRITE, 2**31 + 64)
    view = cla.Array(device.queue, (3, 4), np.uint8, data=buffer, strides=(2**30, 1))
    device.compile(kernels.shift(ckw.u8))(numbers(3, 4, dtype=np.uint8), 7, view)
    found = np.empty(4, np.uint8)
    cl.enqueue_copy(device.queue, found, buffer, src_offset=2**31)
    assert found.tolist() == [15, 16, 17, 18]


def test_a_cpu_works_on_numpy_memory_itself(device, shift):
    if device.target.kind != "cpu":
        pytest.skip("only a CPU shares the host's memory")
    # Only PoCL is known to leave the gaps in an output alone.
    a, c = (np.ones((512, n), np.float32)[:, :512] for n in (1024, 1024 if pocl.is_pocl(device.queue.device) else 512))
    shift(a, 1, c)
    tracemalloc.start()
    launch = shift.bind(a, 2, c)
    launch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 10
    assert not launch._schedule.buffers
    assert (c == 3).all()


def test_bfloat16_with_a_scalar_in_f32(device):
    a = numbers(2, 5, dtype=ml_dtypes.bfloat16)
    c = device.compile(kernels.shift(ckw.bf16))(a[::-1], 0.3)
    assert c.dtype == a.dtype
    assert_array_equal(c, (a[::-1].astype(np.float32) + np.float32(0.3)).astype(a.dtype))


def test_scalars_keep_their_bits_from_call_to_call(shift):
    a = np.full((1, 4), -0.0, np.float32)
    for by in (0.0, -0.0, 0, True, np.float32(1.23456789), np.array(2.5), np.inf, 1e300):
        with np.errstate(over="ignore"):
            assert shift(a, by).tobytes() == (a + np.float32(by)).tobytes()


def test_any_name_will_do(device):
    run = device.compile(kernels.shift(names=("self", "queue", "two words")))
    c = np.zeros((1, 4), np.float32)
    run.bind(self=numbers(1, 4), queue=1, **{"two words": c})()
    assert c.tolist() == [[1, 2, 3, 4]]
    assert run(self=c, queue=1).tolist() == [[2, 3, 4, 5]]


@pytest.mark.parametrize("dtype", [ckw.f32, ckw.f16])
def test_images_from_arrays(device, dtype):
    run = device.compile(kernels.double_image(dtype))
    for width in (1, 4, 7):
        a = numbers(2, 3, width, dtype=dtype.dtype)
        assert_array_equal(run(a[:, ::-1]), 2 * a[:, ::-1])
        assert_array_equal(run(cla.to_device(device.queue, a)).get(), 2 * a)
    assert run(a[:0]).shape == (0, 3, 7)


def test_images_passed_as_they_are(device):
    run = device.compile(kernels.double_image())
    a = numbers(2, 3, 8)
    texel = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    image = cl.create_image(device.queue.context, cl.mem_flags.READ_WRITE, texel, (2, 6))
    assert run(a, image) is image
    assert_array_equal(run(image, np.empty((2, 3, 7), np.float32)), 4 * a[..., :7])
    with pytest.raises(ckw.CkwError, match="6 rows do not settle"):
        run(image)
    with pytest.raises(ckw.CkwError, match="'a' is an image of 2x6 texels"):
        run(image, np.empty((2, 3, 9), np.float32))
