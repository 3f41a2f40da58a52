"""Programs that resemble wrong loops and branches, and must not be refused."""

import contextlib
import itertools
import textwrap

import pytest

import ckw_py as ckw
from tests.language.refusal import Scene, accepted


@accepted
def test_names_reused_by_later_blocks(w, s):
    for k in w.range(s.n):
        x, scale = s.a.load((k, 0)), 2
        s.out.store((k, 0), x * scale)
    for k in w.range(s.n):
        x, scale = s.a.load((0, k)), 3
        s.out.store((0, k), x * scale)


@accepted
def test_name_of_a_live_tile_reused(w, s):
    x = s.tile
    s.out.store(s.at, x)
    for k in w.range(s.n):
        x = s.a.load((k, 0))
        x = x + 1
        s.out.store((k, 0), x)
    x = s.tile
    s.out.store(s.at, x)


@accepted
def test_name_of_a_sampler_reused(w, s):
    source = s.a
    s.out.store(s.at, source.load(s.at))
    with w.when(s.flag):
        source = s.tensor.sampler((2, 4), edges=ckw.Edge.CLAMP)
        s.out.store(s.at, source.load(s.at))


@accepted
def test_python_loops_outside_and_inside(w, s):
    for row in range(2):
        s.out.store((row, 0), 1)
    for repeat in range(2):
        for k in w.range(s.n):
            offset = repeat
            for row in range(5):
                with w.when(k > row):
                    part = s.a.load((row, k + offset))
                    s.out.store((row, k), part)
                offset += 1


@accepted
def test_variables_updated_in_place(w, s):
    total, sums = w.var(0, like=s.a), [w.var(0.0), w.var(0.0)]
    s.best, at = w.var(0.0), ckw.MultiIndex(w.var(0), 0)
    for _ in w.range(s.n):
        total += s.a.load(at)
        total[0] *= 2
        sums[1] += 1
        s.best -= 1
        at[0] += 1


@accepted
def test_comprehensions(w, s):
    x = s.tile
    rows = [x + row for row in range(2)]
    for k in w.range(s.n):
        x = s.a.load((k, 0))
        rows = [x + row for row in range(3)]
        s.out.store((k, 0), sum(row * x for row in rows))
    [s.out.store((k, 0), 1) for k in w.range(s.n)]


@accepted
def test_scratch_list_filled_in_the_block(w, s):
    rows, found = [None] * 2, {}
    for k in w.range(s.n):
        for row in range(2):
            rows[row] = found[row] = s.a.load((row, k))
        s.out.store((0, k), rows[0] + found[1])


@accepted
def test_helpers_with_state_of_their_own(w, s):
    def power(x, count):
        result = 1
        while count:
            result, count = result * x, count - 1
        return result

    def row_sum(row):
        total = w.var(0, like=s.a)
        for k in w.range(s.n):
            total += power(s.a.load((row, k)), 3)
        return total[...]

    for row in w.range(s.n):
        s.out.store((row, 0), row_sum(row))


@accepted
def test_closure_that_reads_the_present_value(w, s):
    def doubled():
        return x * 2

    x = s.tile
    s.out.store(s.at, doubled())
    for k in w.range(s.n):
        x = s.a.load((k, 0))
        s.out.store((k, 0), doubled())


@accepted
def test_generators_that_wrap_loops(w, s):
    def origins():
        for row in w.range(0, s.n, 2):
            for column in w.range(0, s.n, 4):
                yield row, column

    def steps():
        yield from w.range(s.n)

    for _ in range(2):
        for row, column in origins():
            s.out.store((row, column), 1)
        for row in steps():
            s.out.store((row, 0), 1)
        for row, x in ((k, s.a.load((k, 0))) for k in w.range(s.n)):
            s.out.store((row, 0), x)


@accepted
def test_adaptors_that_pass_each_step_on(w, s):
    for row in map(abs, w.range(s.n)):
        s.out.store((row, 0), 1)
    for row in itertools.chain(w.range(2), w.range(4, s.n)):
        s.out.store((row, 0), 1)


@accepted
def test_else_of_a_loop_that_never_breaks(w, s):
    for row in w.range(s.n):
        s.out.store((row, 0), 1)
    else:
        s.out.store(s.at, 2)


