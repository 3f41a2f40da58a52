"""For any arrays, the C launcher and Python's choose the same variant, work-items, group and numbers."""

import ctypes

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from retargeting import emitting_for

import ckw_py as ckw
from ckw_py import export
from ckw_py.runtime.driver.build import Function
from tests.cases import slow

from .harness import tensor
from .spy import Spied

pytestmark = pytest.mark.c_tools
ELEMENTS = 2**24


def rows_of_pixels():
    w = ckw.KernelWriter("rows_of_pixels")
    x = w.input("x", ckw.f32, ("H", "W", "C")).sampler((2, 4), collapse=True)
    y = w.output("y", ckw.f32, ("H", "W", "C")).sampler((2, 4), collapse=True)
    w.launch((w.dim("C"), w.dim("W"), w.dim("H")))
    origin = w.global_id(2) * w.dim("W") + w.global_id(1), 4 * w.global_id(0)
    y.store(origin, x.load(origin))
    return w.finish()


@pytest.fixture(scope="module", params=[("cpu", 2), slow(("gpu", 3)), ("gpu", 132)], ids=str)
def launchers(request, device, tmp_path_factory):
    kind, units = request.param
    library = Spied(manifest := export.write(rows_of_pixels(), tmp_path_factory.mktemp("same"), target="portable"))
    with library.posing(
        TYPE=ctypes.c_uint64(getattr(cl.device_type, kind.upper())), MAX_COMPUTE_UNITS=ctypes.c_uint(units)
    ):
        library.create(device)
    ctypes.c_int.in_dll(library.code, "skips_launches").value = 1
    buffers = [cl.Buffer(device.queue.context, cl.mem_flags.READ_WRITE, 4 * ELEMENTS) for _ in "xy"]
    # A program that was built from a cached binary does not know its source.
    sources, build = {}, Function.__init__

    def remember(self, context, device, source, *rest):
        sources[self] = source
        build(self, context, device, source, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Function, "__init__", remember)
        # C takes every GPU's sub-groups to have the usual size.
        posing = emitting_for(device, kind=kind, compute_units=units, sub_group_size=ckw.Target.sub_group_size)
        run = posing.compile(export.load(manifest))
        yield library, run, buffers, sources
    library.release()


extents = st.sampled_from([1, 2, 3, 4, 8, 31, 32, 33, 100])
# An offset, and for each axis from the last a gap after what it steps over, and a direction.
placements = st.tuples(
    st.sampled_from([0, 1, 4]), *[st.tuples(st.sampled_from([0, 0, 0, 1, 4]), st.sampled_from([1, 1, 1, -1]))] * 3
)


def placed(shape, placement):
    offset, *axes = placement
    strides, reach = [], 1
    for extent, (gap, direction) in zip(reversed(shape), axes, strict=True):
        strides.insert(0, (reach + gap) * direction)
        offset += (extent - 1) * (reach + gap) * (direction < 0)
        reach = (reach + gap) * extent
    return offset, tuple(strides)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(shape=st.tuples(extents, extents, extents), both=st.tuples(placements, placements))
def test_both_launchers_make_one_choice(device, launchers, shape, both):
    library, run, buffers, sources = launchers
    views = [(buffer, *placed(shape, each)) for buffer, each in zip(buffers, both, strict=True)]
    x, y = (tensor(*each) for each in views)
    library.enqueue(library.arguments(**dict(zip("HWC", shape, strict=True)), x=x, y=y)).wait()
    arrays = [
        pyopencl.array.Array(
            device.queue, shape, np.float32, data=memory, offset=4 * at, strides=[4 * n for n in strides]
        )
        for memory, at, strides in views
    ]
    (command,) = run.bind(*arrays)._schedule.commands
    (call,) = getattr(command, "calls", [command])

    def seen(name, kind, count):
        return tuple((kind * count).in_dll(library.code, name))

    ours = cl.Kernel.from_int_ptr(library.pointer("last_kernel"))
    assert ours.program.source == sources[call.function]
    assert (seen("last_items", ctypes.c_size_t, 3), seen("last_group", ctypes.c_size_t, 3)) == (call.items, call.group)
    passed = seen("last_arguments", ctypes.c_uint64, 64)
    assert [passed[at] for at, _ in call.numbers] == [int.from_bytes(data, "little") for _, data in call.numbers]
