"""Estimates pi and the price of a call option by Monte Carlo, with no random state.

A draw follows from a seed and a counter. With each path's number as its counter, a path has the same numbers
however the work is cut into blocks.
"""

import math

import numpy as np

import ckw_py as ckw

VOLATILITY = 0.2


def monte_carlo():
    w = ckw.BlockWriter("monte_carlo")
    seed, paths = w.scalar("seed", ckw.u64), w.scalar("paths", ckw.i64)
    sums = w.output("sums", ckw.f32, ("runs", 2)).sampler()
    run, _ = w.grid(sums, axes=0)
    n = w.block_sizes("n")
    hits, payoffs = w.var(0.0, shape=n), w.var(0.0, shape=n)
    for first in w.range(0, paths, n):
        path = first + w.indices(hits)[0]
        counter = 2 * (run * paths + path)
        x, y = ckw.random.uniform(seed, counter), ckw.random.uniform(seed, counter + 1)
        price = ckw.exp(VOLATILITY * ckw.random.normal(seed, counter) - VOLATILITY**2 / 2)
        hits += ckw.where((path < paths) & (x * x + y * y < 1), 4.0, 0.0)
        payoffs += ckw.where(path < paths, ckw.maximum(price - 1, 0), 0)
    sums.store((run, 0), hits.sum() / paths)
    sums.store((run, 1), payoffs.sum() / paths)
    return w.finish()


def main():
    estimates = np.empty((64, 2), np.float32)
    ckw.Device.default().compile(monte_carlo())(seed=2011, paths=10_001, sums=estimates)
    exact = np.pi, math.erf(VOLATILITY / math.sqrt(8))  # The second is Black and Scholes's formula.
    errors = estimates.std(axis=0) / math.sqrt(len(estimates))
    for name, mean, error, value in zip(("pi", "the price"), estimates.mean(axis=0), errors, exact, strict=True):
        assert abs(mean - value) < 4 * error < value / 100
        print(f"{name} is {mean:.4f} +- {error:.4f}, and NumPy or the formula gives {value:.4f}")


if __name__ == "__main__":
    main()