@accepted
def test_update_of_a_snapshot_that_is_used(w, s):
    for number, row in enumerate(w.var(s.tile)):
        row += 100
        s.out.store((number, 0), row)


@accepted
def test_wrapped_conditions(w, s):
    @contextlib.contextmanager
    def unless(condition):
        with w.when(~condition):
            yield

    def only_if(condition):
        with w.when(condition):
            yield

    for k in w.range(s.n):
        with unless(s.flag):
            s.out.store((k, 0), 1)
        with w.otherwise():
            s.out.store((k, 0), 2)
        with contextlib.ExitStack() as stack:
            for limit in range(3):
                stack.enter_context(w.when(k > limit))
            s.out.store((k, 0), 3)
        with w.when(s.flag), w.when(k > 1):
            for _ in only_if(k > 2):
                s.out.store((k, 0), 4)
            s.out.store((k, 0), 5)


@accepted
def test_python_jumps_that_stay_inside(w, s):
    for k in w.range(s.n):
        with w.when(s.flag):
            for row in range(4):
                if row == 1:
                    continue
                if row == 2:
                    break
                s.out.store((row, k), 1)
        if s.tile.shape:
            continue
        s.out.store(s.at, 1)


def test_barriers_under_what_the_group_agrees_on():
    s = Scene(group=8)
    w = s.w
    for _ in w.range(w.group_id() + s.n):
        with w.when(s.flag):
            s.out.store(s.at, 1)
        w.barrier()
        with w.when(w.group_reduce("max", s.flag)):
            w.break_()
    assert w.finish().launch.group == (8,)


MODULE = """
x = s.tile
total = w.var(0, like=s.a)
for k in w.range(s.n):
    x = {}
    with w.when(s.flag):
        total += sum([x * weight for weight in range(2)])
kernel = w.finish()
"""


def test_module_level_code():
    def run(value):
        s = Scene()
        names = {"s": s, "w": s.w, "__name__": "script"}
        exec(MODULE.format(value), names)
        return names["kernel"]

    assert run("s.a.load((k, 0))").name == "scene"
    with pytest.raises(ckw.AuthorError, match="`x`"):
        run("x + 1")


SURROUNDINGS = [
    "{}",
    "if yes:\n {}",
    "if not yes:\n work()\nelse:\n {}",
    "if yes:\n {}\nelse:\n work()",
    "for _ in range(1):\n {}",
    "for _ in w.range(2):\n {}",
    "left = [1]\nwhile left:\n left.pop()\n {}",
    "try:\n {}\nfinally:\n work()",
    "try:\n {}\nexcept KeyError:\n work()",
    "with w.when(flag):\n {}",
    "match yes:\n case True:\n  {}",
]
BODIES = [
    "pass",
    "work()",
    "if yes:\n work()\nelse:\n work()",
    "for _ in range(2):\n work()",
    "try:\n work()\nexcept KeyError:\n pass",
]
ENDINGS = ["", "work()", "return", "return 1", "return flag", "return work()", "return yes and flag"]


def nest(outer, inner):
    indent = next(line for line in outer.splitlines() if "{}" in line).index("{}")
    return outer.format(textwrap.indent(inner, " " * indent).lstrip())


def record_function(body):
    s, names = Scene(), {}
    exec(nest("def function(w, flag, yes, work):\n {}", body), names)
    names["function"](s.w, s.flag, True, lambda: None)
    return s.w.finish()


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_every_way_out_of_a_branch(surrounding):
    """Each Python version lays out, and copies, the code that follows a `with` in its own way."""
    for body, ending in itertools.product(BODIES, ENDINGS):
        assert record_function(nest(surrounding, nest("with w.when(flag):\n {}", body)) + f"\n{ending}")
    for jump, ending in itertools.product(["break", "continue", "return", "return 1"], ENDINGS):
        loop = f"for _ in range(1):\n with w.when(flag):\n  {jump}\n work()"
        with pytest.raises(ckw.AuthorError, match=r"w\.break_"):
            record_function(nest(surrounding, loop) + f"\n{ending}")
