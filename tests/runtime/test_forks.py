"""A forked child gets an error, where it would wait for ever."""

import os

import pytest

from ckw_py.runtime.driver import discovery, pocl

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

IN_CHILD = """
import os, signal
import pyopencl as cl, pyopencl.array

def in_child(work):
    if not os.fork():
        signal.alarm(60)
        try:
            work()
            print("ran")
        except ckw.errors.DeviceError as error:
            print("refused" if "spawn" in str(error) else error)
        sys.stdout.flush()
        os._exit(0)  # As multiprocessing does. NVIDIA's driver would wait for ever to release the parent's objects.
    assert os.wait()[1] == 0
"""


def outcomes(run_python, device, code):
    settings = {"CKW_DEVICE": discovery.label(device.queue.device), "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    return run_python(IN_CHILD + code, **settings).split()


def test_before_and_after_first_use(run_python, device):
    code = """
from ckw_py.runtime.driver import discovery
in_child(shift)
discovery.installed()
in_child(ckw.Device.default)
run, device, x = shift(), ckw.Device.default(), np.ones((2, 4), np.float32)
queue = device.queue
on_device = cl.array.to_device(queue, x)
bound = run.bind(on_device, 2)
ckw.ops.tanh(x)
gate = cl.UserEvent(queue.context)
bound(wait_for=[gate])
for work in (shift, bound, lambda: run(x, 2), lambda: ckw.ops.tanh(x), lambda: ckw.Device(queue), ckw.Device.all):
    in_child(work)
in_child(lambda: device.target)
gate.set_status(cl.command_execution_status.COMPLETE)
assert bound.outputs.get().tolist() == [[3] * 4] * 2
"""
    assert outcomes(run_python, device, code) == ["ran", *["refused"] * 7, "ran"]


def test_after_the_callers_own_use_of_pocl(run_python, device):
    if not pocl.is_pocl(device.queue.device):
        pytest.skip("only PoCL's threads can be counted")
    code = "[platform.get_devices() for platform in cl.get_platforms()]\nin_child(shift)"
    assert outcomes(run_python, device, code) == ["refused"]
