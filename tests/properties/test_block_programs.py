"""Random block programs give the same numbers as their NumPy model, on the CPU's lowering and on the GPU's.

effort.py says how to run more. With POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable, a long run is several times as fast.
"""

import contextlib
import re

import pytest

import ckw_py as ckw
from tests.retargeting import emitting_for

from . import effort
from .block_harness import Recorded, difference
from .block_model import Inexact
from .block_programs import program

GPU = {"kind": "gpu", "local_memory_bytes": 48 * 1024, "vector_bytes": 16}
# Small groups make short rows take the looped paths, and many compute units bring in splits.
LOWERINGS = {
    "cpu": {"kind": "cpu", "compute_units": 1},
    "cpu of many cores": {"kind": "cpu", "compute_units": 16, "vector_bytes": 32},
    "gpu": GPU | {"max_group_size": 64, "compute_units": 4},
    "gpu of many units": GPU | {"max_group_size": 256, "compute_units": 64},
}
TARGETS = ("h100", "a100", "portable", "mali-g52", "cpu")
SHARD = 5
# Each program takes a build of its own, so a plain run has few, and short ones.
SHARDS = -(-effort.PROGRAMS // SHARD) if effort.IS_LONG else len(LOWERINGS)
MOST_LINES = 60 if effort.IS_LONG else 28
# A block that is too large to place is refused, and a sum may outgrow the integers that f32 holds.
UNCOMPARED = (ckw.LimitError, Inexact)


def shard_of_programs(name, **options):
    return [program(f"{effort.SEED}:{name}:{number}", MOST_LINES, **options) for number in range(SHARD)]


def without_unused(lines):
    for line in reversed(lines):
        name = re.match(r"\s*([stvxy]\d+) = (?!.*atomic)", line)
        if name and not any(re.search(rf"\b{name[1]}\b", other) for other in lines if other is not line):
            lines = [other for other in lines if other is not line]
    return lines


def shrink(device, text, report):
    """Drops each statement, and replaces each value by an operand, where the numbers stay wrong."""
    lines = text.splitlines()
    for line in reversed(text.splitlines()):
        value = re.match(r"(\s*t\d+ = )(.*)", line)
        for simpler in [[value[1] + name] for name in re.findall(r"\bt\d+\b", value[2])] if value else [[]]:
            if line in lines:
                at = lines.index(line)
                fewer = without_unused([*lines[:at], *simpler, *lines[at + 1 :]])
                with contextlib.suppress(Exception):
                    if found := difference(device, "\n".join(fewer)):
                        lines, report = fewer, found
    return "\n".join([f"{report}:", "", *lines])


def needs_a_cpu(device):
    if device.target.cuda_arch:
        pytest.skip("a CPU's lowering keeps more in private memory than NVIDIA's GPUs allow")


def count_matches(device, programs):
    matches = 0
    for text in programs if device.target.fp64 else [each.replace("f64", "f32") for each in programs]:
        print(text, end="\n\n")  # pytest shows it if the lowering raises, or Oclgrind finds something.
        with contextlib.suppress(*UNCOMPARED):
            if report := difference(device, text):
                pytest.fail(shrink(device, text, report), pytrace=False)
            matches += 1
    assert matches >= len(programs) // 2
    return matches


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_block_programs_match_the_model(device, shard, record_property):
    changes = list(LOWERINGS.values())[shard % len(LOWERINGS)]
    if changes["kind"] == "cpu":
        needs_a_cpu(device)
    changes = {name: min(n, device.target.max_group_size) if "group" in name else n for name, n in changes.items()}
    record_property("programs", count_matches(emitting_for(device, **changes), shard_of_programs(shard)))


@pytest.mark.parametrize("shard", range(SHARDS // 4))
def test_random_block_programs_have_no_races(oclgrind, shard, record_property):
    simulated = emitting_for(oclgrind, max_group_size=(16, 64)[shard % 2], compute_units=4)
    record_property("programs", count_matches(simulated, shard_of_programs(f"races {shard}", may_be_long=False)))


@pytest.mark.parametrize("shard", range(SHARDS * 2))
def test_random_block_programs_lower_for_other_targets(shard):
    placed = 0
    for text, name in zip(shard_of_programs(f"lowering {shard}"), TARGETS, strict=True):
        print(text, end="\n\n")
        recorded, target = Recorded(text), ckw.Target.named(name)
        with contextlib.suppress(ckw.LimitError):
            assert all("__kernel" in each.emit(target) for each in recorded.kernel.explicit(target, **recorded.sizes))
            placed += 1
    assert placed >= SHARD // 2


# Each of these once went wrong.
MENDED = {
    "parts of a variable that is too long for registers": """\
M, = dims('input', M=2)
x = tensor('x', 'input', f32, (700, 'M')).sampler((700, 2))
y = tensor('y', 'output', f32, (700, 'M')).sampler((700, 2))
i, j = w.grid(y)
v = w.var(x.load((i, j)), shape=(700, 2), dtype=f32)
v[3:, 1] += v[:-3, 0]
y.store((i, j), v)""",
    "a block that is updated in place, and is shorter than its piece": """\
M, N = dims('input', M=9, N=12)
y = tensor('y', 'inout', f32, ('M', 'N')).sampler((5, 5), x=CLAMP)
i, j = w.grid(y)
y.store((i, j), y.load((i, j)) + 1)""",
    "a jump out of a loop whose factor could be packed": """\
M, N, K = dims('input', M=64, N=7, K=8)
a = tensor('a', 'input', f16, ('M', 'K')).sampler((M, K))
b = tensor('b', 'input', f16, ('K', 'N')).sampler((K, 4))
y = tensor('y', 'output', f32, ('M', 'N')).sampler((M, 4))
i, j = w.grid(y)
v = w.var(0, shape=(M, 4), dtype=f32)
for p in w.range(20):
    with w.when(p > j):
        w.break_()
    v.mma(a.load((0, 0)), b.load((0, j)))
y.store((i, j), v)""",
}


@pytest.mark.parametrize("name", MENDED)
def test_programs_that_once_went_wrong_on_a_gpu(oclgrind, name):
    assert difference(emitting_for(oclgrind, max_group_size=16, compute_units=4), MENDED[name]) is None


ONCE_REFUSED = {
    "a barrier under a branch on a reduction": """\
N, K = dims('input', N=10, K=600)
x = tensor('x', 'input', f32, ('N', 'K')).sampler((4, K))
y = tensor('y', 'output', f32, ('N',)).sampler((4,))
i, = w.grid(y)
with w.when(x.load((i, 0)).sum() > 0):
    y.store((i,), x.load((i, 0)).max(1))""",
    "products that fit only in small pieces": """\
M, N = dims('input', M=19, N=16)
x = tensor('x', 'input', i32, ('M', 257)).sampler((M, 257), y=fill(-3))
z = tensor('z', 'input', i32, ('M', 'N')).sampler((M, 5))
y = tensor('y', 'output', i32, (257, 'N')).sampler((257, 5))
i, j = w.grid(y)
y.store((i, j), minimum(x.load((0, 0)).T @ z.load((0, j)), x.load((0, 0)).T @ z.load((0, j + 1))))""",
    "a variable of whole dims beside a row that is worth keeping": """\
M, N = dims('input', M=45, N=250)
x = tensor('x', 'input', f32, ('M', 'N')).sampler((M, N))
y = tensor('y', 'output', f32, ('M', 'N')).sampler((M, N))
i, j = w.grid(y)
v = w.var(1, shape=(M, N), dtype=f32)
row = (x.load((i, j)).argmax(0) % 7).astype(f32)
y.store((i, j), v + row - row.min(0))""",
}


@pytest.mark.parametrize("name", ONCE_REFUSED)
def test_programs_that_were_once_refused(name):
    recorded = Recorded(ONCE_REFUSED[name])
    for target in ("h100", "mali-g52", "cpu"):
        assert recorded.kernel.explicit(ckw.Target.named(target), **recorded.sizes)


MENDED_ON_A_CPU = {
    "a store that ends before its tensor begins": """\
M, N = dims('input', M=3, N=1)
y = tensor('y', 'output', f32, ('M', 'N'), 'padded').sampler((M, N))
i, j = w.grid(y)
y.store((i, j - 2), 5)""",
    "a constant of one element": """\
N, = dims('input', N=3)
y = tensor('y', 'output', i32, ('N',)).sampler((1,))
i, = w.grid(y)
y.store((i,), w.constant([-3], i32))""",
    "a matrix of integers times a vector": """\
M, K = dims('input', M=32, K=40)
a = tensor('a', 'input', i32, ('M', 'K')).sampler((32, K))
b = tensor('b', 'input', i32, (1, 'K')).sampler((1, K))
y = tensor('y', 'output', i32, ('M', 1)).sampler((32, 1))
i, j = w.grid(y)
y.store((i, j), a.load((i, 0)) @ b.load((0, 0)).T)""",
}


@pytest.mark.parametrize("name", MENDED_ON_A_CPU)
def test_programs_that_once_went_wrong_on_a_cpu(device, name):
    needs_a_cpu(device)
    assert difference(emitting_for(device, kind="cpu"), MENDED_ON_A_CPU[name]) is None
