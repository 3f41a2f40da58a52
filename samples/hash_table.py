"""Counts keys in a hash table with linear probing, and looks them up.

To insert, a work-item tries slot after slot until compare_exchange finds one that is empty or has its key. To look
up, a block probes for all its keys at once, with a mask for those that are not yet settled.
"""

import numpy as np

import ckw_py as ckw

EMPTY = -1


def first_slot(key, slots):
    return (key.view(ckw.u32) * 2654435761 >> 8) % slots


def insert():
    w = ckw.KernelWriter("insert")
    keys = w.input("keys", ckw.i32, "N").sampler()
    table = w.output("table", ckw.i32, "S", init=EMPTY).sampler()
    counts = w.output("counts", ckw.i32, "S", init=0).sampler()
    w.require(w.dim("N") < w.dim("S"), "the table must keep an empty slot")
    key = keys.load(w.grid(keys))
    for probe in w.loop():
        slot = (first_slot(key, w.dim("S")) + probe) % w.dim("S")
        # A grid of single elements has no fill, so there is nothing to mask.
        found = table.atomic("compare_exchange", slot, key, expected=EMPTY, mask=True)
        with w.when((found == EMPTY) | (found == key)):
            counts.atomic("add", slot, 1, mask=True)
            w.break_()
    return w.finish()


def look_up():
    w = ckw.BlockWriter("look_up")
    n = w.block_sizes("n")
    keys, out = w.input("keys", ckw.i32, "N").sampler(n), w.output("out", ckw.i32, "N").sampler(n)
    table, counts = w.input("table", ckw.i32, "S").sampler(), w.input("counts", ckw.i32, "S").sampler()
    i = w.grid(keys)
    slot, is_open = w.var(first_slot(keys.load(i), w.dim("S"))), w.var(keys.valid(i))
    for _ in w.range(w.dim("S")):
        found = table.gather(slot, mask=is_open, other=EMPTY)
        is_open[...] = (found != EMPTY) & (found != keys.load(i))
        slot[...] = (slot + is_open) % w.dim("S")
        with w.when(~is_open.any()):
            w.break_()
    out.store(i, counts.gather(slot))
    return w.finish()


def main():
    device, keys = ckw.Device.default(), np.random.default_rng(0).integers(0, 3000, 2000, np.int32)
    table, counts = np.empty((2, 2003), np.int32)
    device.compile(insert())(keys=keys, table=table, counts=counts)
    found = device.compile(look_up())(keys=np.arange(3000, dtype=np.int32), table=table, counts=counts)
    np.testing.assert_array_equal(found, np.bincount(keys, minlength=3000))
    print(f"the counts of {np.count_nonzero(found)} keys match NumPy")


if __name__ == "__main__":
    main()
