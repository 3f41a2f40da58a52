import numpy as np

import ckw_py as ckw


def scaled_sum():
    """Has formulas, preconditions, scalars and an `init`: row i of `y` is set for every second row of `x`."""
    w = ckw.KernelWriter("scaled sum")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((1, 4))
    bias = w.input("bias", ckw.f32, ("N",)).sampler((4,))
    alpha, spare = w.scalar("alpha", ckw.f32), w.scalar("spare", ckw.i64)
    half = (w.dim("M") + 1) // 2
    y = w.output("y", ckw.f32, (half + 2 * spare, "N"), init=-7).sampler((1, 4))
    w.require(alpha * 2 < 100, 'alpha must be "small" */ 100%s ??/')
    i, j = w.grid(y)
    with w.when(i < half):
        y.store((i, j), alpha * x.load((2 * i, j)) + bias.load((j,)))
    return w.finish()


def scaled_sum_reference(x, bias, alpha, spare):
    return np.concatenate([np.float32(alpha) * x[::2] + bias, np.full((2 * spare, x.shape[1]), -7, np.float32)])
