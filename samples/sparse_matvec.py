"""A sparse matrix in CSR form times a vector.

A block takes some rows, and steps along all of them until the longest ends. A mask keeps the shorter ones from
reading their neighbours' entries.
"""

import numpy as np

import ckw_py as ckw


def sparse_matvec():
    w = ckw.BlockWriter("sparse_matvec")
    rows = w.block_sizes("rows")
    starts, ends = (w.input(name, ckw.i32, "M").sampler(rows) for name in ("starts", "ends"))
    columns, entries = w.input("columns", ckw.i32, "E").sampler(), w.input("entries", ckw.f32, "E").sampler()
    x, y = w.input("x", ckw.f32, "N").sampler(), w.output("y", ckw.f32, "M").sampler(rows)
    i = w.grid(y)
    start, end, total = starts.load(i), ends.load(i), w.var(0, like=y)
    for k in w.range((end - start).max()):
        at = start + k
        total += entries.gather(at, mask=at < end) * x.gather(columns.gather(at), mask=at < end)
    y.store(i, total)
    return w.finish()


def main():
    random = np.random.default_rng(0)
    matrix = random.random((301, 200), np.float32) * (random.random((301, 200)) < random.random((301, 1)) / 10)
    x, (rows, columns) = random.random(200, np.float32), np.nonzero(matrix)
    bounds = np.searchsorted(rows, np.arange(len(matrix) + 1)).astype(np.int32)
    run = ckw.Device.default().compile(sparse_matvec())
    y = run(bounds[:-1], bounds[1:], columns.astype(np.int32), matrix[rows, columns], x)
    np.testing.assert_allclose(y, matrix @ x, rtol=1e-5)
    print(f"{len(columns)} entries match NumPy")


if __name__ == "__main__":
    main()
