"""The project's one kernel: the length of each row of a matrix."""

import ckw_py as ckw


def row_norms(lanes=32):
    w = ckw.KernelWriter("row_norms")
    layout = ckw.Layout.lanes(1, lanes)
    x = w.input("x", ckw.f32, ("M", "N")).sampler(lanes, layout=layout)
    norms = w.output("norms", ckw.f32, "M").sampler(layout=layout)  # Every lane will hold the sum; one stores it.
    row, _ = w.grid(x, axes=0)
    squares = w.var(0, like=x)
    for j in w.range(0, w.dim("N"), lanes):
        squares += x.load((row, j)) ** 2
    norms.store(row, ckw.sqrt(squares.sum()))
    return w.finish()
