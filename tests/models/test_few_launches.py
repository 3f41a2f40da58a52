"""What keeps a transformer's launches few, against onnxruntime."""

import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import slow, slow_but
from tests.retargeting import emitting_for

from .building import Graph, assert_agree, check, launches, network, reference

f16, f32, i64 = np.float16, np.float32, np.int64
GPU = {"kind": "gpu", "max_group_size": 256, "local_memory_bytes": 32 * 1024}


def rotated(g, x, cos, sin, spelling="halves"):
    def part(start, stop, step=1):
        return g.Slice(x, [start], [stop], [-1], [step])

    if spelling == "neighbours":
        pairs = g.Concat(g.Unsqueeze(g.Neg(part(1, 16, 2)), [-1]), g.Unsqueeze(part(0, 16, 2), [-1]), axis=-1)
        turned = g.Reshape(pairs, [0, 0, 0, -1])
    else:
        first, second = (part(8, 16), part(0, 8))[:: 1 if spelling == "halves" else -1]
        turned = g.Concat(g.Neg(first), second, axis=-1)
    return g.Add(g.Mul(x, cos), g.Mul(turned, sin))


def heads(g, x, count):
    return g.Transpose(g.Reshape(x, [0, 0, count, 16]), perm=[0, 2, 1, 3])


@pytest.mark.parametrize("spelling", slow_but(["halves", "neighbours", "not swapped"], "neighbours"))
def test_a_rotary_embedding_is_one_kernel(spelling, device):
    g = Graph()
    x, cos, sin = heads(g, g.input(g.normal(2, 5, 48)), 3), g.input(g.normal(5, 16)), g.input(g.normal(2, 1, 5, 16))
    model = g.model(rotated(g, x, cos, sin, spelling))
    assert (launches(model, g.inputs) == ["elementwise"]) == (spelling != "not swapped")
    check(model, g.inputs, device)


def llama_layer(dtype=f32):
    """As transformers writes it: with casts around the norm and the softmax, and with repeated keys and values."""
    g, element = Graph(), {f32: 1, f16: 10}[dtype]

    def weights(*shape):
        return (g.normal(*shape) / 8).astype(dtype)

    def repeated(cache):
        return g.Reshape(g.Expand(g.Unsqueeze(cache, [2]), [1, 1, 2, 1, 1]), [0, 4, -1, 16])

    x = g.input(dtype(0), "x", ["batch", "tokens", 64])
    cos, sin = (g.input(dtype(0), name, ["tokens", 16]) for name in ("cos", "sin"))
    wide = g.Cast(x, to=1)
    normed = g.Div(wide, g.Sqrt(g.Add(g.ReduceMean(g.Pow(wide, 2.0), [-1]), 1e-5)))
    normed = g.Mul(weights(64) + 1, g.Cast(normed, to=element))
    q, k, v = (heads(g, g.MatMul(normed, weights(64, 16 * count)), count) for count in (4, 2, 2))
    for name, new in ("keys", rotated(g, k, cos, sin)), ("values", v):
        g.Concat(g.input(dtype(0), f"past_{name}", ["batch", 2, "past", 16]), new, axis=2, outputs=[name])
    scores = g.MatMul(rotated(g, q, cos, sin), g.Transpose(repeated("keys"), perm=[0, 1, 3, 2]))
    attended = g.MatMul(g.Cast(g.Softmax(g.Cast(scores, to=1)), to=element), repeated("values"))
    y = g.Add(x, g.MatMul(g.Reshape(g.Transpose(attended, perm=[0, 2, 1, 3]), [0, 0, 64]), weights(64, 64)))
    return g.model(y, "keys", "values", element=element), weights


@pytest.mark.parametrize("dtype", [f32, slow(f16)])
@pytest.mark.parametrize("as_gpu", [slow(False), True])
def test_a_llama_layer_in_a_session(dtype, as_gpu, device):
    (model, draw), device = llama_layer(dtype), emitting_for(device, **GPU) if as_gpu else device
    session = ckw.onnx.prepare(model, device).session({"keys": "past_keys", "values": "past_values"})
    past = {"past_keys": draw(1, 2, 5, 16), "past_values": draw(1, 2, 5, 16)}
    for step in range(3):
        inputs = {"x": draw(1, 1, 64), "cos": 8 * draw(1, 16), "sin": 8 * draw(1, 16)}
        y, *present = reference(model, inputs | past)
        assert_agree(session.run(inputs if step else inputs | past), [y], 1e-5 if dtype is f32 else 5e-3)
        past = dict(zip(past, present, strict=True))


