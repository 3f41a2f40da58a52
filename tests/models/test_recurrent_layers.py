import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import slow
from tests.models.building import Graph, assert_agree, network, reference, refusal
from tests.models.single_nodes import Fixed, draws, node
from tests.retargeting import emitting_for


def layer(kind, steps=5, width=19, lengths=(5, 2, 0), dtype=np.float32, **attributes):
    """With every optional input."""
    normal, rows = draws(), {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * width
    ways, batch = 2 if attributes.get("direction") == "bidirectional" else 1, len(lengths)
    weights = [Fixed(normal(ways, *shape) / width**0.5, dtype) for shape in ((rows, 6), (rows, width), (2 * rows,))]
    firsts = [normal(ways, batch, width).astype(dtype) for _ in range(2 if kind == "LSTM" else 1)]
    peepholes = [Fixed(normal(ways, 3 * width), dtype)] * (kind == "LSTM")
    arguments = normal(steps, batch, 6).astype(dtype), *weights, np.int32(lengths), *firsts, *peepholes
    return node(kind, *arguments, outputs=1 + len(firsts), hidden_size=width, **attributes)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"direction": "bidirectional"}),
        slow("LSTM", {"direction": "reverse", "lengths": (5, 2, 0, 1, 5, 4, 3, 5, 5, 2, 1)}),
        slow("LSTM", {"direction": "bidirectional", "width": 300, "steps": 40, "lengths": (40, 17)}),
        slow("LSTM", {"clip": 0.8}),
        slow("GRU", {"direction": "bidirectional", "width": 70}),
        slow("GRU", {"linear_before_reset": 1, "clip": 0.8}),
        slow("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
    ],
    ids=str,
)
def test_a_layer_on_sequences_of_several_lengths(kind, settings, device):
    model, inputs = layer(kind, **settings)
    assert_agree(ckw.onnx.run_model(model, inputs, device), reference(model, inputs))


@pytest.mark.slow
def test_a_layer_of_f16(device):
    expected = [each.astype(np.float16) for each in reference(*layer("GRU"))]
    assert_agree(ckw.onnx.run_model(*layer("GRU", dtype=np.float16), device), expected, 3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_each_step_waits_for_the_one_before_on_a_gpu(kind, oclgrind):
    model, inputs = layer(kind, steps=3, lengths=(3, 2), direction="bidirectional")
    assert_agree(ckw.onnx.run_model(model, inputs, emitting_for(oclgrind, kind="gpu")), reference(model, inputs))


@pytest.mark.slow
def test_a_cpus_tile_of_sequences_stays_inside_its_arrays(oclgrind):
    model, inputs = layer("GRU", steps=2, width=9, lengths=(2, 1, 2, 0, 2), direction="bidirectional")
    device = emitting_for(oclgrind, kind="cpu", compute_units=1, vector_bytes=32)
    assert_agree(ckw.onnx.run_model(model, inputs, device), reference(model, inputs))


@pytest.mark.slow
def test_one_plan_serves_other_batches_and_lengths(device):
    g = Graph()
    x, weights = g.input(g.normal(1, 1, 6), "x", ["T", "B", 6]), [g.normal(2, 80, n) / 4 for n in (6, 20)]
    model = g.model(*g.LSTM(x, *weights, outputs=["y", "h", "c"], hidden_size=20, direction="bidirectional"))
    prepared = ckw.onnx.prepare(model, device)
    for steps, batch in (7, 8), (5, 5), (1, 7):
        assert_agree(prepared.run(inputs := {"x": g.normal(steps, batch, 6)}), reference(model, inputs))


@pytest.mark.parametrize("target", ["cpu", "cpu-avx512"])
def test_every_batch_reads_the_same_panels(target):
    plans = [network(*layer("GRU", width=256, lengths=(5,) * batch), target).plan for batch in (1, 64)]
    assert len({each.shape for plan in plans for each in plan.operands if len(each.shape) == 5}) == 1


def test_all_steps_are_one_launch_on_a_gpu():
    steps = network(*layer("LSTM", steps=100, width=256, direction="bidirectional"), "h100").plan.steps
    assert [step.kernel.name for step in steps].count("lstm") == 1


def test_what_a_layer_lacks_is_listed():
    message = refusal(layer("LSTM", activations=["Sigmoid", "Elu", "Tanh"], input_forget=1)[0])
    assert "activation 'Elu'" in message and "input_forget = 1" in message
