"""Loops and branches on the device."""

import itertools

import numpy as np

import ckw_py as ckw

from .harness import extents, numbered


def one_item(name):
    w = ckw.KernelWriter(name)
    w.launch(1)
    return w


def digest(values):
    """A number that depends on each value and on their order."""
    total = 0
    for value in values:
        total = (total * 31 + value + 100) % 1_000_003
    return total


def device_digest(w, steps):
    total = w.var(0)
    for value in steps:
        total[...] = (total * 31 + value + 100) % 1_000_003
    return total


def test_ranges_count_like_pythons(build):
    def ranges(make, start, stop, step):
        return [
            make(stop),
            make(start, stop),
            make(start, stop, step),
            make(start, stop, -2),
            make(9, 0, -4),
            make(3, 3),
        ]

    w = one_item("ranges")
    out = w.output("out", ckw.i64, 8).sampler()
    loops = ranges(w.range, *(w.scalar(name, ckw.i32) for name in ("start", "stop", "step")))
    for at, steps in enumerate([*loops, loops[2], w.range(7, unroll=2)]):
        out.store(at, device_digest(w, steps))
    run = build(w)
    for start, stop, step in itertools.product((-3, 0, 7), (-4, 0, 7), (-3, -1, 1, 2, 20)):
        loops = ranges(range, start, stop, step)
        run.check(
            {"start": start, "stop": stop, "step": step}, out=[digest(each) for each in [*loops, loops[2], range(7)]]
        )


def test_bounds_are_read_once(probe):
    w = probe.w
    limit, steps = w.var(probe.tile(3, np.int64)), w.var(0)
    for _ in w.range(limit):
        limit += 1
        steps += 1
    probe.expect(steps, 3)
    probe.check()


def test_branches(build):
    def is_odd(value):
        answer = w.var(False)
        with w.when(value % 2):
            answer[...] = True
        return answer

    def case(value, result):
        with w.elsewhen(x == value):
            kind[...] = result

    w = ckw.KernelWriter("branches")
    out = w.output("out", ckw.i64, 12).sampler()
    (x,) = w.grid(out)
    kind, small = w.var(0), w.var(x < 2)
    with w.when(small):
        small[...] = False  # The branches that follow have been decided already.
        kind[...] = 1
    with w.elsewhen(is_odd(x)):
        with w.when(x > 6):
            kind[...] = 2
        with w.otherwise():
            kind[...] = 3
    case(4, 4)
    with w.elsewhen(x < 7):
        kind[...] = 5
    with w.otherwise():
        kind[...] = 6
    with w.when(False):
        kind += 100
    with w.otherwise():
        kind += 10
    out.store(x, kind)
    build(w).check({}, out=np.array([1, 1, 5, 3, 4, 3, 5, 2, 6, 2, 6, 2]) + 10)


def test_jumps(build):
    def model(x):
        seen = []
        for i in range(6):
            if i == x % 4:
                continue
            for j in range(i):
                if j * i > x:
                    break
                seen.append(i * 10 + j)
            if i + 6 == x:
                return -1
        return digest(seen)

    def steps():
        for i in w.range(6):
            with w.when(i == x % 4):
                w.continue_()
            for j in w.range(i):
                with w.when(j * i > x):
                    w.break_()
                yield i * 10 + j
            with w.when(i + 6 == x):
                w.return_()

    w = ckw.KernelWriter("jumps")
    out = w.output("out", ckw.i64, 16, init=-1).sampler()
    (x,) = w.grid(out)
    out.store(x, device_digest(w, steps()))
    build(w).check({}, out=[model(x) for x in range(16)])


def test_split_loops_take_each_step_once(build):
    """The steps whose tiles are whole are split from the others, wherever in the loop those come."""
    w = one_item("peeled")
    a = w.input("a", ckw.i64, "N").sampler(4, x=ckw.Edge.fill(-1))
    start, n = w.scalar("start", ckw.i32), w.dim("N")

    def sums(bounds, place, skipped=None, last=None):
        for k in w.range(*bounds):
            if skipped is not None:
                with w.when(k == skipped):
                    w.continue_()
            yield a.load(place(k)).sum()
            if last is not None:
                with w.when(k == last):
                    w.break_()

    def cases(start, n):
        return [
            ((start, n + 5, 4), lambda k: k),
            ((start, n, 3), lambda k: 2 * k + 1),
            ((start, n, 1), lambda k: n - k - 4),
            ((n, start, -4), lambda k: k - 2),
            ((0, n, 4), lambda k: k, 4),
            ((0, n, 4), lambda k: k, None, 4),
        ]

    def model(x, bounds, place, skipped=None, last=None):
        padded = np.pad(x, 40, constant_values=-1)
        steps = [k for k in range(*bounds) if k != skipped and (last is None or k <= last)]
        return digest(int(padded[40 + place(k) :][:4].sum()) for k in steps)

    out = w.output("out", ckw.i64, 6).sampler()
    for at, case in enumerate(cases(start, n)):
        out.store(at, device_digest(w, sums(*case)))
    run = build(w)
    for length, first in itertools.product(extents(4), (-6, 0, 1, 9)):
        x = numbered(length, dtype=np.int64)
        run.check({"a": x, "start": first}, out=[model(x, *case) for case in cases(first, length)])
