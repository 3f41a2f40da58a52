"""For topk: the candidates are some chosen chunks of each line, and then what follows its last whole chunk."""

import ckw_py as ckw


def _source(w: ckw.BlockWriter, lines: ckw.Tile, candidates: ckw.Tile) -> ckw.Tile:
    """Where in their lines these candidates come from."""
    chosen, shift = w.input("chosen", ckw.i64, ("M", "C")).sampler(), w.scalar("chunk_bits", ckw.i64)
    number = candidates >> shift
    chunk = chosen.gather((lines, number), mask=number < w.dim("C"), other=w.scalar("whole_chunks", ckw.i64))
    return candidates + (chunk - number << shift)


def gather_candidates(dtype: ckw.DType) -> ckw.Kernel:
    w = ckw.BlockWriter("gather_candidates")
    x = w.input("x", dtype, ("M", "N")).sampler()
    out = w.output("out", dtype, ("M", "L")).sampler(w.block_sizes("m", "n"))
    i, j = w.grid(out)
    rows, columns = w.indices(out)
    out.store((i, j), x.gather((i + rows, _source(w, i + rows, j + columns))))
    return w.finish()


def trace_candidates() -> ckw.Kernel:
    """Turns positions among the candidates into positions in the lines."""
    w = ckw.BlockWriter("trace_candidates")
    block = w.block_sizes("m", "n")
    found, out = (
        w.input("found", ckw.i64, ("M", "K")).sampler(block),
        w.output("out", ckw.i64, ("M", "K")).sampler(block),
    )
    at = w.grid(out)
    out.store(at, _source(w, at[0] + w.indices(out)[0], found.load(at)))
    return w.finish()
