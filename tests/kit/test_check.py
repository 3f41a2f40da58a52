"""What `check` tries, and what it refuses."""

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.testing import CheckError, check
from ckw_py.testing.extents import Extents

from . import planted


def window_sums(require=None, group=None):
    w = ckw.KernelWriter("window_sums")
    x = w.input("x", ckw.f32, ("M", "N")).sampler()
    out = w.output("out", ckw.f32, ("M", (w.dim("N") - 3) // 2 + 1)).sampler((4, 8))
    if require:
        w.require(require(w.dim("M"), w.dim("N")))
    origin = w.grid(out, group=group)
    out.store(origin, x.load(origin))
    return w.finish()


def cases(kernel, count=125, **given):
    return Extents(kernel, given, {}).cases(count, np.random.default_rng(0))


@pytest.mark.parametrize("count", [0, 125])
def test_extents_surround_each_tile_edge_of_a_formula(count):
    tried = cases(window_sums(), count)
    assert {each["M"] for each in tried} >= {1, 3, 4, 5, 11}
    assert {(each["N"] - 3) // 2 + 1 for each in tried} >= {1, 7, 8, 9, 19}
    assert tried[0] == {"M": 1, "N": 3}


def test_extents_reach_past_two_groups():
    tried = cases(window_sums(group=16), 0)
    assert max(-(-each["M"] // 4) * -(-((each["N"] - 1) // 2) // 8) for each in tried) > 32


@pytest.mark.parametrize(
    "require", [lambda m, n: n % 16 == 0, lambda m, n: m == 2 * n, lambda m, n: (n % m == 0) & (m > 2)]
)
def test_extents_meet_requirements(require):
    tried = cases(window_sums(require))
    assert len(tried) >= 5
    assert all(require(each["M"], each["N"]) for each in tried)


def test_given_sizes_are_kept():
    assert {each["M"] for each in cases(window_sums(lambda m, n: n > m), M=[0, 100])} == {0, 100}
    with pytest.raises(ckw.ArgumentError, match=r"found no sizes .*N % 16.*sizes="):
        cases(window_sums(lambda m, n: n % 16 == 0), N=[5])


def test_scalars_inouts_and_several_outputs(device):
    w = ckw.KernelWriter("mixed")
    total = w.inout("total", ckw.bf16, "N").sampler(2)
    gain, extra = w.scalar("gain", ckw.f32), w.scalar("extra", ckw.i32)
    positive = w.output("positive", ckw.bool_, w.dim("N") + extra).sampler(2)
    origin = w.grid(positive)
    old = total.load(origin)
    total.store(origin, old * gain)
    positive.store(origin, old > 0)
    seen = set()

    def reference(total, gain, extra):
        seen.add((len(total), gain, extra))
        return total * gain, np.pad(total > 0, (0, extra))

    check(w.finish(), reference, device=device, sizes={"N": [0, 3]}, values={"gain": 1.5})
    assert seen >= {(n, 1.5, extra) for n in (0, 3) for extra in (1, 2)}


def test_tolerances(device):
    kernel, options = planted.doubling(), {"device": device, "cases": 0}
    with pytest.raises(CheckError, match=r"out\[0, 0\] is \S+, expected"):
        check(kernel, lambda x: 2.001 * x, **options)
    check(kernel, lambda x: 2.001 * x, rtol=1e-3, **options)
    check(kernel, lambda x: 2 * x + 0.01, atol=0.02, **options)


def test_an_error_in_the_reference_tells_the_sizes(device):
    with pytest.raises(IndexError) as caught:
        check(planted.doubling(), lambda x: x[1], device=device)
    assert "M=1, N=1" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel": planted.doubling}, "takes the Kernel"),
        ({"reference": np.ones(3)}, "must be a function"),
        ({"reference": lambda x: None}, r"an array for each of \['out'\]"),
        ({"reference": lambda x: x[0]}, r"gave shape \(1,\) for 'out'"),
        ({"device": "cpu"}, "must be a Device"),
        ({"fits": "h100"}, "must be a Target"),
        ({"sizes": {"K": 3}}, "names 'K'"),
        ({"sizes": {"M": []}}, "one or more numbers"),
        ({"sizes": {"M": [-1]}}, "one or more numbers"),
        ({"sizes": {"M": "many"}}, "one or more numbers"),
        ({"values": {"out": 1}}, "reads only"),
        ({"values": {"M": 1}}, "sizes="),
        ({"values": {"x": np.ones(3)}}, r"numbers of shape \(1, 1\)"),
    ],
)
def test_refusals(device, options, words):
    with pytest.raises(ckw.ArgumentError, match=words):
        check(**{"kernel": planted.doubling(), "reference": lambda x: 2 * x, "device": device} | options)
