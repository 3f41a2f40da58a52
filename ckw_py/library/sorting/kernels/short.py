"""Sorts short lines by counting, for each element, those that go before it."""

import ckw_py as ckw
from ckw_py.library.sorting.kernels.keys import Moved, Tensors


def rank_sort(moved: Moved, width: int) -> ckw.Kernel:
    """A work-item places `width` elements."""
    w = ckw.KernelWriter("rank_sort")
    tensors, key = Tensors(w, moved), moved.order.key
    x = tensors.x.sampler(width)
    line, start = w.grid(x)
    values, positions = x.load((line, start)), start.astype(ckw.i32) + w.indices(x)[0]
    keys, ranks = key(values), w.var(0, like=positions)
    for at in w.range(w.dim("N")):
        other = key(tensors.x.sampler().load((line, at)))
        ranks += ((other < keys) | ((other == keys) & (at.astype(ckw.i32) < positions))).astype(ckw.i32)
    tensors.write((line, ranks[...]), values, positions, x.valid((line, start)))
    return w.finish()
