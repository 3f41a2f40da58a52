"""Greedy suppression of boxes that overlap better ones."""

import ckw_py as ckw


def suppress_overlaps() -> ckw.Kernel:
    """Each choice depends on those before it, so a work-item takes all boxes of one class in one picture."""
    w = ckw.KernelWriter("suppress_overlaps")
    low, high = (w.input(name, ckw.f32, ("B", "N", 2)).sampler((1, 2)) for name in ("low", "high"))
    candidates = w.input("candidates", ckw.i64, ("B", "C", "N")).sampler()
    most, threshold = w.input("most", ckw.i64, ()).sampler(), w.input("threshold", ckw.f32, ()).sampler()
    out = w.inout("out", ckw.i64, ("B", "C", "N")).sampler()
    picture, kind, _ = w.grid(out, axes=(0, 1))
    count = w.var(0, dtype=ckw.i64)
    for place in w.range(w.dim("N")):
        out.store((picture, kind, place), -1)
        box = candidates.load((picture, kind, place))
        with w.when((box >= 0) & (count < most.load(()))):
            start, end = low.load((picture, box, 0)), high.load((picture, box, 0))
            is_kept = w.var(True)
            for earlier in w.range(count[...]):
                other = (picture, out.load((picture, kind, earlier)), 0)
                other_start, other_end = low.load(other), high.load(other)
                shared = ckw.maximum(ckw.minimum(end, other_end) - ckw.maximum(start, other_start), 0).prod()
                union = (end - start).prod() + (other_end - other_start).prod() - shared
                with w.when(shared / union > threshold.load(())):
                    is_kept[...] = False
                    w.break_()
            with w.when(is_kept):
                out.store((picture, kind, count), box)
                count += 1
    return w.finish()
