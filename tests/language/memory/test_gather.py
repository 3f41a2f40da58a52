"""Masked loads, gathers and scatters."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import Edge, Layout
from tests.language.harness import Probe, numbered

PICTURE = numbered(3, 5)
YS, XS = np.int8([[-1], [2]]), np.int64([0, 4, 5, -1])


def test_gathers_and_masked_loads(device):
    probe = Probe(device, group=4)
    w, layout = probe.w, Layout.lanes(2, 2)
    picture = w.local("picture", ckw.f16, (3, 5))
    picture.sampler((3, 5), layout=Layout((), (), 4)).store((0, 0), probe.tile(PICTURE))
    w.barrier()
    ys, xs = probe.tile(YS, layout=layout), probe.tile(XS, layout=layout)
    padded, wanted = np.pad(PICTURE, 1, constant_values=[(7, 7), (8, 8)]).astype(np.float16), XS != 4
    filled = picture.sampler(y=Edge.fill(7), x=Edge.fill(8))
    probe.expect(filled.gather((ys, xs)), padded[YS + 1, XS + 1])
    probe.expect(filled.gather((1, xs), xs != 4, -3), np.where(wanted, padded[2, XS + 1], -3))
    probe.expect(filled.gather((1, probe.tile(np.uint64([2**64 - 1, 1])))), np.float16([8, 7]))
    clamped = picture.sampler((2, 4), edges=Edge.CLAMP, layout=layout)
    probe.expect(clamped.gather((ys, xs)), np.float16(PICTURE[YS.clip(0, 2), XS.clip(0, 4)]))
    others = (ys + 20).astype(ckw.f32)
    probe.expect(
        clamped.load((1, 2), xs != 4, others), np.float16(np.where(wanted, PICTURE[1:, [2, 3, 4, 4]], YS + 20))
    )
    probe.expect(picture.sampler(4).load((0, 1), probe.tile(wanted)), np.float16([2, 0, 4, 5]))
    probe.check()


def test_what_is_masked_off_is_not_read(device):
    w = ckw.KernelWriter("masked")
    x = w.input("x", ckw.i32, "N").sampler(4, x=Edge.UNCHECKED)
    out, limit = w.output("out", ckw.i32, "N").sampler(4), w.scalar("limit", ckw.i32)
    (i,) = w.grid(out)
    places = i + w.indices(x)[0]
    backwards = x.gather(w.dim("N") - 1 - places, places < limit) + x.load(i, places < limit, step=1)
    out.store(i, 100 * x.load(i, places < limit, -1) + backwards)
    run, given = device.compile(w.finish(), checked=True), numbered(6, dtype=np.int32)
    assert run(given, limit=5).tolist() == [107, 207, 307, 407, 507, -100]
    with pytest.raises(ckw.OutOfBoundsError):
        run(given, limit=7)


def test_a_scatter_skips_what_is_outside_or_masked_off(build):
    w, layout = ckw.KernelWriter("scatter"), Layout.lanes(2, 2)
    w.launch(4, group=4)
    ys = w.input("ys", ckw.i8, (2, 1)).sampler((2, 1), layout=layout).load((0, 0))
    xs = w.input("xs", ckw.i64, 4).sampler(4, layout=layout).load(0)
    out = w.inout("out", ckw.f32, (3, 5)).sampler(edges=Edge.CLAMP)
    out.scatter((ys, xs), (xs + 50).astype(ckw.f32))
    out.scatter((1, xs), 0, mask=xs != 0)
    expected = PICTURE.copy()
    expected[2, [0, 4]], expected[1, 4] = (50, 54), 0
    build(w).check({"ys": YS, "xs": XS, "out": PICTURE}, out=expected)
