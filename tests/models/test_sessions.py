"""Sessions and warming, against onnxruntime fed with its own outputs."""

import copy
import pickle

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.onnx import backend
from ckw_py.runtime.carried import Carried

from .building import Graph, assert_agree, reference
from .test_size_classes import work  # noqa: F401

f32, i64 = np.float32, np.int64
CARRY = {"keys": "past_keys", "values": "past_values"}


def decoder():
    """The keys come from an elementwise kernel and grow along their last axis. The values are a view of a gather."""
    g = Graph()
    ids = g.input(i64(0), "ids", ["batch", "tokens"])
    past_keys = g.input(f32(0), "past_keys", ["batch", 2, 8, "past"])
    past_values = g.input(f32(0), "past_values", ["batch", 2, "past", 8])
    x = g.Transpose(g.Gather(g.normal(20, 2, 8), ids), perm=[0, 2, 1, 3])
    g.Concat(past_keys, g.Tanh(g.Transpose(x, perm=[0, 1, 3, 2])), axis=3, outputs=["keys"])
    g.Concat(past_values, x, axis=2, outputs=["values"])
    g.MatMul(g.Softmax(g.MatMul(x, "keys")), "values", outputs=["y"])
    return g.model("keys", "y", "values")


def cache(length, batch=1):
    normal = np.random.default_rng(length).standard_normal
    return {"past_keys": normal((batch, 2, 8, length), f32), "past_values": normal((batch, 2, length, 8), f32)}


def generate(session, model, state, counts, carry=CARRY, is_started=False):
    """Checks each step, and returns the reference's state."""
    names = [each.name for each in model.graph.output]
    for step, count in enumerate(counts):
        ids = {"ids": np.random.default_rng(step).integers(0, 20, (len(next(iter(state.values()))), count))}
        expected = dict(zip(names, reference(model, ids | state), strict=True))
        outputs = session.run(ids if step or is_started else ids | state)
        assert_agree(outputs, [x for name, x in expected.items() if name not in carry])
        state = {carry[name]: expected[name] for name in carry}
    return state


@pytest.fixture(scope="module")
def prepared(device):
    return ckw.onnx.prepare(decoder(), device)


def test_a_cache_moves_only_when_it_outgrows_its_room(prepared, monkeypatch):
    moves, original = [], Carried.moved
    monkeypatch.setattr(Carried, "moved", lambda *a: moves.append(a[0].shape[2:]) or original(*a))
    session = prepared.session(CARRY)
    generate(session, decoder(), cache(60), [1] * 9)
    assert moves == [(8, 60), (60, 8), (8, 65), (65, 8)]
    assert (session.input_names, session.output_names) == (("ids",), ("y",))
    network = session._streak.network
    written = [x for step in network._plan.steps for x in step.bindings if getattr(x, "name", "") in step.written]
    # One launch for each cache, which writes one token's elements.
    assert [np.prod(x.shape) for x in written if x.name.startswith("input")] == [16, 16]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3])
def test_from_an_empty_cache_through_steps_of_any_length(prepared, batch):
    generate(prepared.session(CARRY), decoder(), cache(0, batch), [5, 1, 1, 1, 1, 30, 1, 0, 2])


def test_a_failed_step_keeps_the_cache_and_reset_drops_it(prepared):
    session, model = prepared.session(CARRY), decoder()
    with pytest.raises(ckw.OutOfBoundsError):
        session.run({"ids": i64([[20]])} | cache(62))
    state = generate(session, model, cache(62), [1])
    for _ in range(3):  # The last of these fails after the cache has moved.
        with pytest.raises(ckw.OutOfBoundsError):
            session.run(i64([[20]]))
        state = generate(session, model, state, [1], is_started=True)
    with pytest.raises(ckw.ArgumentError, match="'batch' is 2 in 'ids', but 1 in 'past_keys'"):
        session.run(i64([[1], [2]]))
    with pytest.raises(ckw.ArgumentError, match=r"'past_keys' is carried from the last run; call reset"):
        session.run({"ids": i64([[1]])} | state)
    generate(session, model, state, [1], is_started=True)
    session.reset()
    with pytest.raises(ckw.ArgumentError, match="needs the input 'past_keys'"):
        session.run({"ids": i64([[1]])})
    generate(session, model, cache(40), [1, 1])


