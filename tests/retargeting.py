"""Runs the code of other targets on the device at hand."""

from dataclasses import replace

import pyopencl as cl

import ckw_py as ckw
from ckw_py.opencl.preamble import Preamble


def emitting_for(device, **changes):
    """The same device and context, with the plans and the code of a target that differs in this way."""
    other = ckw.Device(cl.CommandQueue(device.queue.context, device.queue.device))
    other._session.target = replace(device.target, **changes)
    return other


def as_phone(device):
    """A GPU that prefers images, as Mali and Adreno do."""
    return emitting_for(device, kind="gpu", cuda_arch=0, prefers_images=True, real_local_memory=False)


def hide_instructions(monkeypatch, names):
    """From the preprocessor, as on an older CPU."""
    written_out, hidden = Preamble.written_out, [f"#undef __{name}__" for name in names]
    monkeypatch.setattr(Preamble, "written_out", lambda self, code: [*hidden, *written_out(self, code)])
