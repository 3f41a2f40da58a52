"""Halves a picture's height, reading and writing OpenCL images, which go through a GPU's texture cache.

Only storage= differs from a kernel on buffers. A texel is four neighbours along the last axis, so a tile that is
stored must be a multiple of 4 wide. The tensor itself may have any width.
"""

import numpy as np

import ckw_py as ckw


def halve_height(rows=2, columns=8):
    w = ckw.KernelWriter("halve_height")
    tall = w.input("tall", ckw.f32, ("H", "W"), storage="image2d").sampler((rows, columns), y=ckw.Edge.CLAMP)
    height = (w.dim("H") + 1) // 2  # An extent may be a formula.
    short = w.output("short", ckw.f32, (height, "W"), storage="image2d").sampler((rows, columns))
    i, j = w.grid(short)
    even = tall.load((2 * i, j), step=2)  # Every second row.
    odd = tall.load((2 * i + 1, j), step=2)  # If H is odd, the last row pairs with itself.
    short.store((i, j), (even + odd) / 2)
    return w.finish()


def reference(tall):
    padded = np.pad(tall, [(0, len(tall) % 2), (0, 0)], mode="edge")
    return (padded[0::2] + padded[1::2]) / 2


def main():
    run = ckw.Device.default().compile(halve_height())
    tall = np.random.default_rng(0).standard_normal((37, 53), np.float32)
    short = run(tall=tall)  # An array is copied to an image and back; a pyopencl.Image would be used in place.
    np.testing.assert_allclose(short, reference(tall), atol=1e-6)
    print(f"{tall.shape} to {short.shape} matches NumPy")


if __name__ == "__main__":
    main()
