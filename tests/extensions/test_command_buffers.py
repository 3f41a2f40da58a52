"""Networks that are replayed with cl_khr_command_buffer."""

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
import ckw_py.onnx
from ckw_py.runtime.driver.command_buffers import CommandBuffer, Refused
from tests.models.building import Graph, assert_agree, reference
from tests.retargeting import emitting_for


class Network:
    """Five launches of one kernel, of which the middle three touch only scratch memory."""

    def __init__(self, device):
        g = Graph()
        x = g.input(g.normal(3, 8), "x", ["rows", 8])
        for _ in range(5):
            x = g.CumSum(x, np.int64(1))
        self.device, self.normal, self.model = device, g.normal, g.model(x)
        self.prepared = ckw.onnx.prepare(self.model, device)

    def check(self, rows=3):
        inputs = {"x": self.normal(rows, 8)}
        assert_agree(self.prepared.run(inputs), reference(self.model, inputs))


@pytest.fixture
def network(device):
    if not device.target.command_buffers:
        pytest.skip(f"{device.target.name} lacks command buffers")
    return Network(emitting_for(device))


@pytest.fixture
def replays(monkeypatch):
    events, enqueue = [], CommandBuffer.enqueue
    monkeypatch.setattr(CommandBuffer, "enqueue", lambda *arguments: events.append(enqueue(*arguments)) or events[-1])
    return events


def test_runs_after_the_first_are_replayed_with_their_own_inputs(network, replays):
    # Other rows take other scratch memory, and a network holds on to that of its latest run alone.
    for rows, replayed in (3, 0), (3, 1), (3, 2), (4, 2), (4, 3), (3, 3), (3, 4):
        network.check(rows)
        assert len(replays) == replayed


def test_other_scratch_memory_is_recorded_afresh(network, replays):
    for _ in range(2):
        network.check()
    pool = network.device._session.pool
    taken = [pool.allocate(96) for _ in range(pool.held_blocks)]
    for each in taken:
        pyopencl.enqueue_fill_buffer(network.device.queue, each, np.uint8(7), 0, 96)
    for _ in range(2):
        network.check()
    assert len(replays) == 2 and taken
    for each in taken:
        assert (pyopencl.array.Array(network.device.queue, 96, np.uint8, data=each).get() == 7).all()


def test_runs_that_do_not_wait_for_each_other(network):
    inputs = [network.normal(3, 8) for _ in range(6)]
    arrays = [pyopencl.array.to_device(network.device.queue, each) for each in inputs]
    outputs = [network.prepared.run({"x": each})[0] for each in arrays]
    for x, y in zip(inputs, outputs, strict=True):
        assert_agree([y.get()], reference(network.model, {"x": x}))


def test_a_driver_that_refuses_to_record(network, replays, monkeypatch):
    def refuse(_):
        raise Refused

    monkeypatch.setattr(CommandBuffer, "finalize", refuse)
    for _ in range(3):
        network.check()
    assert not replays
