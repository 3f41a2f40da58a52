"""A 3x3 convolution with zero padding, as a matmul whose left operand is gathered by indirect loads.

collapse=True joins a picture's H and W into one axis of pixels, so that it is a matrix of pixels by channels.
For each tap of the filter, an index tile says which pixel each row of the tile reads, with -1 for padding.
"""

import numpy as np

import ckw_py as ckw


def convolution(pixels=4, outputs=4, depth=4):
    w = ckw.KernelWriter("convolution")
    x = w.input("x", ckw.f32, ("H", "W", "C")).sampler((pixels, depth), collapse=True)
    taps = w.input("taps", ckw.f32, (3, 3, "C", "O")).sampler((depth, outputs))
    out = w.output("out", ckw.f32, ("H", "W", "O")).sampler((pixels, outputs), collapse=True)
    height, width = w.dim("H"), w.dim("W")

    first, o = w.grid(out)
    rows, _ = w.indices(out)  # The column 0, 1, 2, 3.
    pixel_y, pixel_x = divmod(first + rows, width)
    acc = w.var(0, like=out)
    for dy in w.range(3):
        for dx in w.range(3):
            source_y, source_x = pixel_y + dy - 1, pixel_x + dx - 1
            inside = (source_y >= 0) & (source_y < height) & (source_x >= 0) & (source_x < width)
            sources = ckw.where(inside, source_y * width + source_x, -1)
            for c in w.range(0, w.dim("C"), depth):
                acc.mma(x.load((0, c), rows=sources), taps.load((dy, dx, c, o)))
    out.store((first, o), acc)
    return w.finish()


def reference(x, taps):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), axis=(0, 1))
    return np.einsum("hwcyx,yxco->hwo", windows, taps)


def main():
    rng = np.random.default_rng(0)
    x, taps = rng.standard_normal((13, 17, 6), np.float32), rng.standard_normal((3, 3, 6, 11), np.float32)
    out = ckw.Device.default().compile(convolution())(x=x, taps=taps)
    np.testing.assert_allclose(out, reference(x, taps), atol=1e-4)
    print(f"{x.shape} to {out.shape} matches NumPy")


if __name__ == "__main__":
    main()
