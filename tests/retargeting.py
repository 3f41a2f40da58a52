"""Runs the code of other targets on the device at hand."""

from dataclasses import replace
from string import Template

import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py.opencl.preamble import Preamble
from ckw_py.targets.capabilities import Capabilities
from ckw_py.templates import templates

_RELAY_COUNTS = """
static inline uint ckw_count(__global uint *count, uint total) {
    const uint before = atomic_inc(count);
    if (before == total - 1) atomic_xchg(count, 0);
    return before;
}
static inline void ckw_release(__global uint *count, uint total) { ckw_count(count, total); }
static inline void ckw_await(__global uint *count, uint least) { while (atomic_add(count, 0) < least); }
"""


def emitting_for(device, **changes):
    """The same device and context, with the plans and the code of a target that differs in this way."""
    other = ckw.Device(cl.CommandQueue(device.queue.context, device.queue.device))
    other._session.target = replace(device.target, **changes)
    return other


def as_phone(device):
    """A GPU that prefers images, as Mali and Adreno do."""
    return emitting_for(device, kind="gpu", cuda_arch=0, prefers_images=True, real_local_memory=False)


def with_relays(device, monkeypatch):
    """Itself if it has them. A CPU runs each group to its end, which lets it pose as a GPU that has."""
    if device.target.capabilities.relays:
        return device
    if device.target.kind != "cpu":
        pytest.skip("its groups may not wait for each other")
    capabilities = Capabilities(helpers={"relay_counts": Template(_RELAY_COUNTS)})
    monkeypatch.setattr(ckw.Target, "capabilities", capabilities)
    # PoCL 3 needs a leg's work-items to meet before they leave its branch. See ir/passes/hoist.py.
    sections = templates("relay.cl")
    monkeypatch.setitem(sections, "call", Template(sections["call"].template + ' __asm__ volatile("");'))
    return emitting_for(device, kind="gpu", max_group_size=256, compute_units=16, sub_group_shuffles=False)


def hide_instructions(monkeypatch, names):
    """From the preprocessor, as on an older CPU."""
    written_out, hidden = Preamble.written_out, [f"#undef __{name}__" for name in names]
    monkeypatch.setattr(Preamble, "written_out", lambda self, code: [*hidden, *written_out(self, code)])
