"""Python's habits that once gave a wrong number with no error."""

import numpy as np
import pytest

import ckw_py as ckw

from .refusal import Scene


def test_an_origin_of_one_axis_acts_as_its_coordinate(device):
    w = ckw.KernelWriter("marks")
    y = w.output("y", ckw.i32, 5, init=0).sampler()
    i = w.grid(y)
    with w.when(i == 0):
        y.store(i, 1)
    with w.when((i >= 3) & (i % 2 != 1)):
        y.store(i, 2)
    assert device.compile(w.finish())().tolist() == [1, 0, 0, 0, 2]


@pytest.mark.parametrize(
    "thing",
    [lambda s: s.at, lambda s: s.a, lambda s: s.tensor, lambda s: s.w.indices(s.a), lambda s: ckw.StaticBuffer(2)],
)
def test_what_is_not_one_value_is_not_compared_with_one(thing):
    scene = Scene()
    with pytest.raises(ckw.AuthorError, match="is not one value"):
        scene.w.when(thing(scene) == 0)


def test_a_static_container_keeps_a_variables_value(probe):
    a = probe.w.var(probe.tile(1, np.int64))
    history, pair, items = ckw.StaticBuffer(2), ckw.MultiIndex(a, a), ckw.StaticallyIndexedArray(a, 0)
    history[0] = a
    a += 1
    pair[1] += 10
    for got, wanted in [(history[0], 1), (pair[0], 1), (pair[1], 11), (items[0], 1), (a, 2)]:
        probe.expect(got[...], wanted)
    probe.check()


def test_the_swap_that_the_error_suggests(probe):
    a, b = (probe.w.var(probe.tile(each, np.int32)) for each in (2, 1))
    a[...], b[...] = b[...], a[...]
    probe.expect(a[...], 1)
    probe.expect(b[...], 2)
    probe.check()


def test_untyped_arithmetic_takes_the_digits_of_the_tile_that_it_meets(device):
    w = ckw.KernelWriter("digits")
    x, y = w.input("x", ckw.f64, "N").sampler(), w.output("y", ckw.f64, (4, "N")).sampler()
    (i,) = w.grid(x)
    v, n = x.load(i), w.dim("N")
    results = v * (1 / n), v * ckw.where(i > 0, 0.1, 0.2), v + ckw.sqrt(n * 0.7), v * (1 / n).astype(ckw.f32)
    for row, result in enumerate(results):
        y.store((row, i), result)
    expected = [[1 / 3] * 3, [0.2, 0.1, 0.1], [1 + np.sqrt(3 * 0.7)] * 3, [float(np.float32(1 / 3))] * 3]
    np.testing.assert_allclose(device.compile(w.finish())(np.ones(3)), expected, rtol=1e-15)


def test_an_image_store_names_the_rule_that_shifts_it():
    w = ckw.KernelWriter("shifted")
    y = w.output("y", ckw.f32, ("M", "N"), storage="image2d").sampler((1, 4), x=ckw.Edge.OVERLAPPING_MIN)
    with pytest.raises(ckw.AuthorError, match="OVERLAPPING_MIN on x"):
        y.store(w.grid(y), 1)


def test_raw_code_reaches_a_strided_view_by_its_strides(device):
    w = ckw.KernelWriter("raw")
    x, y = w.input("x", ckw.i32, "N"), w.output("y", ckw.i32, "N").sampler()
    (i,) = w.grid(y)
    value = w.var(0, like=y)
    w.raw("$value = $x[$i * $stride];", value=value, x=x, i=i, stride=x.strides[0])
    y.store(i, value)
    view = pytest.importorskip("pyopencl.array").to_device(device.queue, np.arange(10, dtype=np.int32))[1::3]
    assert device.compile(w.finish())(view).get().tolist() == [1, 4, 7]
