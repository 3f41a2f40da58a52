import numpy as np
import pytest

import ckw_py as ckw
from tests.language.harness import extents, numbered, scrambled

MODELS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@pytest.mark.parametrize("dtype", [ckw.i32, ckw.u32, ckw.i64, ckw.u64, ckw.f32, ckw.f64])
def test_operations(build, dtype):
    names = list(MODELS)[: 3 if dtype.kind == "f" else None]
    w = ckw.KernelWriter("atomics")
    a = w.input("a", dtype, ("M", "N")).sampler((1, 2))
    totals = w.inout("totals", dtype, (len(names), "N")).sampler((1, 2))
    _, x = at = w.grid(a, group=16)
    for row, name in enumerate(names):
        totals.atomic(name, (row, x), a.load(at), mask=a.valid(at))
    w.output("old", dtype, ("M", "N")).sampler((1, 2)).store(
        at, w.inout("swapped", dtype, ("M", "N")).sampler((1, 2)).atomic("exchange", at, a.load(at))
    )
    compared = w.inout("compared", dtype, ("M", "N")).sampler((1, 2))
    w.output("seen", dtype, ("M", "N")).sampler((1, 2)).store(
        at, compared.atomic("compare_exchange", at, 77, expected=a.load(at))
    )
    run = build(w)
    for n in extents(2):
        data = scrambled(37, n, dtype=np.int64).astype(dtype.dtype)
        expected = [MODELS[name].reduce(data, 0, dtype.dtype, initial=5) for name in names]
        guesses = np.where(numbered(37, n) % 2, data, np.roll(data, 1))
        run.check(
            {"a": data, "totals": np.full((len(names), n), 5), "swapped": numbered(37, n), "compared": guesses},
            compared=np.where(guesses == data, 77, guesses),
            seen=guesses,
            totals=expected,
            swapped=data,
            old=numbered(37, n),
        )


def test_histogram_counts_neither_fill_nor_strays(build):
    w = ckw.KernelWriter("histogram")
    a = w.input("a", ckw.i32, "N").sampler(4)
    at = w.grid(a, group=8)
    bins, valid = a.load(at), a.valid(at)
    w.output("direct", ckw.i32, 8, init=0).sampler(4).atomic("add", 0, 1, rows=bins, mask=valid)
    shared, lane = w.local("shared", ckw.i32, 8), w.local_id()
    shared.sampler().store(lane, 0)
    w.barrier()
    shared.sampler(4).atomic("add", 0, 1, rows=bins, mask=valid)
    w.barrier()
    # Only the first work-item of a group is sure not to be padding, which writes nothing.
    staged = w.output("staged", ckw.i32, 8, init=0).sampler(8)
    staged.atomic("add", 0, shared.sampler(8).load(0), mask=lane == 0)
    run = build(w)
    for n in (*extents(4), 131):
        data = scrambled(n, dtype=np.int32)
        counts = np.bincount(data[(data >= 0) & (data < 8)], minlength=8)
        run.check({"a": data}, direct=counts, staged=counts)


def test_the_whole_group_flushes_local_bins(build):
    layout = ckw.Layout.lanes(1, 8) * ckw.Layout.registers(1, 2)
    w = ckw.KernelWriter("local_histogram")
    a = w.input("a", ckw.i32, "N").sampler(16, layout=layout)
    at = w.grid(a)
    bins = w.local("bins", ckw.i32, 16).sampler(16, layout=layout)
    bins.store(0, 0)
    w.barrier()
    bins.atomic("add", 0, 1, rows=a.load(at), mask=a.valid(at))
    w.barrier()
    w.output("counts", ckw.i32, 16, init=0).sampler(16, layout=layout).atomic("add", 0, bins.load(0))
    run = build(w)
    for n in (*extents(16), 131):
        data = 15 - np.arange(n) % 16
        run.check({"a": data}, counts=np.bincount(data, minlength=16))


def test_each_ticket_is_given_once(build):
    w = ckw.KernelWriter("tickets")
    tickets = w.output("tickets", ckw.i32, "N").sampler()
    at = w.grid(tickets)
    tickets.store(at, w.output("next", ckw.i32, (), init=0).sampler().atomic("add", (), 1))
    results = build(w).run({"tickets": np.zeros(301), "next": 99})
    assert (sorted(results["tickets"]), results["next"]) == (list(range(301)), 301)
