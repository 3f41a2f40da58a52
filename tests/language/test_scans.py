"""Running sums and products."""

import numpy as np
import pytest

from ckw_py import Layout

from .harness import Probe, scrambled

LAYOUTS = {
    4: [Layout.lanes(2, 2) * Layout.registers(1, 2), Layout.lanes(1, 2) * Layout.registers(1, 2) * Layout.lanes(1, 2)],
    6: [Layout.lanes(2, 3)],
    32: [Layout.lanes(1, 32)],
}


def test_in_one_work_item(probe):
    for array in (scrambled(3, 6), scrambled(2, 4, dtype=np.int8), scrambled(2, 3) > 0, np.uint8([[200, 200, 7]])):
        for axis in (0, -1):
            probe.expect(probe.tile(array).cumsum(axis), array.cumsum(axis))
        probe.expect(probe.tile(array[0]).cumprod(0), array[0].cumprod(0))
    special = np.float32([-0.0, -0.0, np.inf, 1, np.nan])
    probe.expect(probe.tile(special).cumsum(0), special.cumsum())
    probe.check()


@pytest.mark.parametrize("group", [4, *(pytest.param(each, marks=pytest.mark.slow) for each in (6, 32))])
def test_across_lanes(device, group):
    probe = Probe(device, group)
    for layout in LAYOUTS[group]:
        array = scrambled(2, 2 * layout.shape[1])
        probe.expect(probe.tile(array, layout=layout).cumsum(1), array.cumsum(1))
    signs = np.where(array > 0, 1, -1).astype(np.int16)
    probe.expect(probe.tile(signs, layout=layout).T.cumprod(0), signs.T.cumprod(0))
    probe.expect((probe.tile(array, layout=LAYOUTS[group][0]) > 0).cumsum(0), (array > 0).cumsum(0))
    probe.check()
