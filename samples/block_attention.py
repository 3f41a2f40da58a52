"""Flash attention as a block kernel: softmax(q @ k.T / sqrt(D)) @ v, with no matrix of scores in memory.

A block of queries meets one block of keys after another. An online softmax keeps each query's largest score so far,
and fades what it has summed whenever that grows.
"""

import math

import numpy as np

import ckw_py as ckw


def attention(dtype=ckw.f32, head_dim=32, causal=False):
    w = ckw.BlockWriter("attention")
    m, n = w.block_sizes("m", "n")
    q = w.input("q", dtype, ("B", "H", "L", head_dim)).sampler((m, head_dim))
    k, v = (w.input(name, dtype, ("B", "H", "S", head_dim)).sampler((n, head_dim)) for name in "kv")
    out = w.output("out", dtype, ("B", "H", "L", head_dim)).sampler((m, head_dim))
    b, h, i, _ = at = w.grid(out)
    queries, keys = q.load(at), w.dim("S")
    acc, top, total = w.var(0, like=out), w.var(-math.inf, shape=(m, 1)), w.var(0.0, shape=(m, 1))
    for j in w.range(0, ckw.minimum(i + m, keys) if causal else keys, n):
        scores = queries @ k.load((b, h, j, 0)).T * head_dim**-0.5
        rows, columns = w.indices(scores)
        # The last block of keys may pass their end, where a fill of 0 would still get a weight.
        seen = (j + columns < keys) & (j + columns <= i + rows) if causal else j + columns < keys
        scores = ckw.where(seen, scores, -math.inf)
        new_top = ckw.maximum(top, scores.max(axis=1, keepdims=True))
        weights, fade = ckw.exp(scores - new_top), ckw.exp(top - new_top)
        top[...], total[...] = new_top, total * fade + weights.sum(axis=1, keepdims=True)
        # Tensor cores take two factors of 16 bits, so the weights are rounded to the values' type.
        acc[...] = acc * fade + weights.astype(dtype) @ v.load((b, h, j, 0))
    out.store(at, acc / total)
    return w.finish()


def reference(q, k, v, causal=False):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores = np.where(np.tri(*scores.shape[-2:], dtype=bool) | (not causal), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def main():
    run, rng = ckw.Device.default().compile(attention(causal=True)), np.random.default_rng(0)
    for length in (50, 137):
        arrays = [rng.standard_normal((2, 3, length, 32), np.float32) for _ in "qkv"]
        np.testing.assert_allclose(run(*arrays), reference(*arrays, causal=True), rtol=1e-4, atol=1e-5)
        print(f"{length} tokens match NumPy")


if __name__ == "__main__":
    main()