def test_a_projection_writes_its_own_rows_of_the_caches(device):
    """With heads of 6, the caches' rows end inside the product's blocks."""
    g = Graph()
    x, carry = g.input(f32(0), "x", ["batch", "tokens", 18]), {"keys": "past_keys", "values": "past_values"}
    joined = g.MatMul(g.LayerNormalization(x, g.normal(18), g.normal(18)), g.normal(18, 54) / 4)
    parts = (g.Slice(joined, [at], [at + 18], [2]) for at in (0, 18, 36))
    q, *new = (g.Transpose(g.Reshape(each, [0, 0, 3, 6]), perm=[0, 2, 1, 3]) for each in parts)
    for (name, past), rows in zip(carry.items(), new, strict=True):
        g.Concat(g.input(f32(0), past, ["batch", 3, "past", 6]), rows, axis=2, outputs=[name])
    model = g.model(g.MatMul(g.Softmax(g.MatMul(q, g.Transpose("keys", perm=[0, 1, 3, 2]))), "values"), *carry)
    session = ckw.onnx.prepare(model, emitting_for(device, **GPU, real_local_memory=True)).session(carry)
    past = {name: g.normal(1, 3, 5, 6) for name in carry.values()}
    for step in range(3):
        inputs = {"x": g.normal(1, 1, 18)}
        y, *present = reference(model, inputs | past)
        assert_agree(session.run(inputs if step else inputs | past), [y])
        past = dict(zip(past, present, strict=True))
    names = [each.kernel.name for each in session._streak.network._plan.steps]
    assert [name for name in names if not name.startswith("attention")] == ["matvec"]


@pytest.mark.parametrize("target", ["h100", "cpu"])
def test_a_llama_layer_of_halves_takes_few_launches(target):
    model, draw = llama_layer(f16)
    inputs = {"x": draw(1, 1, 64), "cos": draw(1, 16), "sin": draw(1, 16)}
    inputs |= {"past_keys": draw(1, 2, 5, 16), "past_values": draw(1, 2, 5, 16)}
    names = [step.kernel.name for step in network(model, inputs, target).plan.steps]
    assert (names.count("attention"), sum(name.startswith("mat") for name in names)) == (1, 2)
    assert names[:2] == ["matvec", "elementwise_batch"] if target == "h100" else names[0] == "rms_norm"


def test_projections_join_with_or_without_biases_unless_an_activation_follows(device):
    g = Graph()
    x = g.input(g.normal(2, 5, 24))
    first, second, third, gate = (g.MatMul(x, g.normal(24, columns)) for columns in (8, 16, 4, 8))
    results = g.Add(g.normal(8), first), second, g.Add(third, g.normal(1, 1, 4)), g.Relu(gate)
    model = g.model(*(g.CumSum(each, i64(1)) for each in results))
    assert launches(model, g.inputs).count("matmul") == 2
    check(model, g.inputs, device)


def test_the_parts_of_a_concatenation_are_made_in_place(device):
    g = Graph()
    x = g.input(g.normal(1, 4, 6, 7))
    wide, shared = g.Relu(g.Conv(x, g.normal(16, 4, 3, 3), pads=[1] * 4)), g.Conv(x, g.normal(4, 4, 1, 1))
    inner = g.Concat(g.Conv(shared, g.normal(4, 4, 1, 1)), g.Neg(x), axis=1)
    model = g.model(g.Conv(g.Concat(wide, inner, shared, shared, axis=1), g.normal(8, 32, 1, 1)))
    steps = network(model, g.inputs)
    assert sum(nodes == (model.graph.node[-2].output[0],) for nodes in steps.nodes) == 2
    check(model, g.inputs, device)


def test_tokens_that_become_feature_maps_are_joined_with_their_channels_last(device):
    g = Graph()
    x = g.input(g.normal(1, 42, 5))
    maps = [g.Reshape(g.Transpose(g.MatMul(x, g.normal(5, 8)), perm=[0, 2, 1]), [1, 8, 6, 7]) for _ in range(2)]
    model = g.model(
        g.Transpose(
            g.Conv(g.Concat(g.Relu(maps[0]), g.Tanh(maps[1]), axis=1), g.normal(4, 16, 1, 1)), perm=[0, 2, 3, 1]
        )
    )
    assert "elementwise" not in launches(model, g.inputs)
    check(model, g.inputs, device)


