"""A Gaussian blur with clamped edges. It saves blur.png, with the picture before and after. Needs Pillow.

With the default edge rule, black would seep in from outside. Edge.CLAMP repeats the nearest pixel instead.
"""

import numpy as np
from PIL import Image

import ckw_py as ckw

TAPS = np.array([1, 4, 6, 4, 1]) / 16
RADIUS = len(TAPS) // 2


def blur(rows=2, columns=4):
    w = ckw.KernelWriter("blur")
    shape = ("channels", "H", "W")  # A tile covers the last two axes, so each channel has its own.
    halo = (rows + 2 * RADIUS, columns + 2 * RADIUS)
    picture = w.input("picture", ckw.u8, shape).sampler(halo, edges=ckw.Edge.CLAMP)
    blurred = w.output("blurred", ckw.u8, shape).sampler((rows, columns))
    origin = w.grid(blurred)
    patch = picture.load(origin - (0, RADIUS, RADIUS)).astype(ckw.f32)
    # Python's own loops run while recording, so these are unrolled. A slice of a tile costs nothing.
    down = sum(tap * patch[at : at + rows] for at, tap in enumerate(TAPS))
    across = sum(tap * down[:, at : at + columns] for at, tap in enumerate(TAPS))
    blurred.store(origin, ckw.round(across).astype(ckw.u8))
    return w.finish()


def reference(picture):
    padded = np.pad(picture, [(0, 0), (RADIUS, RADIUS), (RADIUS, RADIUS)], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (len(TAPS), len(TAPS)), axis=(1, 2))
    return np.round(windows @ TAPS @ TAPS).astype(np.uint8)


def main():
    y, x = np.mgrid[:151, :203]
    squares, rings = (x // 12 + y // 12) % 2, np.hypot(x - 101, y - 75) // 6 % 2
    picture = (255 * np.stack([squares, rings, x / 202])).astype(np.uint8)
    blurred = ckw.Device.default().compile(blur())(picture=picture)
    np.testing.assert_array_equal(blurred, reference(picture))
    Image.fromarray(np.concatenate([picture, blurred], axis=2).transpose(1, 2, 0)).save("blur.png")
    print("the blur matches NumPy; see blur.png")


if __name__ == "__main__":
    main()
