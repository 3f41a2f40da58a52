"""out = scale * x + tanh(y), eight elements at a time, for any length.

Whole tiles move as vectors. The last tile holds the leftovers, and the same code serves it.
"""

import numpy as np

import ckw_py as ckw


def scale_and_add(width=8):
    w = ckw.KernelWriter("scale_and_add")
    x = w.input("x", ckw.f32, "N").sampler(width)
    y = w.input("y", ckw.f32, "N").sampler(width)
    scale = w.scalar("scale", ckw.f32)  # Passed at launch, so a new value needs no new build.
    out = w.output("out", ckw.f32, "N").sampler(width)
    origin = w.grid(out)
    out.store(origin, scale * x.load(origin) + ckw.tanh(y.load(origin)))
    return w.finish()


def reference(x, y, scale):
    return scale * x + np.tanh(y)


def main():
    run = ckw.Device.default().compile(scale_and_add())
    for length in (1, 7, 8, 9, 1003):
        x, y = np.random.default_rng(0).standard_normal((2, length), np.float32)
        memory = np.full(length + 8, -1, np.float32)
        run(x=x, y=y, scale=0.5, out=memory[:length])  # An output may be a view of your own array.
        np.testing.assert_allclose(memory[:length], reference(x, y, 0.5), atol=1e-5)
        assert (memory[length:] == -1).all(), "the leftovers were stored past the end"
        print(f"length {length} matches NumPy, with {length % 8} left over")


if __name__ == "__main__":
    main()
