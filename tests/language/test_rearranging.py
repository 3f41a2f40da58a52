"""reshape, concatenate, and views as types of other sizes."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Layout

from .harness import Probe, numbered, scrambled


def test_in_one_work_item(probe):
    a, b = numbered(2, 6), scrambled(2, 3, dtype=np.int8)
    x, y = probe.tile(a), probe.tile(b)
    for shape in ((3, 4), (-1,), (12, 1), (-1, 2)):
        probe.expect(x.T.reshape(shape), a.T.reshape(shape))
    probe.expect(x[0, :1].reshape(()), a[0, 0])
    probe.expect(ckw.concatenate([x, y, x], axis=-1), np.concatenate([a, b, a], -1))
    probe.expect(ckw.concatenate((y, y[:1])), np.concatenate((b, b[:1])))
    probe.expect(ckw.concatenate([y[0], y[1] > 0]), np.concatenate([b[0], b[1] > 0]))
    for dtype in (np.int8, np.float16, np.int64):
        probe.expect(x.view(dtype), a.view(dtype))
        probe.expect(probe.tile(a.view(dtype)[0]).view(ckw.f32), a[0])
    probe.expect(y.T.view(ckw.i16), b.T.copy().view(np.int16))
    probe.check()


def test_across_lanes(device):
    probe, a = Probe(device, 4), scrambled(4, 8, dtype=np.int16)
    x = probe.tile(a, layout=Layout.lanes(2, 2) * Layout.registers(1, 2))
    for shape in ((32,), (2, 16), (8, 4), (16, 2), (32, 1)):
        probe.expect(x.reshape(shape), a.reshape(shape))
    probe.expect(ckw.concatenate([x, x[:, 4:]], 1), np.concatenate([a, a[:, 4:]], 1))
    probe.expect(ckw.concatenate([x[2:], x]), np.concatenate([a[2:], a]))
    for dtype in (np.uint8, np.int32):
        probe.expect(x.view(dtype), a.view(dtype))
    probe.check()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda w, x: x.view(ckw.i64),
        lambda w, x: x.reshape(2, 3),
        lambda w, x: ckw.concatenate([x, w.constant([[1]] * 3)], 1),
    ],
)
def test_no_element_leaves_its_lane_unasked(mistake):
    w = ckw.KernelWriter("lanes")
    w.launch(2, group=2)
    with pytest.raises(ckw.AuthorError, match="to_layout"):
        mistake(w, w.var(0.0, shape=(3, 2), layout=Layout.lanes(1, 2)))
