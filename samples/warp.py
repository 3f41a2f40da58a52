"""Turns and scales a picture, by bilinear interpolation.

Each pixel of the result comes from a place of its own, so it is gathered. The sampler's edge rule says what lies
beyond the picture.
"""

import numpy as np

import ckw_py as ckw


def warp():
    w = ckw.BlockWriter("warp")
    picture = w.input("picture", ckw.f32, ("H", "W")).sampler(edges=ckw.Edge.CLAMP)
    cos, sin = w.scalar("cos", ckw.f32), w.scalar("sin", ckw.f32)
    out = w.output("out", ckw.f32, ("H", "W")).sampler(w.block_sizes("m", "n"))
    origin = w.grid(out)
    rows, columns = (first + places for first, places in zip(origin, w.indices(out), strict=True))
    y, x = cos * rows - sin * columns, sin * rows + cos * columns
    top, left = ckw.floor(y).astype(ckw.i32), ckw.floor(x).astype(ckw.i32)

    def along(row):
        first, second = picture.gather((row, left)), picture.gather((row, left + 1))
        return first + (second - first) * (x - left)

    out.store(origin, along(top) + (along(top + 1) - along(top)) * (y - top))
    return w.finish()


def reference(picture, cos, sin):
    (height, width), (rows, columns) = picture.shape, np.indices(picture.shape)
    y, x = np.clip(cos * rows - sin * columns, 0, height - 1), np.clip(sin * rows + cos * columns, 0, width - 1)
    down, across = (
        np.maximum(1 - abs(at[..., None] - np.arange(length)), 0) for at, length in ((y, height), (x, width))
    )
    return np.einsum("ijy,yx,ijx->ij", down, picture, across, optimize=True)


def main():
    picture = np.random.default_rng(0).random((45, 70), np.float32)
    run = ckw.Device.default().compile(warp())
    for cos, sin in ((1, 0), (0.7, 0.4), (1.5, -0.3)):
        np.testing.assert_allclose(run(picture, cos, sin), reference(picture, cos, sin), atol=1e-4)
        print(f"cos {cos}, sin {sin} matches NumPy")


if __name__ == "__main__":
    main()
