import numpy as np
import pytest

import ckw_py as ckw
from tests.cases import slow
from tests.models.single_nodes import Fixed, agrees, draws, run

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize(
    ("shape", "k", "axis", "largest"),
    [((3, 20), 4, -1, 1), slow((2, 9, 3), 9, 1, 0), slow((2, 9000), 5, 1, 1), slow((300, 2), 7, 0, 0), ((4,), 0, 0, 1)],
)
def test_top_k_settles_ties_by_the_lower_index(shape, k, axis, largest, device):
    agrees(device, "TopK", np.rint(draws()(*shape) * 3), Fixed([k]), outputs=2, axis=axis, largest=largest)


def test_k_must_fit(device):
    with pytest.raises(ckw.ArgumentError, match="from 0 to 3"):
        run(device, "TopK", draws()(3), Fixed([4]), outputs=2, largest=0)


@pytest.mark.parametrize(
    ("reduction", "dtype", "count"),
    [("add", "f4", 30), slow("add", "f4", 500), slow("mul", "i1", 30), slow("max", "f2", 30), slow("min", "i8", 0)],
)
def test_a_scatter_combines_repeated_rows_in_order(reduction, dtype, count, device):
    normal, rows = draws(), np.random.default_rng(0).integers(-7, 7, (count, 1))
    x, updates = (normal(9, 6) * 9).astype(dtype), (normal(count, 6) * 9).astype(dtype)
    (y,) = run(device, "ScatterND", x, rows, updates, reduction=reduction)
    UFUNCS[reduction].at(x, rows[:, 0], updates)
    np.testing.assert_array_equal(y, x, strict=True)


def test_a_combining_scatter_has_no_race_and_stays_inside(oclgrind):
    x, updates = np.zeros(3, np.float32), np.float32([1, 2, 4, 8])
    (y,) = run(oclgrind, "ScatterElements", x, np.int64([2, 0, 2, -1]), updates, reduction="add")
    assert y.tolist() == [2, 0, 13]
    with pytest.raises(ckw.OutOfBoundsError):
        run(oclgrind, "ScatterElements", x, np.int64([2, 3, -4, 2**40]), updates, reduction="add")


@pytest.mark.slow
def test_an_update_past_the_end_of_a_cache_wraps_or_is_refused(device):
    arguments = "TensorScatter", np.zeros((2, 3, 1), np.float32), np.float32([[[1], [2]], [[3], [4]]]), np.int64([0, 2])
    assert run(device, *arguments, opset=24, mode="circular")[0].ravel().tolist() == [1, 2, 0, 4, 0, 3]
    with pytest.raises(ckw.OutOfBoundsError):
        run(device, *arguments, opset=24)
