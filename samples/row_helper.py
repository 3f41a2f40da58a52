"""Rolls a matrix's rows, like np.roll(x, shift, axis=0), with a memory helper.

sampler.load moves rows that are evenly spaced. It is built on a helper, which you can drive yourself to give
each row a place of its own: initialize, then write_row for each row, then finalize. The edge rules still hold.
"""

import numpy as np

import ckw_py as ckw


def roll_rows(rows=4, columns=8):
    w = ckw.KernelWriter("roll_rows")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((rows, columns))
    shift = w.scalar("shift", ckw.i32)
    out = w.output("out", ckw.f32, ("M", "N")).sampler((rows, columns))
    i, j = w.grid(out)

    loader = ckw.MemoryOpBufferHelper(x, "load")
    loader.initialize(None, x=j)  # None asks for a new tile; a Var would be loaded in place.
    for row in range(rows):
        loader.write_row(row, y=(i + row - shift) % w.dim("M"))  # % floors, as in NumPy.
    out.store((i, j), loader.finalize())
    return w.finish()


def reference(x, shift):
    return np.roll(x, shift, axis=0)


def main():
    run = ckw.Device.default().compile(roll_rows())
    x = np.random.default_rng(0).standard_normal((11, 19), np.float32)
    for shift in (0, 3, -5, 40):
        np.testing.assert_array_equal(run(x=x, shift=shift), reference(x, shift))
        print(f"a shift of {shift} matches NumPy")


if __name__ == "__main__":
    main()
