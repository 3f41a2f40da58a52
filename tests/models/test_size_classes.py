"""One plan serves a range of sizes, and agrees with onnxruntime at each."""

import numpy as np
import pyopencl.array
import pytest
from onnx import numpy_helper

import ckw_py as ckw
from ckw_py.onnx.model import Model
from ckw_py.onnx.operators import OPERATORS, Operator
from ckw_py.runtime.driver import build
from ckw_py.sizes import any_free
from tests.cases import slow

from .building import Graph, assert_agree, reference

i64 = np.int64


def extent(g, x, axis):
    return g.Gather(g.Shape(x), i64(axis))


def encoder(g):
    ids, mask = g.input(i64(0), dims=["batch", "length"]), g.input(np.float32(0), dims=["batch", "length"])
    places = g.Range(i64(0), extent(g, ids, 1), i64(1))
    x = g.Add(g.Gather(g.normal(50, 16), ids), g.Gather(g.normal(200, 16), places))
    heads = g.Concat(g.Shape(ids), i64([2, -1]), axis=0)
    q, k, v = (g.Transpose(g.Reshape(g.MatMul(x, g.normal(16, 16)), heads), perm=[0, 2, 1, 3]) for _ in "qkv")
    scores = g.Add(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.05), g.Unsqueeze(mask, i64([1, 2])))
    y = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3]), g.Shape(x))
    y = g.LayerNormalization(g.Add(x, y), g.normal(16))
    return [y], lambda n: [g.random.integers(0, 50, (2, n)), g.normal(2, n)]


def square_scores(g):
    x = g.input(np.float32(0), dims=[3, "length", 8])
    weights = g.Softmax(g.Trilu(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), upper=0))
    return [g.MatMul(weights, x), g.ReduceMean(weights, i64([1])), g.ArgMax(weights, axis=2)], lambda n: [
        g.normal(3, n, 8)
    ]


def growing_cache(g):
    past, new = g.input(np.float32(0), dims=[1, 2, "past", 8]), g.input(np.float32(0), dims=[1, 2, 1, 8])
    present = g.Concat(past, new, axis=2)
    last = g.Gather(present, g.Sub(extent(g, present, 2), i64(2)), axis=2)
    return [present, last, g.Slice(present, i64([-3]), i64([2**62]), i64([2]))], lambda n: [
        g.normal(1, 2, n, 8),
        g.normal(1, 2, 1, 8),
    ]


def lengths_as_numbers(g):
    x = g.input(np.float32(0), dims=["length"])
    half = g.Div(g.Shape(x), i64([2]))
    padded = g.Pad(x, g.Concat(half, i64([1]), axis=0))
    return [g.Div(g.CumSum(padded, i64(0)), g.Cast(extent(g, x, 0), to=1)), g.Add(g.Shape(x), half)], lambda n: [
        g.normal(n)
    ]


def feature_maps(g):
    x = g.input(np.float32(0), dims=[1, 4, "height", 9])
    y = g.Relu(g.Conv(x, g.normal(16, 4, 3, 3), pads=[1] * 4))
    y = g.Conv(g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), g.normal(16, 1, 3, 3), group=16, pads=[1] * 4)
    return [y, g.GlobalAveragePool(y)], lambda n: [g.normal(1, 4, n, 9)]


def resized(g):
    x = g.input(np.float32(0), dims=[1, 2, "height", 3])
    return [g.Resize(x, "", np.float32([1, 1, 1.5, 1]), mode="linear")], lambda n: [g.normal(1, 2, n, 3)]


def prepared_with(family, device):
    g = Graph()
    outputs, make_inputs = family(g)
    model = g.model(*outputs)
    for each in model.graph.output:
        each.ClearField("type")
    return model, ckw.onnx.prepare(model, device), lambda n: dict(zip(g.inputs, make_inputs(n), strict=True))


@pytest.fixture
def work(monkeypatch):
    """The plans and the builds so far."""
    done = []
    for owner, name, word in (Model, "network", "plan"), (build, "build_cached", "build"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, _f=original, _word=word, **k: done.append(_word) or _f(*a, **k))
    return done


@pytest.mark.parametrize(
    "family",
    [encoder, growing_cache, lengths_as_numbers, slow(square_scores), slow(feature_maps)],
)
def test_a_new_length_in_a_known_class_plans_and_builds_nothing(family, device, work):
    model, prepared, inputs_of = prepared_with(family, device)
    prepared.run(inputs_of(50))
    assert "plan" in work
    work.clear()
    for length in range(50, 56):
        assert_agree(prepared.run(inputs := inputs_of(length)), reference(model, inputs), 2e-5)
    assert not work


@pytest.mark.parametrize("family", [slow(encoder), growing_cache, lengths_as_numbers, resized])
def test_every_short_length(family, device):
    model, prepared, inputs_of = prepared_with(family, device)
    for length in [*range(2, 10), 16, 15]:
        assert_agree(prepared.run(inputs := inputs_of(length)), reference(model, inputs), 2e-5)


@pytest.mark.parametrize("cause", ["a shape from floats", "an input"])
def test_a_number_from_an_exact_length_is_built_into_no_kernel(cause, device):
    g = Graph()
    x = g.input(np.float32(0), dims=["length"])
    length = g.Cast(g.input(i64([0])) if cause == "an input" else g.Shape(x), to=1)
    y = g.Reshape(g.Tanh(g.Slice(x, i64([0]), g.Cast(g.Mul(length, 0.5), to=7))), i64([1, -1]))
    model = g.model(g.Add(g.Div(y, length), g.Expand(g.Sqrt(length), g.Shape(y))))
    prepared, sources = ckw.onnx.prepare(model, device), set()
    for n in (40, 48, 56):
        inputs = dict(zip(g.inputs, [g.normal(n), i64([n])], strict=False))
        assert_agree(prepared.run(inputs), reference(model, inputs))
        sources |= {step.kernel.source for step in prepared._find(inputs)[0]._plan.steps}
    assert len(prepared._networks.values()) == 3 and len(sources) == 1


