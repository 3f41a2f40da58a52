"""What a GPU alone gets: runs of tiles down the columns, and guarded loads that overlap."""

import re

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.ir.passes import coarsen
from ckw_py.ir.variant import Variant
from ckw_py.kernel import lower
from tests.retargeting import emitting_for

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def gpu(device):
    return emitting_for(device, kind="gpu", registers=128)


@pytest.mark.parametrize("rank", [2, 4])
def test_each_tile_of_a_run_acts_as_its_own_work_item(gpu, rank, monkeypatch):
    monkeypatch.setattr(coarsen, "_MANY_TILES", 40)
    w, dims = ckw.KernelWriter("runs"), ("B", "D", "H", "W")[-rank:]
    x, y = w.input("x", ckw.i32, dims).sampler(edges=ckw.Edge.CLAMP), w.output("y", ckw.i64, dims, init=-1).sampler()
    total = w.var(1000)
    *outer, i, j = at = w.grid(y)
    total += x.load((*outer, i - 3, j + 1)) - x.load((*outer, i + 2, j - 1))
    with w.when(x.load(at) % 7 == 0):
        w.return_()
    y.store(at, total + 10_000 * w.global_id())
    run = gpu.compile(w.finish())

    for height, width in [(0, 3), (1, 1), (2, 3), (16, 3), (17, 5), (50, 1), (3, 70)]:
        x = RNG.integers(0, 100, (2, 3, height, width)[-rank:], np.int32)
        rows, columns = np.ogrid[:height, :width]
        above, below = (
            x[..., np.clip(rows + down, 0, height - 1), np.clip(columns + across, 0, width - 1)]
            for down, across in [(-3, 1), (2, -1)]
        )
        numbers = np.arange(x.size).reshape(x.shape)
        np.testing.assert_array_equal(run(x), np.where(x % 7, 1000 + above - below + 10_000 * numbers, -1))


def test_loads_overlap_and_still_see_what_came_before(gpu):
    w = ckw.KernelWriter("overlap")
    x, y = w.input("x", ckw.i32, "N").sampler(), w.inout("y", ckw.i32, "N").sampler()
    (i,) = w.grid(y)
    place, total = w.var(i + 1), w.var(0, dtype=ckw.i32)
    total += 3 * x.load(place)
    place += 1
    total *= x.load(place)
    place[...] = total % 5
    total -= x.load(place)
    y.store(i, total)
    total += y.load(i) + x.load(i - 1)
    y.store(i, total)
    kernel, x = w.finish(), RNG.integers(0, 9, 23, np.int32)

    wide = np.pad(x, (1, 2))
    first = 3 * wide[2:-1] * wide[3:]
    np.testing.assert_array_equal(gpu.compile(kernel)(x, np.zeros_like(x)), 2 * (first - x[first % 5]) + wide[:-3])
    before_first_product = re.split(r"3 \* ", lower(kernel, gpu.target, Variant(())).source)[0]
    assert len(re.findall(r"= x\[", before_first_product)) == 2
