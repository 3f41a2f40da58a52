"""Random programs give the same bits on the device as in the NumPy model. effort.py says how to run more."""

import contextlib
import itertools
import math

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.cases import slow_but

from . import effort
from .harness import Setting, differences, types_of
from .model import PRELUDES
from .programs import IndexProgram, SamplerProgram, TileProgram, programs

SHARD = 40
TRIVIAL = 20
PER_KERNEL = {TileProgram: 20, IndexProgram: 20, SamplerProgram: 8}
PLANS = [
    (TileProgram, Setting()),
    (IndexProgram, Setting(large=2**30)),
    (SamplerProgram, Setting(large=2**30)),
    (IndexProgram, Setting(large=2**47 + 5, group=4)),
    (SamplerProgram, Setting(lanes=True)),
    (SamplerProgram, Setting(large=2**32 + 1, group=4)),
    (TileProgram, Setting(large=2**31, group=4)),
    (IndexProgram, Setting()),
    (SamplerProgram, Setting()),
]


class Enough(BaseException):
    """Stops Hypothesis, which would take an Exception for a failure."""


def draw_distinct(strategy, shard):
    drawn, offered = {}, itertools.count()

    @seed(f"{effort.SEED}:{shard}")
    @settings(
        max_examples=50 * SHARD,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(program):
        # Hypothesis opens with trivial programs, and follows each later one with near copies.
        if next(offered) >= TRIVIAL:
            lines = program.splitlines()
            drawn.setdefault(tuple(lines[: len(lines) // 4]), program)
        if len(drawn) == SHARD:
            raise Enough

    with pytest.raises(Enough):
        collect()
    return list(drawn.values())


def shrink(device, program, report, setting):
    """Drops each line that the failure can do without. Hypothesis's own shrinking would take hundreds of builds."""
    lines = program.splitlines()
    for at in reversed(range(len(lines))):
        fewer = lines[:at] + lines[at + 1 :]
        with contextlib.suppress(SyntaxError, NameError):
            found = differences(device, ["\n".join(fewer)], setting)
            # An elsewhen that has lost its when is a different failure.
            if found and ("raised" in found[0]) == ("raised" in report):
                lines, report = fewer, found[0]
    return "\n".join([f"under {setting}, {report}:", "", *lines])


@pytest.mark.parametrize("shard", slow_but(range(math.ceil(effort.PROGRAMS / SHARD)), 0))
def test_random_programs_match_the_model(device, shard, record_property):
    kind, setting = PLANS[shard % len(PLANS)]
    setting = setting._replace(types=types_of(device), atomic_bytes=(4, 8)[: 1 + device.target.int64_atomics])
    drawn = iter(draw_distinct(programs(kind, setting), shard))
    # Their time to build grows much faster than a kernel's length.
    size = 2 if device.queue.device.platform.name in ("rusticl", "Intel(R) OpenCL") else PER_KERNEL[kind]
    while batch := list(itertools.islice(drawn, size)):
        for number, report in differences(device, batch, setting).items():
            pytest.fail(shrink(device, batch[number], report, setting), pytrace=False)
        record_property("programs", len(batch))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TileProgram, SamplerProgram])
def test_rare_features_are_drawn(kind):
    text = "".join(each for shard in range(6) for each in draw_distinct(programs(kind, Setting()), shard))
    wanted = [f"atomic({operation!r}" for operation in ("add", "min", "max", "exchange", "compare_exchange")]
    wanted += ["random.normal", "random.uniform", *(f"= {name}($a" for name in PRELUDES)] * (kind is TileProgram)
    assert [each for each in wanted if each not in text] == []


# Each of these once gave a wrong answer.
MENDED = [
    # NVIDIA's assembler subtracts a shift by 31 with the wrong sign, where the operands are the same for all lanes.
    """\
with w.when(item < 3):
    keep(0, W - (top << 31))
    keep(1, H - top * 2**31)
keep(2, W - (data(i64, (4,), 6) << 31))""",
    # One lane of a remainder is below that lane of the divisor, but not below the others.
    """\
divisor = data(u8, (4,), 0) % 9 + 1
keep(0, (data(u8, (4,), 5) % divisor)[1] < divisor)""",
    # The two zeros are different constants.
    """\
keep(0, (s.astype(f32) * 0.0).view(i32) - (s.astype(f32) * -0.0).view(i32))""",
    # An empty loop, which starts more than 2**63 past the last whole tile.
    """\
source, turns = tensor("source", i32, [1], [0], "dense").sampler((8,)), w.var(0)
for k in w.range(top, 9, 8):
    turns[...] = turns + 1 + source.load((k,))[0]
keep(0, turns)""",
    # The step that ends a loop would take its counter past the largest i64.
    """\
turns = w.var(0)
for k in w.range(top - 5, top, 4):
    turns[...] = turns + 1
    with w.when(turns > 9):
        w.break_()
for k in w.range(5 - top, -top, s - 1):
    turns[...] = turns + 10
    with w.when(turns > 99):
        w.break_()
keep(0, turns)""",
]


def test_programs_that_once_went_wrong(device):
    assert differences(device, MENDED, Setting()) == {}


def test_a_split_loop_loads_the_same_on_every_turn(device):
    template = """\
source = tensor("source", i32, [11], [0], "padded").sampler((4,))
digest = w.var(0, like=source, dtype=i32)
for k in w.range(item - 2, 14, {step}):
    digest[...] = digest * 3 + source.load(({place},))
keep(0, digest)"""
    places = ("k", "k + 1", "2 * k - j", "3 * k + s", "7 - k", "8 - 2 * k", "i + 8 - 3 * k", "j + 4")
    loops = [template.format(step=step, place=place) for step in (1, 3) for place in places]
    assert differences(device, loops, Setting()) == {}
