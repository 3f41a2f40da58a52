"""A linear layer, gelu(x @ weights.T + bias), as a block kernel.

The function says what happens to one block of the result. For each device we choose the blocks' sizes, and use
tensor cores, local memory or packed panels as it has them.
"""

import math

import numpy as np

import ckw_py as ckw


def linear(dtype=ckw.f32):
    w = ckw.BlockWriter("linear")
    m, n, k = w.block_sizes("m", "n", "k")
    x = w.input("x", dtype, ("M", "K")).sampler((m, k))
    weights = w.input("weights", dtype, ("N", "K")).sampler((n, k))
    bias = w.input("bias", dtype, "N").sampler(n)
    y = w.output("y", dtype, ("M", "N")).sampler((m, n))
    i, j = w.grid(y)  # The rest runs once for each block of y. This is the origin of ours.
    acc = w.var(0, like=y)  # An f32, even where y is f16.
    for p in w.range(0, w.dim("K"), k):
        acc.mma(x.load((i, p)), weights.load((j, p)).T)  # Past an edge, loads give zero.
    y.store((i, j), ckw.ops.gelu(acc + bias.load(j)))  # Past an edge, stores do nothing.
    return w.finish()


def reference(x, weights, bias):
    z = x.astype(np.float64) @ weights.T + bias
    return z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2


def main():
    kernel, device = linear(ckw.f16), ckw.Device.default()
    run, rng = device.compile(kernel), np.random.default_rng(0)
    for m, n, k in [(5, 7, 3), (67, 131, 259)]:
        arrays = [rng.standard_normal(shape).astype(np.float16) for shape in [(m, k), (n, k), n]]
        np.testing.assert_allclose(run(*arrays), reference(*arrays), rtol=2e-3, atol=2e-3)
        print(f"{m}x{n}x{k} matches NumPy on {device.target.name}")
    # What another device would run can be read anywhere.
    h100 = ckw.Target.named("h100")
    (explicit,) = kernel.explicit(h100, M=4096, N=4096, K=4096)
    print("An H100 would use wgmma:", "wgmma" in explicit.emit(h100))


if __name__ == "__main__":
    main()
