import math

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from tests.models.building import Graph
from tests.models.single_nodes import run


def distance(sample, distribution):
    """Kolmogorov's statistic, which passes 2 once in a thousand samples, and 3 once in thirty million."""
    shares = np.array([distribution(each) for each in np.sort(sample, None)])
    return abs(shares - (np.arange(sample.size) + 0.5) / sample.size).max() * sample.size**0.5


def test_nodes_with_no_seed_draw_independent_normal_numbers(device):
    g = Graph()
    x = g.input(np.zeros((50, 70), np.float32), dims=[None, None])
    model = g.model(*(g.RandomNormalLike(x, mean=3.0, scale=2.0) for _ in range(2)))
    first, second = ckw.onnx.run_model(model, g.inputs, device)
    assert first.shape == (50, 70) and abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1
    assert distance(first, lambda x: (1 + math.erf((x - 3) / 8**0.5)) / 2) < 3


def noisy_sum():
    """Two nodes with no seed, and one with a seed whose numbers are added to the input."""
    g = Graph()
    x = g.input(np.zeros(4000, np.float32), dims=[None])
    return g.model(g.Add(x, g.RandomUniformLike(x, seed=7.0)), *(g.RandomUniformLike(x) for _ in range(2))), g.inputs


def are_independent(samples):
    return abs(np.corrcoef(samples) - np.eye(len(samples))).max() < 0.1


def test_each_run_draws_anew_and_only_a_seed_repeats_the_sequence(device):
    model, inputs = noisy_sum()
    models = [ckw.onnx.prepare(model, device) for _ in range(2)]
    first, second = (np.array([prepared.run(inputs) for _ in range(3)]) for prepared in models)
    assert (first[:, 0] == second[:, 0]).all()
    assert are_independent([*first.reshape(9, -1), *second[:, 1:].reshape(6, -1)])
    assert distance(first[:, 0], lambda x: x) < 2
    assert len(models[0]._networks.values()) == 1


def test_sessions_and_runs_on_the_device_continue_the_sequence(device):
    model, inputs = noisy_sum()
    plain, prepared = (ckw.onnx.prepare(model, device) for _ in range(2))
    draws = [plain.run(inputs)[0] for _ in range(4)]
    ((name, zeros),) = inputs.items()
    assert (prepared.run(pyopencl.array.to_device(device.queue, zeros))[0].get() == draws[0]).all()
    assert (prepared.session({}).run(inputs)[0] == draws[1]).all()
    session = prepared.session({prepared.output_names[1]: name})
    assert (session.run(inputs)[0] == draws[2]).all() and session.input_names == ()
    carried = session.run({})[0] - draws[3]
    assert abs(carried.mean() - 0.5) < 0.05 and are_independent([carried, *draws])


@pytest.mark.slow
def test_a_model_with_no_inputs_draws_anew_after_warming_and_profiling(device):
    g = Graph()
    prepared = ckw.onnx.prepare(g.model(g.RandomNormal(shape=[4000], seed=1.0)), device)
    prepared.warm()
    assert prepared.profile({})
    assert are_independent([prepared.run({})[0] for _ in range(3)])


def test_an_export_is_refused_only_if_its_outputs_are_random(tmp_path):
    g = Graph()
    x = g.input(np.zeros(4, np.float32))
    noise = g.RandomNormalLike(x, seed=1.0)
    with pytest.raises(ckw.UnsupportedError, match=f"random numbers cannot be exported.*{noise!r}"):
        ckw.onnx.export(g.model(g.Add(x, noise)), tmp_path)
    assert not list(tmp_path.iterdir())
    assert ckw.onnx.export(g.model(g.Reshape(g.Neg(x), g.Shape(noise))), tmp_path).exists()


@pytest.mark.slow
def test_a_seed_decides_uniform_numbers(device):
    first, again, other = (
        run(device, "RandomUniform", shape=[300, 300], low=-1.0, high=3.0, seed=seed)[0] for seed in (1.0, 1.0, 2.0)
    )
    assert (first == again).all() and (first == other).mean() < 0.001
    assert first.min() >= -1 and first.max() < 3 and distance(first, lambda x: (x + 1) / 4) < 2
    assert 0 <= run(device, "RandomUniform", shape=[1])[0].item() < 1


@pytest.mark.slow
def test_bernoulli_has_the_given_chances(device):
    chances = np.float32([0, 0.2, 1])
    (y,) = run(device, "Bernoulli", np.tile(chances, (4000, 1)))
    np.testing.assert_allclose(y.mean(0), chances, atol=0.04)
