"""The kernel that multiply.c runs. CMake exports it with `ckw export product.py:product`."""

import ckw_py as ckw


def product(tm=4, tn=8, tk=4):
    w = ckw.KernelWriter("product")
    a = w.input("a", ckw.f32, ("M", "K")).sampler((tm, tk))
    b = w.input("b", ckw.f32, ("K", "N")).sampler((tk, tn))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((tm, tn))
    least = w.scalar("least", ckw.f32)
    i, j = w.grid(c)
    acc = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), tk):
        acc.mma(a.load((i, k)), b.load((k, j)))
    c.store((i, j), ckw.maximum(acc[...], least))
    return w.finish()
