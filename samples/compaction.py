"""Stream compaction: moves each row's positive elements to its front, in order.

A running count of the kept elements gives each its place. A whole dim may be of any length, since the count is carried
from one piece of the row to the next.
"""

import numpy as np

import ckw_py as ckw


def compaction():
    w = ckw.BlockWriter("compaction")
    rows = w.block_sizes("rows")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((rows, "N"))
    packed = w.output("packed", ckw.f32, ("M", "N"), init=0).sampler()
    counts = w.output("counts", ckw.i64, "M").sampler(rows)
    i, _ = w.grid(x)
    block = x.load((i, 0))
    is_kept = block > 0
    packed.scatter((i + w.indices(x)[0], is_kept.cumsum(axis=1) - 1), block, mask=is_kept)
    counts.store(i, is_kept.sum(axis=1))
    return w.finish()


def reference(x):
    order = np.argsort(~(x > 0), axis=1, kind="stable")
    return np.take_along_axis(np.where(x > 0, x, 0), order, axis=1), (x > 0).sum(axis=1)


def main():
    x = np.random.default_rng(0).standard_normal((3, 1_000_003), np.float32)
    for found, expected in zip(ckw.Device.default().compile(compaction())(x), reference(x), strict=True):
        np.testing.assert_array_equal(found, expected)
    print(f"rows of {x.shape[1]} match NumPy")


if __name__ == "__main__":
    main()
