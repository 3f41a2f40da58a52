"""Brief kernels that share a launch, against onnxruntime."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.runtime.stretches import Stretch
from tests.retargeting import with_relays

from .building import Graph, assert_agree, reference
from .test_sessions import CARRY, cache, decoder, generate

f32 = np.float32


@pytest.fixture
def relaying(device, monkeypatch):
    return with_relays(device, monkeypatch)


def launched(prepared):
    """The functions of its latest network."""
    _, network = list(prepared._networks.values())[-1]
    return [kernel.function_name for x in network._commands if isinstance(x, Stretch) for kernel in x.kernels]


def layers(count, width):
    """Every group of a product reads what all groups of the one before wrote, in memory that is used again."""
    g = Graph()
    x = g.input(g.normal(1, width), "x")
    for _ in range(count):
        x = g.Tanh(g.MatMul(x, g.normal(width, width) / f32(np.sqrt(width))))
    return g.model(x), g


def test_each_leg_sees_the_one_before_in_run_after_run(relaying):
    model, g = layers(3, 96)
    prepared = ckw.onnx.prepare(model, relaying)
    for _ in range(4):
        inputs = {"x": g.normal(1, 96)}
        assert_agree(prepared.run(inputs), reference(model, inputs))
    assert launched(prepared) == ["relay"]
    assert [(row.name, row.launches) for row in prepared.profile(inputs)] == [("matvec", 3)]


def test_legs_with_other_groups_and_axes_at_any_size(relaying):
    g = Graph()
    x = g.input(f32(0), "x", [3, "rows", 37])
    turned = g.Transpose(g.Softmax(x), perm=[1, 2, 0])
    picked = g.Gather(g.CumSum(turned, np.int64(0)), np.int64([5, 0, 36]), axis=1)
    model = g.model(g.ReduceMax(picked, [0]), g.Sub(x, g.ReduceMean(x, [1])), g.Neg(turned))
    prepared = ckw.onnx.prepare(model, relaying)
    for rows in 17, 32, 23:
        data = g.normal(3, rows, 37)
        expected = reference(model, {"x": data})
        assert_agree(prepared.run(data), expected)
        padded = pyopencl.array.to_device(relaying.queue, np.append(np.zeros(64, f32), data))
        assert_agree([each.get() for each in prepared.run(padded[64:].reshape(data.shape))], expected)
    assert "relay" in launched(prepared)


def test_sessions_take_turns_and_survive_a_bad_index(relaying):
    prepared, model = ckw.onnx.prepare(decoder(), relaying), decoder()
    sessions = [prepared.session(CARRY) for _ in range(2)]
    states = [generate(session, model, cache(40 + n), [1, 1]) for n, session in enumerate(sessions)]
    for n in 0, 1, 1, 0:
        with pytest.raises(ckw.OutOfBoundsError):
            sessions[n].run(np.int64([[20]]))
        states[n] = generate(sessions[n], model, states[n], [1], is_started=True)
    assert "relay" in launched(prepared)


def test_a_queue_out_of_order_has_none(relaying):
    """Two runs could use the counts at once."""
    queue = cl.CommandQueue(
        relaying.queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    )
    (model, g), device = layers(3, 96), ckw.Device(queue)
    device._session.target = relaying.target
    prepared = ckw.onnx.prepare(model, device)
    assert_agree(prepared.run(g.inputs), reference(model, g.inputs))
    assert launched(prepared) == ["matvec"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("width", [200, 1024, 3000])
def test_no_leg_reads_stale_memory_while_another_queue_fills_the_card(relaying, width):
    (model, g), other = layers(14, width), ckw.Device(cl.CommandQueue(relaying.queue.context))
    prepared, busy = ckw.onnx.prepare(model, relaying), pyopencl.array.zeros(other.queue, 2**26, f32)
    inputs = [{"x": g.normal(1, width)} for _ in range(3)]
    firsts = [prepared.run(each)[0] for each in inputs]
    assert_agree(firsts, [reference(model, each)[0] for each in inputs], 1e-4)
    for number in range(2000):
        if number % 2:
            ckw.ops.gelu(busy, out=busy, device=other)
            other.queue.flush()
        assert (prepared.run(inputs[number % 3])[0] == firsts[number % 3]).all()
    assert "relay" in launched(prepared)
