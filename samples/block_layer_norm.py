"""Layer norm over rows of any length, as a block kernel.

A dim as a block's extent takes that axis whole. It has exactly its elements, so a sum along it needs no mask.
Short rows are held in registers, and long ones are looped over.
"""

import numpy as np

import ckw_py as ckw


def layer_norm(dtype=ckw.f32):
    w = ckw.BlockWriter("layer_norm")
    rows = w.block_sizes("rows"), w.dim("N")
    x = w.input("x", dtype, ("M", "N")).sampler(rows)
    weight, bias = (w.input(name, dtype, "N").sampler("N") for name in ("weight", "bias"))
    y = w.output("y", dtype, ("M", "N")).sampler(rows)
    at = w.grid(y)
    centred = x.load(at) - x.load(at).sum(axis=1, keepdims=True) / w.dim("N")
    scale = ckw.rsqrt((centred * centred).sum(axis=1, keepdims=True) / w.dim("N") + 1e-5)
    y.store(at, centred * scale * weight.load(0) + bias.load(0))
    return w.finish()


def reference(x, weight, bias):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * weight + bias


def main():
    run, rng = ckw.Device.default().compile(layer_norm()), np.random.default_rng(0)
    for rows, length in [(37, 17), (9, 5003)]:
        arrays = [rng.standard_normal(shape, np.float32) for shape in [(rows, length), length, length]]
        np.testing.assert_allclose(run(*arrays), reference(*arrays), rtol=1e-4, atol=1e-5)
        print(f"{rows} rows of {length} match NumPy")


if __name__ == "__main__":
    main()
