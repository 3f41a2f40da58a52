"""Cubic and antialiased Resize, and GridSample."""

import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import slow, slow_but
from tests.models.building import assert_agree, network, reference, refusal
from tests.models.single_nodes import Fixed, agrees, draws, node, run

RESIZES = [
    {"mode": "cubic"},
    {"mode": "cubic", "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
    {"mode": "cubic", "coordinate_transformation_mode": "align_corners"},
    {"mode": "cubic", "coordinate_transformation_mode": "asymmetric", "exclude_outside": 1},
    {"mode": "linear", "antialias": 1},
    {"mode": "linear", "antialias": 1, "exclude_outside": 1},
]


@pytest.mark.parametrize("settings", slow_but(RESIZES, RESIZES[1]), ids=str)
def test_a_filter_shrinks_one_axis_and_stretches_the_other(settings, device):
    agrees(device, "Resize", draws()(2, 5, 37, 9), None, None, Fixed([2, 5, 8, 23]), tolerance=3e-5, **settings)


@pytest.mark.slow
def test_cubic_resizing_of_f16_on_any_axis(device):
    x = draws()(7, 3, 4).astype(np.float16)
    matrix = node("Resize", x.astype(np.float32).reshape(7, 12), None, None, Fixed([10, 12]), mode="cubic")
    expected = reference(*matrix)[0].reshape(10, 3, 4).astype(np.float16)
    assert_agree(run(device, "Resize", x, None, None, Fixed([10, 3, 4]), mode="cubic"), [expected], 2e-3)


SAMPLES = [(mode, padding) for mode in ("linear", "nearest", "cubic") for padding in ("zeros", "border", "reflection")]


@pytest.mark.parametrize("sampling", slow_but(SAMPLES, ("linear", "zeros"), ("cubic", "reflection")), ids=str)
def test_grid_sample_agrees_with_onnxruntime_far_outside(sampling, device):
    (mode, padding), normal = sampling, draws()
    x, grid = normal(2, 5, 6, 7), normal(2, 9, 4, 2) * 2
    for corners in (0, 1):
        agrees(device, "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)


@pytest.mark.parametrize("padding", [slow("zeros"), slow("border"), "reflection"])
def test_wild_places_read_nothing_outside(padding, oclgrind):
    grid = np.float32([np.nan, 0, np.inf, -np.inf, 1e30, -1e30, 0, 0]).reshape(1, 1, 4, 2)
    (y,) = run(oclgrind, "GridSample", np.ones((1, 2, 3, 3), np.float32), grid, padding_mode=padding)
    assert y[0, 0, 0, 1:].tolist() == [padding != "zeros"] * 2 + [1]


def test_cubic_resizing_is_one_launch_an_axis_on_a_gpu():
    model, inputs = node("Resize", draws()(1, 384, 37, 37), None, None, Fixed([1, 384, 16, 16]), mode="cubic")
    assert [step.kernel.name for step in network(model, inputs, "h100").plan.steps].count("filter_columns") == 2


def test_integers_are_not_blended():
    model, _ = node("GridSample", np.ones((1, 1, 2, 2), np.int32), draws()(1, 1, 1, 2))
    assert "GridSample of integers" in refusal(model)


def test_a_grid_must_fit(device):
    with pytest.raises(ckw.ArgumentError, match="2 coordinates"):
        run(device, "GridSample", draws()(1, 1, 2, 2), draws()(1, 1, 1, 3))