@pytest.mark.parametrize(
    ("shape", "pads", "order", "settings", "is_folded"),
    [
        ((2, 4, 6, 7), [0, 0, 0, 2, 0, 0, 1, 1], None, {}, True),
        slow((2, 6, 7, 4), [0, 0, 2, 0, 0, 1, 1, 0], [0, 3, 1, 2], {}, True),
        slow((2, 4, 9), [0, 0, 3, 0, 0, 0], None, {}, True),
        slow((2, 3, 6, 7), [0, 1, 0, 2, 0, 0, 1, 1], None, {}, False),
        ((2, 4, 6, 7), [0, 0, 0, 2, 0, 0, 1, 1], None, {"mode": "reflect"}, False),
        slow((2, 4, 6, 7), [0, 0, 0, 2, 0, 0, 1, 1], None, {"fill": 1.5}, False),
    ],
)
def test_a_pad_of_zeros_joins_its_convolution(shape, pads, order, settings, is_folded, device):
    g, axes = Graph(), len(shape) - 2
    x = g.Conv(g.input(g.normal(*shape)), g.normal(shape[1], shape[1], *[1] * axes))
    x = g.Pad(x, pads, settings.get("fill", 0.0), mode=settings.get("mode", "constant"))
    x = g.Transpose(x, perm=order) if order else x
    model = g.model(g.Conv(x, g.normal(5, 4, *[3] * axes), strides=[2] * axes, pads=[1, 0] * axes))
    assert ("pad" not in launches(model, g.inputs)) == is_folded
    assert any(model.graph.node[1].output[0] in nodes for nodes in network(model, g.inputs).nodes)
    check(model, g.inputs, device)


@pytest.mark.slow
def test_concatenations_with_free_offsets_and_parts_that_read_each_other(device):
    g = Graph()
    a, b = g.input(f32(0), "a", ["m", 8]), g.input(f32(0), "b", ["n", 8])
    first = g.Concat(g.MatMul(a, g.normal(8, 8)), g.Exp(b), g.MatMul(b, g.normal(8, 8)), a, axis=0)
    second = g.Concat(g.Transpose(first), negated := g.Neg(g.Transpose(first)), g.Transpose(b), axis=1)
    model = g.model(first, second, negated)
    prepared = ckw.onnx.prepare(model, device)
    for m, n in (5, 7), (7, 6), (0, 3):
        assert_agree(prepared.run(inputs := {"a": g.normal(m, 8), "b": g.normal(n, 8)}), reference(model, inputs))


@pytest.mark.parametrize("hiding", slow_but(["causal", "flags", "lowest and a bias"], "flags"))
def test_attention_whose_scores_are_filled_is_one_kernel(hiding, device):
    g = Graph()
    q, k, v = (g.input(g.normal(2, 3, 7, 8)) for _ in "qkv")
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.3)
    if hiding == "flags":
        scores = g.Where(g.input(np.arange(14).reshape(2, 1, 1, 7) % 3 > 0), scores, -np.inf)
        g.inputs[k][0, :, 0] = np.nan
    elif hiding == "causal":
        scores = g.Where(~np.tri(7, dtype=bool), -np.inf, scores)
    else:
        scores = g.Add(g.Where(np.tri(7, dtype=bool), scores, -3e38), g.input(g.normal(2, 1, 1, 7)))
    model = g.model(g.MatMul(g.Softmax(scores), v))
    assert [name for name in launches(model, g.inputs) if name != "elementwise"] == ["attention"]
    check(model, g.inputs, device)


def test_what_each_layer_works_out_again_is_done_once(device):
    g = Graph()
    x, flags = g.input(g.normal(8, 8)), g.input(g.normal(8, 8) > 0)
    for low in (-2.0, -2.0, -2.0, -3.0):
        x = g.MatMul(x, g.Where(g.Not(flags), low, 0.5))
    assert launches(g.model(x), g.inputs).count("elementwise") == 2
    check(g.model(x), g.inputs, device)


def test_layers_that_share_weights_share_their_packed_copy():
    g = Graph()
    x, weights = g.input(g.normal(40, 64)), g.weight(g.normal(64, 64))
    for _ in range(3):
        x = g.Tanh(g.MatMul(x, weights))
    assert len(network(g.model(x), g.inputs).setup) == 1
