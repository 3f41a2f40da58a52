"""relu(a @ b) for matrices of any size, on the best device at hand.

A kernel is a Python function that runs once and records what one work-item does. Here each work-item computes
one 4x8 tile of the result. No line checks a bound: the samplers do, and only for tiles that cross an edge.
"""

import numpy as np

import ckw_py as ckw


def matmul(tm=4, tn=8, tk=4):
    w = ckw.KernelWriter("matmul")
    a = w.input("a", ckw.f32, ("M", "K")).sampler((tm, tk))  # A named extent is known only at launch.
    b = w.input("b", ckw.f32, ("K", "N")).sampler((tk, tn))
    c = w.output("c", ckw.f32, ("M", "N")).sampler((tm, tn))
    i, j = w.grid(c)  # One work-item for each tile of c. This is the origin of ours.
    acc = w.var(0, like=c)
    for k in w.range(0, w.dim("K"), tk):  # A loop on the device.
        acc.mma(a.load((i, k)), b.load((k, j)))  # Past an edge, loads give zero.
    c.store((i, j), ckw.maximum(acc[...], 0))  # Past an edge, stores do nothing.
    return w.finish()


def reference(a, b):
    return np.maximum(a @ b, 0)


def main():
    kernel = matmul()  # This needs no driver. Its OpenCL C is in kernel.source.
    device = ckw.Device.default()
    run = device.compile(kernel)
    rng = np.random.default_rng(0)
    for m, n, k in [(1, 1, 1), (5, 7, 3), (127, 255, 61), (301, 203, 509)]:
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        np.testing.assert_allclose(run(a=a, b=b), reference(a, b), atol=1e-3)
        print(f"{m}x{n}x{k} matches NumPy on {device.target.name}")


if __name__ == "__main__":
    main()
