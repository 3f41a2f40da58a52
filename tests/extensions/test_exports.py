"""An export runs on a device with the extensions that it uses, and is refused on any other."""

from ctypes import c_uint64
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import export
from ckw_py.opencl.program import EXTENSIONS
from tests.export.harness import download, tensor, upload
from tests.export.spy import Spied
from tests.export.test_platforms import outcome
from tests.retargeting import emitting_for

FIELDS = "fp16", "sub_group_shuffles", "integer_dot_product"
NAMES = [EXTENSIONS[field][0] for field in FIELDS]
ROWS = np.random.default_rng(0).integers(-5, 5, (8, 4), np.int8)
LARGEST = np.float16([(ROWS.astype(np.int32) ** 2).sum(1).max()])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    w = ckw.KernelWriter("longest_row")
    x, y = w.input("x", ckw.i8, (8, 4)).sampler((1, 4)), w.output("y", ckw.f16, 1).sampler(1)
    w.launch(8, group=8)
    row, square = x.load((w.local_id(), 0)), w.var(w.constant([[0]], ckw.i32))
    square.mma(row, row.T)
    longest = w.group_reduce("max", square[0]).astype(ckw.f16)
    with w.when(w.local_id() == 0):
        y.store(0, longest)
    target = replace(ckw.Target.named("portable"), sub_group_size=8, **dict.fromkeys(FIELDS, True))
    return export.write(w.finish(), tmp_path_factory.mktemp("longest_row"), target=target)


@pytest.mark.parametrize("lacking", FIELDS)
def test_python_refuses(device, exported, lacking):
    with pytest.raises(ckw.LimitError, match=f"needs {lacking}, which"):
        emitting_for(device, **{field: field != lacking for field in FIELDS}).compile(export.load(exported))(ROWS)


@pytest.mark.c_tools
def test_c_refuses(device, exported):
    library = Spied(exported)
    exact = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.INF_NAN | cl.device_fp_config.DENORM

    def on(names, halves=exact, version="OpenCL 3.0 posed"):
        pose = {"TYPE": c_uint64(cl.device_type.GPU), "HALF_FP_CONFIG": c_uint64(halves), "VERSION": version}
        return outcome(library, device, EXTENSIONS=" ".join([*names, "cl_khr_subgroup_shuffle_relative"]), **pose)

    assert on(NAMES) == "accepted"
    for name in NAMES:
        assert f"needs {name}" in on(set(NAMES) - {name})
    assert "exact conversions" in on(NAMES, halves=exact - cl.device_fp_config.DENORM)
    assert on(NAMES, version="OpenCL 2.1 posed").startswith("UNSUPPORTED_DEVICE")


@pytest.mark.c_tools
def test_it_runs_on_a_device_that_has_them_all(device, exported):
    if not all(getattr(device.target, field) for field in FIELDS):
        pytest.skip(f"{device.target.name} lacks one")
    np.testing.assert_array_equal(device.compile(export.load(exported))(ROWS), LARGEST)
    library, y = Spied(exported).create(device), tensor(upload(device, 0 * LARGEST))
    library.enqueue(library.arguments(x=tensor(upload(device, ROWS)), y=y)).wait()
    np.testing.assert_array_equal(download(device, y.owner, np.float16), LARGEST)
