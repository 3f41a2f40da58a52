"""Past a limit a kernel is refused quickly; up to it, all works and costs in proportion to the kernel's size."""

import contextlib
import gc
import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py.writer import limits


def start(dtype=ckw.i64, shape=()):
    """A writer, a tile of its input, and a function that stores the result and finishes."""
    w = ckw.KernelWriter("grown")
    source, result = (declare(name, dtype, ("M", "N")) for declare, name in ((w.input, "x"), (w.output, "y")))
    origin = w.grid(result.sampler(shape))

    def finish(tile):
        result.sampler(shape).store(origin, tile)
        return w.finish()

    return w, source.sampler(shape).load(origin), finish


def chain(length):
    _, x, finish = start()
    for step in range(length):
        x = (x ^ step) * 3
    return finish(x)


def chain_of_dims(length):
    w, x, finish = start()
    formula = w.dim("N")
    for _ in range(length):
        formula = abs(~formula)
    return finish(x + formula)


def chain_of_squares(length):
    _, x, finish = start()
    x = x * 2
    for _ in range(length):
        x = x * x
    return finish(x)


def chain_of_remainders(length):
    _, x, finish = start()
    x = x % 1000 + 1
    for _ in range(length):
        x = ckw.maximum(1000 % x, 1) + 999 % x
    return finish(x)


def chain_in_a_loop(length):
    w, x, finish = start()
    total, cells = w.var(x), w.input("cells", ckw.i64, "C").sampler()
    for k in w.range(w.dim("C")):
        at = k
        for _ in range(length):
            at = at + w.dim("M")
        total += cells.load(at)
    return finish(total)


def elsewhens(length):
    w, x, finish = start()
    total = w.var(-1)
    for number in range(length):
        with (w.elsewhen if number else w.when)(x <= number):
            total[...] = number
    return finish(total)


def elsewhens_of_dims(length):
    w, x, finish = start()
    total = w.var(x)
    for number in range(length):
        with (w.elsewhen if number else w.when)(w.dim("N") == number):
            total[...] = number
    return finish(total)


