"""A linear layer on tensor cores: gelu(x @ weights.T + bias), for f16 matrices of any size.

`stage` has the group copy a block to local memory ahead of its use, and `mma` multiplies staged blocks. The target
decides how: TMA and wgmma on an H100, cp.async and mma.sync on an A100, plain loads and arithmetic on a CPU.
"""

import math

import numpy as np

import ckw_py as ckw


def linear(target, tm=128, tn=256, tk=64, depth=4):
    w = ckw.KernelWriter("linear", target)
    layout = w.mma_layout((tm, tn))  # How the target's matrix instructions spread an accumulator over a group.
    x = w.input("x", ckw.f16, ("M", "K")).sampler((tm, tk))
    weights = w.input("weights", ckw.f16, ("N", "K")).sampler((tn, tk))
    bias = w.input("bias", ckw.f16, ("N",)).sampler((tn,), layout=layout)
    y = w.output("y", ckw.f16, ("M", "N")).sampler((tm, tn), layout=layout)

    for i, j in w.tiles(y, groups=target.compute_units, band=16):  # Each group takes one tile after another.
        acc = w.var(0, like=y)  # f32
        for k in w.range(0, w.dim("K"), tk):
            acc.mma(x.stage((i, k), depth=depth), weights.stage((j, k), depth=depth).T)
        y.store((i, j), ckw.ops.gelu(acc + bias.load((j,))))  # The accumulator is a tile like any other.
    return w.finish()


def reference(x, weights, bias):
    z = x.astype(np.float64) @ weights.T.astype(np.float64) + bias
    return z * (1 + np.vectorize(math.erf, otypes=[float])(z / math.sqrt(2))) / 2


def main():
    device = ckw.Device.default()
    # Only Hopper has the local memory for the large blocks.
    blocks = {} if device.target.capabilities.async_products else {"tm": 64, "tn": 32, "tk": 32, "depth": 3}
    run = device.compile(linear(device.target, **blocks))
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.standard_normal(shape).astype(np.float16) for shape in [(301, 200), (328, 200), (328,)])
    np.testing.assert_allclose(run(x, weights, bias), reference(x, weights, bias), rtol=1e-3, atol=1e-3)
    print(f"301x328x200 matches NumPy, by {' and '.join(sorted(device.last_paths)) or 'emulation'}")


if __name__ == "__main__":
    main()
