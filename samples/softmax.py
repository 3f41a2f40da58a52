"""A softmax over rows of any length, with one work-group for each row.

A layout spreads a tile over a group's work-items, its lanes. Arithmetic on such a tile stays in each lane's own
registers, and a reduction such as max() combines the lanes.
"""

import numpy as np

import ckw_py as ckw


def softmax(lanes=64, per_lane=4):
    w = ckw.KernelWriter("softmax")
    layout = ckw.Layout.lanes(1, lanes) * ckw.Layout.registers(1, per_lane)
    chunk = lanes * per_lane
    # A fill of 0 could be the maximum, and would add to the sum. -inf does neither.
    x = w.input("x", ckw.f32, ("M", "N")).sampler(chunk, layout=layout, x=ckw.Edge.fill(-np.inf))
    out = w.output("out", ckw.f32, ("M", "N")).sampler(chunk, layout=layout)
    row, _ = w.grid(out, axes=0)  # Groups are spread over the rows alone. Each loops along its own.

    peaks = w.var(-np.inf, like=x)
    for j in w.range(0, w.dim("N"), chunk):
        peaks[...] = ckw.maximum(peaks, x.load((row, j)))
    peak = peaks.max()

    sums = w.var(0, like=x)
    for j in w.range(0, w.dim("N"), chunk):
        sums += ckw.exp(x.load((row, j)) - peak)
    total = sums.sum()

    for j in w.range(0, w.dim("N"), chunk):
        out.store((row, j), ckw.exp(x.load((row, j)) - peak) / total)
    return w.finish()


def reference(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def main():
    run = ckw.Device.default().compile(softmax())
    for shape in [(3, 1), (5, 255), (7, 1031)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32) - 200  # exp(x) alone would be 0.
        np.testing.assert_allclose(run(x=x), reference(x), rtol=1e-4)
        print(f"{shape} matches NumPy")


if __name__ == "__main__":
    main()
