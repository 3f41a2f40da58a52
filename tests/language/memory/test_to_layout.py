"""Changes of layout."""

import itertools

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Layout
from tests.cases import slow

from ..harness import Probe, numbered, scrambled
from ..refusal import assert_refused

LAYOUTS = [
    Layout.lanes(2, 4),
    Layout.lanes(8, 1) * Layout.registers(1, 4),
    (Layout.lanes(2, 4) * Layout.registers(2, 2)).T,
    Layout.registers(1, 1),
]


@pytest.mark.parametrize("dtype", [np.bool_, slow(np.int8), slow(np.float16), np.float32, slow(np.int64)])
def test_every_pair_of_layouts(device, dtype):
    probe = Probe(device, group=8)
    for shape, (before, after) in itertools.product([(8, 8), (8,), (8, 1)], itertools.permutations(LAYOUTS, 2)):
        if before.lane_count > 1 or dtype is np.float32:
            given = np.maximum(scrambled(*shape), 0).astype(dtype)
            moved = probe.tile(given, layout=before).to_layout(after)
            other = probe.tile(given[::-1], layout=after)
            assert moved.layout == other.layout
            probe.expect(ckw.maximum(moved, other), np.maximum(given, given[::-1]))
    probe.check()


def test_a_half_precision_result_is_not_rounded_on_the_way(device):
    probe = Probe(device, group=8)
    given = numbered(8, 8, dtype=np.float16)
    large = probe.tile(given, layout=LAYOUTS[0]) + 8192
    probe.expect(large.to_layout(LAYOUTS[1]) - 8192, given)
    probe.check()


def test_a_tile_with_no_lanes_gives_each_work_item_its_own_part(device):
    probe = Probe(device, group=8)
    own = probe.tile(numbered(8, dtype=np.int64)) * probe.w.local_id()
    probe.expect(own.to_layout(Layout.lanes(1, 8)), numbered(8, dtype=np.int64) * np.arange(8))
    probe.check()


def test_a_transpose_in_a_loop(build):
    w = ckw.KernelWriter("transpose")
    layout = Layout.lanes(8, 8) * Layout.registers(1, 2)
    x = w.input("x", ckw.f32, ("M", "N")).sampler((16, 16), layout=layout)
    y = w.output("y", ckw.f32, ("N", "M")).sampler((16, 16), layout=layout)
    i, _ = w.grid(x, axes=0)
    for j in w.range(0, w.dim("N"), 16):
        y.store((j, i), x.load((i, j)).T.to_layout(layout))
    run = build(w)
    for shape in ((1, 1), (16, 32), (37, 301)):
        run.check({"x": numbered(*shape)}, y=numbered(*shape).T)


def by_part_of_a_group(w, _):
    (tile,) = w.indices(w.local("row", ckw.f32, 16).sampler(16, layout=Layout.lanes(1, 8)))
    with w.when(w.local_id() > 0):
        tile.to_layout(Layout.lanes(1, 8) * Layout.registers(1, 2))


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("takes a ckw.Layout", lambda w, _: w.constant([1, 2]).to_layout((1, 2))),
        ("lanes", lambda w, _: w.constant(np.ones(16)).to_layout(Layout.lanes(1, 16))),
        ("group", by_part_of_a_group),
    ],
)
def test_mistakes(words, mistake):
    assert_refused(mistake, words, group=8)