def loops_of_loads(length):
    w, x, finish = start()
    total, cells = w.var(x), w.input("cells", ckw.i64, "C").sampler(2)
    for _ in range(length // 10):
        for k in w.range(0, w.dim("C"), 2):
            total += cells.load(k).sum()
    return finish(total)


def relay_beside_a_barrier(length):
    """What differs between work-items passes to one more variable on each turn of the loop."""
    w = ckw.KernelWriter("relay")
    w.launch(4, group=4)
    relay = tuple(w.var(0) for _ in range(length))
    for _ in w.range(3):
        for at in range(length):
            relay[at][...] = relay[at + 1] if at + 1 < length else w.local_id()
        w.barrier()
    w.output("y", ckw.i64, 4).sampler().store(w.local_id(), relay[0])
    return w.finish()


def tall_tile(rows):
    _, x, finish = start(ckw.f32, (rows, 2))
    return finish(x - x.max(0))


def wide_tile(columns):
    _, x, finish = start(ckw.f32, (1, columns))
    return finish(x[:, ::-1] + x.sum())


def tile_by_elements(length):
    w, x, finish = start(ckw.f32, (length, 1))
    copy = w.var(x)
    for at in range(length):
        copy[at] = x[-at] + copy[at - 1]
    return finish(copy)


def many_arguments(count):
    w, x, finish = start()
    for number in range(count // 2):
        x = x + w.input(f"x{number}", ckw.i64, f"N{number}").sampler().load(0)
    return finish(x)


def deep(formula):
    """The same value, by way of the deepest expression that the writer makes."""
    for _ in range(250):
        formula = ~formula
    return formula


def nested(depth):
    """Adds M to the elements that pass every test."""
    w, x, finish = start()
    total = w.var(x)

    def enter(level):
        if level == depth:
            total[...] = total + deep(w.dim("M"))
        elif level % 8 == 7:
            for _ in w.range(x % 2):
                enter(level + 1)
        else:
            with w.when(x != 2 * level + 1):
                enter(level + 1)

    enter(0)
    return finish(total)


def of_rank(rank):
    w = ckw.KernelWriter("ranked")
    shape = [f"D{axis}" for axis in range(rank)]
    x, y = w.input("x", ckw.i32, shape).sampler(2), w.output("y", ckw.i32, shape).sampler(2)
    origin = w.grid(y)
    y.store(origin, x.load(origin) + 1)
    return w.finish()


@contextlib.contextmanager
def counted():
    """Counts lines of Python that run. Unlike time, that is the same on a busy machine."""
    count = SimpleNamespace(lines=0)

    def trace(*_):
        count.lines += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(previous)


def cost(grow, size):
    """The lines that run, and the most bytes that are held, to record and emit."""
    with counted() as count:
        grow(size).emit(ckw.Target(name="any"))
    gc.collect()
    tracemalloc.start()
    try:
        grow(size).emit(ckw.Target(name="any"))
        return np.array([count.lines, tracemalloc.get_traced_memory()[1]])
    finally:
        tracemalloc.stop()


def survives_pickling(kernel):
    return pickle.loads(pickle.dumps(kernel)).source == kernel.source


CHAINS = [chain, chain_of_dims, chain_of_squares, chain_of_remainders, chain_in_a_loop, elsewhens, elsewhens_of_dims]
GROWTHS = dict.fromkeys(
    [
        *CHAINS,
        loops_of_loads,
        relay_beside_a_barrier,
    ],
    20,
)
GROWTHS |= {
    many_arguments: 20,
    tall_tile: 6,
    wide_tile: 16,
    tile_by_elements: 12,
    nested: limits.NESTING // 10,
    of_rank: limits.RANK // 10,
}


@pytest.mark.parametrize("grow", GROWTHS)
@pytest.mark.slow
def test_ten_times_the_kernel_costs_about_ten_times_as_much(grow):
    size = GROWTHS[grow]
    grow(size).emit(ckw.Target(name="any"))  # Fills the caches.
    lines, memory = cost(grow, 10 * size) / cost(grow, size)
    assert lines < 13 and memory < 15


@pytest.mark.parametrize("grow", CHAINS)
def test_chains_longer_than_the_recursion_limit(grow):
    assert survives_pickling(grow(sys.getrecursionlimit() + 100))


@pytest.mark.slow
def test_long_chains_compute_the_right_values(device):
    x = np.array([[-5, 0, 17, 299, 300]])
    assert device.compile(elsewhens(300))(x=x).tolist() == [[0, 0, 17, 299, -1]]
    assert device.compile(elsewhens_of_dims(300))(x=x).tolist() == [[5] * 5]
    assert device.compile(chain_of_dims(300))(x=x).tolist() == (x + 305).tolist()


@pytest.mark.parametrize("shape", [(64, 64), (1, limits.TILE_REGISTERS)])
@pytest.mark.slow
def test_the_largest_tile(shape):
    assert shape[0] * shape[1] == limits.TILE_REGISTERS
    _, x, finish = start(ckw.f32, shape)
    kernel = finish(x + x.max())
    assert kernel.source.count("vstore16") >= limits.TILE_REGISTERS // 16


def test_the_deepest_nesting(device):
    kernel = nested(limits.NESTING)
    assert survives_pickling(kernel)
    x = np.array([[0, 1, 15, 125, 129]])
    assert device.compile(kernel)(x=x).tolist() == [[0, 1, 16, 125, 130]]


def test_the_highest_rank(device):
    kernel = of_rank(limits.RANK)
    assert survives_pickling(kernel)
    x = np.arange(60, dtype=np.int32).reshape(2, *[1] * 14, 3, *[1] * (limits.RANK - 18), 2, 5)
    assert np.array_equal(device.compile(kernel)(x=x), x + 1)


def test_the_most_statements():
    w = ckw.KernelWriter("long")
    w.launch(1, group=1)
    for _ in range(limits.STATEMENTS):
        w.comment("one")
    with pytest.raises(ckw.LimitError, match=f"statements, where the limit is {limits.STATEMENTS}; use w.range"):
        w.comment("one too many")
    assert w.finish().source.count("// one") == limits.STATEMENTS


@pytest.mark.parametrize("access", ["load", "store"])
def test_the_statements_inside_an_access_count_too(monkeypatch, access):
    monkeypatch.setattr(limits, "STATEMENTS", 1000)
    w = ckw.KernelWriter("long")
    sampler = w.inout("x", ckw.f32, ("M", "N")).sampler((16, 16))
    origin = w.grid(sampler)
    with pytest.raises(ckw.LimitError, match="statements"):
        for _ in range(4):
            sampler.load(origin) if access == "load" else sampler.store(origin, 0)


HUGE = 10**9
TOO_MUCH = {
    "a variable": lambda w: w.var(0, shape=(limits.TILE_REGISTERS + 1,)),
    "a huge variable": lambda w: w.var(0, shape=(HUGE, HUGE)),
    "a variable like a sampler": lambda w: w.var(0, like=w.input("x", ckw.f32, "N").sampler(HUGE)),
    "a load": lambda w: w.input("x", ckw.f32, ("M", "N")).sampler((HUGE, HUGE)).load((0, 0)),
    "a store": lambda w: w.output("x", ckw.f32, ("M", "N")).sampler((HUGE, 1)).store((0, 0), 0),
    "a dilated load": lambda w: w.input("x", ckw.f32, "N").sampler(HUGE).load(0, step=2),
    "a mask": lambda w: w.input("x", ckw.f32, "N").sampler(HUGE).valid(0),
    "indices": lambda w: w.indices(w.input("x", ckw.f32, "N").sampler(HUGE)),
    "a constant": lambda w: w.constant(np.broadcast_to(0, (HUGE,))),
    "a broadcast": lambda w: w.var(0, shape=(65, 1)) + w.var(0, shape=(64,)),
    "a product": lambda w: w.var(0, shape=(65, 1)) @ w.var(0, shape=(1, 64)),
    "a rank": lambda w: w.input("x", ckw.f32, [1] * (limits.RANK + 1)),
    "a rank in local memory": lambda w: w.local("x", ckw.f32, [1] * (limits.RANK + 1)),
    "unrolling": lambda w: [None for _ in w.range(10**4, unroll=10**4)],
    "a static container": lambda _: ckw.StaticBuffer(HUGE),
    "nesting": lambda _: nested(limits.NESTING + 1),
    "endless nesting": lambda _: nested(HUGE),
}


@pytest.mark.parametrize("mistake", TOO_MUCH)
def test_a_refusal_is_quick_and_names_the_limit_the_fix_and_the_line(mistake):
    w = ckw.KernelWriter("excessive")
    w.launch(1)
    with counted() as count, pytest.raises(ckw.LimitError, match=r"where the limit is \d+; \w+") as refusal:
        TOO_MUCH[mistake](w)
    assert refusal.value.location.file == __file__
    assert count.lines < 500_000


def test_a_long_size_formula_names_its_limit():
    w = ckw.KernelWriter("formula")
    w.input("x", ckw.f32, "N")
    size = w.dim("N")
    for _ in range(100):
        size = (size * 3 + 1) // 2
    with pytest.raises(ckw.LimitError, match="formula past the limit of 200"):
        w.output("y", ckw.f32, size)
