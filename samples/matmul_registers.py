"""a @ b.T on half-precision matrices, with a tile of the result in each work-item's registers.

A step loads (tm + tn) * tk elements for tm * tn * tk multiply-adds, so a larger tile does more for each load,
until the registers run out. Tile sizes are plain Python arguments: to tune a kernel, call its function again.
"""

import numpy as np

import ckw_py as ckw


def matmul(tm=4, tn=4, tk=4):
    w = ckw.KernelWriter("matmul_registers")
    a = w.input("a", ckw.f16, ("M", "K")).sampler((tm, tk))
    b = w.input("b", ckw.f16, ("N", "K")).sampler((tn, tk))
    # This rule puts the short tile first in each row, so that all the others are whole.
    c = w.output("c", ckw.f16, ("M", "N")).sampler((tm, tn), x=ckw.Edge.OVERLAPPING_MIN)
    i, j = w.grid(c, band=4)  # Four rows of tiles at a time, which share b's rows in the cache.
    acc = w.var(0, like=c)  # f32: f16 values are only stored, and are rounded once, by the store.
    for k in w.range(0, w.dim("K"), tk):
        acc.mma(a.load((i, k)), b.load((j, k)).T)  # .T renames registers and moves nothing.
    c.store((i, j), acc)
    return w.finish()


def reference(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).T


def main():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((67, 45)).astype(np.float16), rng.standard_normal((83, 45)).astype(np.float16)
    for tm, tn in [(1, 1), (4, 4)]:
        c = ckw.Device.default().compile(matmul(tm, tn))(a=a, b=b)
        np.testing.assert_allclose(c, reference(a, b), rtol=1e-3, atol=1e-4)
        print(f"{tm}x{tn} tiles match NumPy, with {tm * tn / (tm + tn)} multiply-adds for each element loaded")


if __name__ == "__main__":
    main()
