"""Counts each value of an array of bytes, with atomics on local memory.

Atomics on one place in global memory take turns across the whole device. Here each group counts in bins of its own,
and adds them to the result once. A layout shares out both jobs, so that no line needs a work-item's id.
"""

import numpy as np

import ckw_py as ckw

BINS = 256


def histogram(lanes=64, per_lane=4, steps=16):
    w = ckw.KernelWriter("histogram")
    layout = ckw.Layout.lanes(1, lanes) * ckw.Layout.registers(1, per_lane)
    chunk = lanes * per_lane
    x = w.input("x", ckw.u8, "N")
    counts = w.output("counts", ckw.i32, BINS, init=0).sampler(BINS, layout=layout)
    (start,) = w.grid(x.sampler(steps * chunk, layout=layout))  # A sampler may serve only to cut up the work.

    bins = w.local("bins", ckw.i32, BINS)
    all_bins = bins.sampler(BINS, layout=layout)
    all_bins.store(0, 0)
    w.barrier()
    values, chosen_bins = x.sampler(chunk, layout=layout), bins.sampler(chunk, layout=layout)
    for at in w.range(start, start + steps * chunk, chunk):
        # The fill past the array's end is 0, and without the mask it would be counted.
        chosen_bins.atomic("add", 0, 1, rows=values.load(at), mask=values.valid(at))
    w.barrier()
    counts.atomic("add", 0, all_bins.load(0))
    return w.finish()


def reference(x):
    return np.bincount(x, minlength=BINS)


def main():
    run = ckw.Device.default().compile(histogram())
    for length in (1, 4097, 100_003):
        x = np.random.default_rng(0).integers(0, BINS, length, np.uint8)
        np.testing.assert_array_equal(run(x=x), reference(x))
        print(f"length {length} matches NumPy")


if __name__ == "__main__":
    main()