def test_inputs_may_start_anywhere(device):
    model, prepared, inputs_of = prepared_with(growing_cache, device)
    inputs = inputs_of(11)
    for start in (1, 4, 8):
        moved = {name: np.concatenate([np.zeros(start, "f"), x.ravel()]) for name, x in inputs.items()}
        for place in (lambda x: x), lambda x: pyopencl.array.to_device(device.queue, x):
            outputs = prepared.run({name: place(x)[start:].reshape(inputs[name].shape) for name, x in moved.items()})
            assert_agree([x if isinstance(x, np.ndarray) else x.get() for x in outputs], reference(model, inputs))


@pytest.mark.parametrize("decides", ["nothing", "an input", "a stage"])
def test_arrays_that_are_filled_anew_give_new_results(decides, device):
    g = Graph()
    x, rows = g.input(np.float32(0), dims=["n"]), g.input(i64(0), dims=[2])
    results = {
        "nothing": lambda: g.Gather(x, rows),
        "an input": lambda: g.Reshape(x, rows),
        "a stage": lambda: g.Compress(x, g.Greater(x, 0.0)),
    }
    model = g.model(results[decides]())
    prepared = ckw.onnx.prepare(model, device)
    for place in np.copy, lambda x: pyopencl.array.to_device(device.queue, x):
        arrays = [place(g.normal(6)), place(i64([0, 0]))]
        for rows in [2, 3], [3, 2], [2, 3]:
            arrays[0][:], arrays[1][:] = inputs = g.normal(6), i64(rows)
            outputs = [x if isinstance(x, np.ndarray) else x.get() for x in prepared.run(arrays)]
            assert_agree(outputs, reference(model, dict(zip(prepared.input_names, inputs, strict=True))))
        if decides == "nothing":
            arrays[1][:] = i64([2, 6])
            with pytest.raises(ckw.OutOfBoundsError):
                prepared.run(arrays)


def decoder_attention(g, kind, past):
    q, k, v = (g.input(np.float32(0), dims=[1, heads, "new", 8]) for heads in (4, 2, 2))
    if past:
        k, v = (g.Concat(g.input(np.float32(0), dims=[1, 2, "past", 8]), x, axis=2) for x in (k, v))
    spread = [g.Reshape(g.Expand(g.Unsqueeze(x, i64([2])), i64([1, 2, 2, 1, 8])), i64([1, 4, -1, 8])) for x in (k, v)]
    queries, keys = extent(g, q, 2), extent(g, k, 2)
    if kind == "triangle":
        lowest = numpy_helper.from_array(np.float32([np.finfo("f").min]))
        sides = g.Concat(*(g.Unsqueeze(n, i64([0])) for n in (queries, keys)), axis=0)
        mask = g.Trilu(g.ConstantOfShape(sides, value=lowest), g.Add(g.Sub(keys, queries), i64(1)))
    else:
        rows = g.Unsqueeze(g.Range(g.Sub(keys, queries), keys, i64(1)), i64([1]))
        seen = (g.LessOrEqual if kind == "positions" else g.Less)(g.Range(i64(0), keys, i64(1)), rows)
        mask = g.Where(seen, 0.0, -np.inf if kind == "positions" else -1e30)
    scores = g.Add(g.MatMul(q, g.Transpose(spread[0], perm=[0, 1, 3, 2])), mask)
    shapes = lambda n: [(4, n), (2, n), (2, n), *[(2, 2 * n + 1)] * 2 * past]  # noqa: E731
    return [g.MatMul(g.Softmax(scores), spread[1])], lambda n: [g.normal(1, *each, 8) for each in shapes(n)]


@pytest.mark.parametrize("past", [False, True])
@pytest.mark.parametrize("kind", ["triangle", "positions", "off by one"])
@pytest.mark.slow
def test_causal_and_grouped_query_attention_need_no_mask_and_no_copy(kind, past, device):
    model, prepared, inputs_of = prepared_with(lambda g: decoder_attention(g, kind, past), device)
    for length in (2, 11, 12):
        assert_agree(prepared.run(inputs := inputs_of(length)), reference(model, inputs))
        (step,) = (each for each in prepared._find(inputs)[0]._plan.steps if each.kernel.name == "attention")
        bound = {argument.name: x for argument, x in zip(step.kernel.arguments, step.bindings, strict=True)}
        assert bound["k"].shape[1] == 2 and ("mask" in bound) == (kind == "off by one")


def test_onnxs_own_attention_is_one_launch(device):
    g = Graph(opset=23)
    model = g.model(
        g.Attention(*(g.input(g.normal(1, n, 300, 8), dims=[1, n, "length", 8]) for n in (4, 2, 2)), is_causal=1)
    )
    prepared = ckw.onnx.prepare(model, device)
    assert_agree(prepared.run(g.inputs), reference(model, g.inputs))
    assert [(each.name, each.launches) for each in prepared.profile(g.inputs)] == [("attention", 1)]


def test_a_fault_in_planning_a_class_is_not_hidden_by_an_exact_plan(device, monkeypatch):
    monkeypatch.setitem(
        OPERATORS, "Neg", Operator(lambda x: x.part(0, 0, x.shape[0].misspelt if any_free(*x.shape) else 1))
    )
    g = Graph()
    model = g.model(g.Neg(g.input(g.normal(7), dims=["n"])))
    with pytest.raises(AttributeError, match="misspelt"):
        ckw.onnx.run_model(model, g.inputs, device)
