"""Reductions and changes of layout by shuffles, whatever the sub-groups turn out to be."""

from itertools import permutations
from math import prod

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Layout, ops
from ckw_py.templates import templates
from ckw_py.writer.lane_moves import LaneMove
from tests.language.harness import Probe, scrambled

LAYOUTS = [
    Layout.lanes(8, 4) * Layout.registers(1, 2),
    Layout.registers(1, 2) * Layout.lanes(8, 4),
    Layout.lanes(4, 1) * Layout.lanes(1, 8) * Layout.registers(2, 1),
    Layout.lanes(4, 1) * Layout.lanes(4, 2).T * Layout.registers(1, 2),
]


@pytest.fixture
def shuffling(device, having):
    return device if device.target.capabilities.fixed_sub_groups else having("sub_group_shuffles")


def has_shuffles(kernel, device):
    return "ckw_shuffle_xor" in kernel.emit(device.target)


def test_changes_of_layout(shuffling):
    probe, given = Probe(shuffling, group=32), scrambled(8, 8).astype(np.float32)
    for before, after in permutations(LAYOUTS, 2):
        assert LaneMove.between(before, after).span <= 8
        probe.expect(probe.tile(given, layout=before).to_layout(after), given)
    # Each lane of a column's eight copies gives its own.
    probe.expect(probe.tile(given[:1], layout=LAYOUTS[0]).to_layout(LAYOUTS[2]), given[:1])
    probe.check()


def test_scans_and_values_of_64_bits(shuffling):
    probe, given = Probe(shuffling, group=32), scrambled(2, 64)
    wide, layout = given.astype(np.int64) * (2**33 + 2**31 + 1), Layout.lanes(1, 32) * Layout.registers(1, 2)
    for array in (given, wide):
        probe.expect(probe.tile(array, layout=layout).cumsum(1), array.cumsum(1))
    probe.expect(probe.tile(wide, layout=layout).max(1), wide.max(1))
    probe.check()


def group_sums(group, target=None, raw=False):
    w = ckw.KernelWriter("group_sums", target=target)
    x = w.input("x", ckw.i32, ("M", "N")).sampler((1, 1))
    y = w.output("y", ckw.i64, ("M", "N")).sampler((1, 1))
    w.launch((w.dim("N"), w.dim("M")), group=group)
    at = w.global_id(1), w.global_id(0)
    if raw:
        w.raw("(void)get_local_id(0);")
    y.store(at, w.group_reduce("max", x.load(at)) * 64 + w.local_id(1) * group[0] + w.local_id(0))
    return w.finish()


def check_group_sums(device, kernel):
    across, down = kernel.launch.group
    given = np.random.default_rng(0).integers(-999, 999, (2, down, 3, across), np.int32)
    expected = given.max((1, 3), keepdims=True) * 64 + np.arange(across * down).reshape(down, 1, across)
    np.testing.assert_array_equal(device.compile(kernel)(given.reshape(2 * down, -1)), expected.reshape(2 * down, -1))


@pytest.mark.parametrize("group", [(4, 1), (64, 1), (16, 4), (2, 32)])
def test_reductions_in_groups_of_any_shape(shuffling, group):
    kernel = group_sums(group, shuffling.target)
    assert has_shuffles(kernel, shuffling) or prod(group) < shuffling.target.sub_group_size
    check_group_sums(shuffling, kernel)


def test_sub_groups_that_are_smaller_than_the_target_says(having):
    device = having("sub_group_shuffles", sub_group_size=128)
    kernel = group_sums((128, 1), device.target)
    assert has_shuffles(kernel, device)
    check_group_sums(device, kernel)


def test_sub_groups_that_are_not_neighbouring_work_items(having, monkeypatch):
    device = having("sub_group_shuffles")
    section = templates("numeric.cl", "gpu.cl", "cpu.cl", "sub_groups.cl")["sub_group_numbers"]
    # To the kernel, the driver's own numbers are now scattered over the sub-groups.
    scatter = "#undef get_local_id\n#define get_local_id(axis) ((axis) ? 0 : get_local_linear_id() * 5 % 64)\n"
    monkeypatch.setattr(section, "template", scatter + section.template)
    check_group_sums(device, group_sums((64, 1)))


def test_raw_code_keeps_the_drivers_own_numbers(having):
    device, kernel = having("sub_group_shuffles"), group_sums((64, 1), raw=True)
    assert not has_shuffles(kernel, device)
    check_group_sums(device, kernel)


def test_a_kernel_still_fits_a_target_without_them(shuffling):
    run = shuffling.compile(group_sums((64, 1)), fits=ckw.Target.named("portable"))
    np.testing.assert_array_equal(run(np.ones((1, 64), np.int32)), [64 + np.arange(64)])


def test_softmax(shuffling):
    x = np.random.default_rng(0).standard_normal((5, 700)).astype(np.float32)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(ops.softmax(x, device=shuffling), powers / powers.sum(1, keepdims=True), rtol=1e-5)
