import linecache
import re

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import testing
from ckw_py.plan import Operand, Plan, Step, Temporary
from ckw_py.testing import CheckError, check

from . import planted


@pytest.mark.oclgrind
def test_findings_end_the_block_and_do_not_linger():
    x = np.ones((100, 8), np.float32)
    # Oclgrind by itself falls silent after 1000 findings.
    for _ in range(3):
        with pytest.raises(CheckError, match="data race") as caught, testing.oclgrind() as device:
            device.compile(planted.reversal(barrier=False))(x)
        assert len(str(caught.value)) < 3000
    with testing.oclgrind() as device:
        assert device.compile(planted.reversal())(x).tolist() == x.tolist()


@pytest.mark.parametrize("dtype", [ckw.f32, ckw.bf16, ckw.i64])
def test_joined_and_sliced_vectors_are_no_fault(oclgrind, dtype):
    w = ckw.KernelWriter("rotate")
    x, out = w.input("x", dtype, ("M", 16)).sampler(16), w.output("out", dtype, ("M", 16)).sampler(16)
    origin = w.grid(out)
    row, rotated = x.load(origin), w.var(0, like=out)
    rotated[:8], rotated[8:] = row[8:], row[:8]
    out.store(origin, rotated)
    check(w.finish(), lambda x: np.roll(x, 8, axis=1), device=oclgrind)


@pytest.mark.parametrize("width", [4, 16])
def test_a_helper_that_goes_element_by_element_is_no_fault(oclgrind, width):
    w = ckw.KernelWriter("remainder")
    x, y = (w.input(name, ckw.f64, ("M", width)).sampler(width) for name in "xy")
    out = w.output("out", ckw.f64, ("M", width)).sampler(width)
    origin = w.grid(out)
    out.store(origin, x.load(origin) % y.load(origin))
    left = np.arange(-width, width, dtype=np.float64).reshape(2, width) * 7.5
    right = np.arange(1.0, 2 * width + 1).reshape(2, width)
    np.testing.assert_array_equal(oclgrind.compile(w.finish())(left, right), left % right)


def test_atomics_on_a_filled_output_are_no_fault(oclgrind):
    w = ckw.KernelWriter("histogram")
    x, counts = w.input("x", ckw.u8, "N").sampler(), w.output("counts", ckw.i32, "bins", init=0).sampler()
    origin = w.grid(x)
    counts.atomic("add", x.load(origin) % w.dim("bins"), 1, mask=True)
    check(w.finish(), lambda x, bins: np.bincount(x % bins, minlength=bins), device=oclgrind)


@pytest.mark.parametrize("skip_corner", [False, True])
def test_an_unwritten_part_of_a_temporary_shows_as_nan(oclgrind, skip_corner):
    for shape in [(3, 5), (9, 11)]:
        operands = Operand("x", ckw.f32, shape, "input"), Operand("out", ckw.f32, shape, "output")
        first, second = planted.doubling(skip_corner=skip_corner), planted.doubling()
        steps = Step(first, ("x", "twice")), Step(second, ("twice", "out"))
        plan = Plan("quadruple", operands, steps, (Temporary("twice", ckw.f32, shape),))
        expected = np.full(shape, 4.0)
        expected[2, 4] = np.nan if skip_corner else 4
        np.testing.assert_array_equal(oclgrind.compile(plan)(np.ones(shape, np.float32)), expected)


def test_a_finding_names_the_authors_lines(oclgrind):
    with pytest.raises(CheckError) as caught:
        check(planted.reversal(barrier=False), lambda x: x[:, ::-1], device=oclgrind)
    race = str(caught.value).partition("data race")[2]
    lines = [linecache.getline(planted.__file__, int(number)) for number in re.findall(r"planted.py:(\d+)", race)]
    assert sorted(line.split("(")[0].strip() for line in lines) == ["out.store", "shared.store"]


def test_a_copy_of_an_image_is_no_fault(oclgrind):
    w = ckw.KernelWriter("copy")
    x = w.input("x", ckw.f32, ("M", "N"), storage="image2d").sampler(4)
    out = w.output("out", ckw.f32, ("M", "N")).sampler(4)
    origin = w.grid(out)
    out.store(origin, x.load(origin))
    assert check(w.finish(), lambda x: x, device=oclgrind)
