"""A step of the heat equation in a periodic box, by a seven-point stencil.

`Edge.WRAP` joins each face to the opposite one, so the array needs no halo and the kernel no test.
"""

import numpy as np

import ckw_py as ckw

NEIGHBOURS = [(-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1)]


def periodic_stencil():
    w = ckw.BlockWriter("periodic_stencil")
    block, box = w.block_sizes("m", "n"), ("D", "H", "W")
    heat, rate = w.input("heat", ckw.f32, box).sampler(block, edges=ckw.Edge.WRAP), w.scalar("rate", ckw.f32)
    out = w.output("out", ckw.f32, box).sampler(block)
    at = w.grid(out)
    around = sum(heat.load(at + step) for step in NEIGHBOURS)
    out.store(at, heat.load(at) + rate * (around - 6 * heat.load(at)))
    return w.finish()


def reference(heat, rate):
    return heat + rate * (sum(np.roll(heat, step, (0, 1, 2)) for step in NEIGHBOURS) - 6 * heat)


def main():
    heat = np.random.default_rng(0).random((5, 19, 70), np.float32)
    found = ckw.Device.default().compile(periodic_stencil())(heat, 0.1)
    np.testing.assert_allclose(found, reference(heat, 0.1), atol=1e-6)
    print(f"a box of {heat.shape} matches NumPy")


if __name__ == "__main__":
    main()