def test_sessions_share_nothing_with_each_other_or_the_callers_arrays(prepared, device):
    model, state, ids = decoder(), cache(50), {"ids": i64([[3]])}
    padded = {
        name: pyopencl.array.to_device(device.queue, np.append(np.zeros(64, f32), x)) for name, x in state.items()
    }
    given = {name: x[64:].reshape(state[name].shape) for name, x in padded.items()}
    sessions = [prepared.session(CARRY) for _ in range(2)]
    keys, y, values = reference(model, ids | state)
    for session in sessions:
        assert_agree([session.run(ids | given)["y"].get()], [y])
    for name, array in given.items():
        assert (array.get() == state[name]).all()
        array.set(np.zeros_like(state[name]))
    for session in sessions:
        generate(session, model, {"past_keys": keys, "past_values": values}, [1, 1], is_started=True)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_session_refuses_to_be_copied(prepared, duplicate):
    with pytest.raises(TypeError, match="a session cannot be copied or pickled"):
        duplicate(prepared.session(CARRY))


def test_a_masked_cache_is_refused_by_its_name(prepared):
    inputs = {"ids": i64([[3]])} | cache(60)
    inputs["past_keys"] = np.ma.masked_less(inputs["past_keys"], 0)
    for runner in (prepared, prepared.session(CARRY)):
        with pytest.raises(ckw.ArgumentError, match="'past_keys' is a masked array"):
            runner.run(inputs)


def test_state_that_is_replaced_swapped_or_passed_through(device):
    g = Graph()
    ids, (a, b, c) = g.input(i64(0), "ids", [2, 1]), (g.input(g.normal(2, 4), name) for name in "abc")
    g.Add(g.Mul(b, c), g.Cast(ids, to=1), outputs=["new_a"])
    model = g.model(g.Identity("new_a"), "new_a", *g.Identity(a, outputs=["new_b"]), *g.Identity(c, outputs=["new_c"]))
    carry = {f"new_{name}": name for name in "abc"}
    session = ckw.onnx.prepare(model, device).session(carry)
    generate(session, model, {name: g.inputs[name] for name in "abc"}, [1] * 4, carry)


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (["keys"], "must be a dict"),
        ({"past_keys": "keys"}, "no output 'past_keys'"),
        ({"keys": "old"}, "no input 'old'"),
        ({"keys": "past_keys", "values": "past_keys"}, "both 'keys' and 'values' feed"),
        ({"y": "ids"}, "'y' is f32, and cannot feed 'ids', which is i64"),
    ],
)
def test_a_wrong_carry_is_refused(prepared, carry, message):
    with pytest.raises(ckw.ArgumentError, match=message):
        prepared.session(carry)


@pytest.mark.parametrize("session_first", [True, False])
def test_nothing_is_planned_or_built_after_warming(device, work, session_first):  # noqa: F811
    model = decoder()
    prepared = ckw.onnx.prepare(model, device)
    if session_first:
        prepared.session(CARRY)
    prepared.warm(past=range(60, 70))
    session = prepared.session(CARRY)
    assert work.count("plan") == 4
    work.clear()
    inputs = generate(session, model, cache(60), [1] * 9) | {"ids": i64([[7]])}
    assert_agree(prepared.run(inputs), reference(model, inputs))
    assert not work


def test_warming_takes_unnamed_dims_functions_and_settings(device, work, monkeypatch):  # noqa: F811
    monkeypatch.setattr(backend, "_NETWORKS_KEPT", 1)
    g = Graph()
    x, y, shape = g.input(f32(0), "x", [None]), g.input(f32(0), "y", ["n + 1"]), g.input(i64([-1]), "shape")
    model = g.model(g.Add(g.Reshape(x, shape), g.Slice(y, i64([1]), i64([1000]))))
    prepared = ckw.onnx.prepare(model, device)
    with pytest.raises(ckw.ArgumentError, match="contents of the input 'shape', so give warm an array"):
        prepared.warm()
    with pytest.raises(ckw.ArgumentError, match=r"at \{'x\[0\]': 5, 'n \+ 1': 4\}: Add"):
        prepared.warm(shape=i64([-1]), **{"x[0]": 5, "n + 1": 4})
    prepared.warm(shape=i64([-1]), **{"x[0]": range(30, 36), "n + 1": lambda dims: dims["x[0]"] + 1})
    work.clear()
    for n in range(30, 36):
        inputs = {"x": g.normal(n), "y": g.normal(n + 1), "shape": i64([-1])}
        assert_agree(prepared.run(inputs), reference(model, inputs))
    assert not work


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"length": 3}, r"no free dim 'length'; its free dims are \['batch', 'tokens', 'past'\]"),
        ({"tokens": [1, -1]}, "whole numbers from 0 up, not -1"),
        ({"tokens": 2.5}, "not 2.5"),
        ({"tokens": np.array(-2)}, "from 0 up, not -2"),
        ({"tokens": range(0)}, "no values"),
        ({"tokens": range(4096), "past": range(4096)}, "at most 4,194,304 combinations"),
    ],
)
def test_wrong_dims_are_refused(prepared, dims, message):
    with pytest.raises(ckw.CkwError, match=message):
        prepared.warm(**dims)
