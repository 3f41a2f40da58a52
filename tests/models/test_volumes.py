"""Convolution and pooling over three axes."""

import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import slow
from tests.models.single_nodes import Fixed, agrees, draws, run

UNEVEN = {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [1, 0, 1, 2, 1, 0]}
SAME = {"auto_pad": "SAME_LOWER", "strides": [2, 2, 2]}
CONVOLUTIONS = [UNEVEN | {"group": 2}, SAME, {"group": 4}]


@pytest.mark.slow
@pytest.mark.parametrize("settings", CONVOLUTIONS, ids=str)
def test_convolution(settings, device):
    normal = draws()
    w = normal(8, 4 // settings.get("group", 1), 3, 2, 3)
    agrees(device, "Conv", normal(2, 4, 7, 6, 10), Fixed(w), Fixed(normal(8)), **settings)


@pytest.mark.slow
def test_convolution_of_integers(device):
    x, w = ((draws()(*shape) * 30 + 120).astype(np.uint8) for shape in ((1, 4, 7, 6, 5), (6, 2, 3, 2, 3)))
    zeros = np.array(99, np.uint8), Fixed(131, np.uint8)
    agrees(device, "ConvInteger", x, Fixed(w), *zeros, group=2, tolerance=0, **UNEVEN)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("MaxPool", UNEVEN),
        slow("AveragePool", UNEVEN | {"ceil_mode": 1}),
        slow("AveragePool", SAME),
        slow("LpPool", {}),
    ],
    ids=str,
)
def test_pooling(kind, settings, device):
    agrees(device, kind, draws()(2, 3, 7, 6, 9), kernel_shape=[3, 2, 3], **settings)


def test_a_window_must_fit_the_depth(device):
    with pytest.raises(ckw.ArgumentError, match="does not fit a depth of 2"):
        run(device, "Conv", draws()(1, 1, 2, 4, 4), draws()(1, 1, 3, 1, 1))


def test_a_mean_on_which_the_references_disagree_is_refused(device):
    settings = {"kernel_shape": [3, 1, 1], "strides": [3, 1, 1], "dilations": [2, 1, 1], "ceil_mode": 1}
    with pytest.raises(ckw.UnsupportedError, match="disagree"):
        run(device, "AveragePool", draws()(1, 1, 7, 1, 1), count_include_pad=1, **settings)
