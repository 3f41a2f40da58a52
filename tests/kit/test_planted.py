"""Each planted fault is caught, and its correct twin passes."""

import re
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.testing import CheckError, check

from . import planted


def failure(*arguments, **options):
    with pytest.raises(CheckError) as caught:
        check(*arguments, **options)
    return str(caught.value)


def double(x):
    return 2 * x


def flip(x):
    return x[:, ::-1]


def test_the_doubling_twin_passes(device):
    check(planted.doubling(), double, device=device, fits=ckw.Target.named("mali-g52"))


@pytest.mark.parametrize(("access", "tensor"), [("load", "x"), ("store", "out")])
def test_an_overrun_is_reported_at_the_authors_line(device, access, tensor):
    report = failure(planted.doubling(**{f"{access}_edge": ckw.Edge.UNCHECKED}), double, device=device)
    assert "fails at M=1, N=1," in report
    line = int(re.search(rf"planted.py:(\d+): the access to '{tensor}' at \(0, 1\) is out of bounds", report)[1])
    assert Path(planted.__file__).read_text().splitlines()[line - 1].endswith(f"# the {access}")


def test_an_unwritten_corner_is_located_at_the_smallest_shape(device):
    report = failure(planted.doubling(skip_corner=True), double, device=device, cases=0)
    assert "fails at M=3, N=5," in report
    assert "'out' is wrong in 1 of 15 elements, all within out[2:3, 4:5]" in report
    assert re.search(r"out\[2, 4\] was never written, expected \S+: tile \[1, 1\], row 0, column 0", report)


def test_an_unwritten_element_is_caught_where_nan_is_expected(device):
    assert "never written" in failure(planted.doubling(skip_corner=True), double, device=device, values={"x": np.nan})


def test_a_wrong_fill_value(device):
    check(planted.row_maximum(), lambda x: x.max(1), device=device)
    report = failure(planted.row_maximum(fill=0), lambda x: x.max(1), device=device)
    assert "fails at M=1, N=1," in report
    assert "out[0] is 0.0, expected -" in report


def test_an_oversized_group(device):
    phone = ckw.Target.named("mali-g52")
    check(planted.reversal(group=256), flip, device=device, fits=phone)
    with pytest.raises(ckw.LimitError, match="work-group of 512 items, but mali-g52 allows 384"):
        check(planted.reversal(group=512), flip, device=device, fits=phone)
    with pytest.raises(ckw.LimitError, match="work-group of 2048 items, but h100 allows 1024"):
        check(planted.reversal(group=2048), flip, device=device, fits=ckw.Target.named("h100"))


def test_an_index_out_of_range(device):
    def take(table, index):
        return table.take(index, mode="clip")

    def inside(rng, shape, sizes):
        return rng.integers(0, sizes["T"], shape)

    check(planted.gather(), take, device=device, values={"index": inside})
    report = failure(planted.gather(), take, device=device, values={"index": lambda rng, shape, sizes: sizes["T"]})
    assert "the access to 'table' at (1,) is out of bounds" in report


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("if ($i == 0) $out[$n] = $x[$n];", "1 elements outside 'out' were overwritten, from 1 to 1 "),
        ("if ($i == 0) $out[-3] = 0;", "1 elements outside 'out' were overwritten, from -3 to -3 "),
        ("((__global int *)$x)[$i] = 0;", "the input 'x' was written"),
    ],
)
def test_canaries_catch_stray_writes(device, code, words):
    if device.queue.device.platform.name == "Oclgrind" and "outside" in words:
        words = "Invalid write"
    assert words in failure(planted.raw_copy(code), np.copy, device=device)


def test_ignoring_a_stride_fails_on_strided_views_alone(device):
    report = failure(planted.raw_copy("if ($i == 1) $out[1] = $x[1];"), np.copy, device=device)
    assert "fails at N=2, with strided arrays" in report


def test_the_reversal_twin_is_clean(oclgrind):
    check(planted.reversal(), flip, device=oclgrind)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"barrier": False}, "data race at local memory"),
        ({"barrier": "if ($lane < 4) barrier(CLK_LOCAL_MEM_FENCE);"}, "Work-group divergence"),
        ({"write_all": False}, "Uninitialized value"),
    ],
)
def test_oclgrind_finds_what_a_cpu_forgives(oclgrind, fault, words):
    report = failure(planted.reversal(**fault), flip, device=oclgrind)
    assert "fails at M=1," in report
    assert words in report


def test_oclgrind_finds_a_stray_read_that_changes_nothing(oclgrind):
    assert "Invalid read" in failure(planted.raw_copy("$out[$i] += 0 * $x[$n];"), np.copy, device=oclgrind)
