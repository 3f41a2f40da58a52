import math

import numpy as np
import pytest

import ckw_py as ckw
from tests.models.building import Graph
from tests.models.single_nodes import run


def distance(sample, distribution):
    """Kolmogorov's statistic, which passes 2 once in a thousand samples."""
    shares = np.array([distribution(each) for each in np.sort(sample, None)])
    return abs(shares - (np.arange(sample.size) + 0.5) / sample.size).max() * sample.size**0.5


def test_nodes_with_no_seed_draw_independent_normal_numbers(device):
    g = Graph()
    x = g.input(np.zeros((50, 70), np.float32), dims=[None, None])
    model = g.model(*(g.RandomNormalLike(x, mean=3.0, scale=2.0) for _ in range(2)))
    first, second = ckw.onnx.run_model(model, g.inputs, device)
    assert first.shape == (50, 70) and abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.06
    assert distance(first, lambda x: (1 + math.erf((x - 3) / 8**0.5)) / 2) < 2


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
    np.testing.assert_allclose(y.mean(0), chances, atol=0.025)
