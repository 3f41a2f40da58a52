"""A scan along an axis that is taken a piece at a time."""

from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering import folds
from ckw_py.blocks.lowering.emitter import Emitter
from ckw_py.blocks.lowering.windows import Span
from ckw_py.dtypes import compute_type
from ckw_py.tiles.tile import Tile
from ckw_py.writer import scans


def carried_scan(out: Emitter, terms: Tile, kind: str, axis: int, span: Span) -> Tile:
    """Of one piece. The loop that gives its `span` must be the innermost, and take every piece in order."""
    rec = out.rec
    running, totals = (Tile(rec, each) for each in scans.scan(rec, terms._read(rec), kind, axis))
    if span.scope is None:
        return running
    assert span.scope.parent
    current, rec.scope, dtype = rec.scope, span.scope.parent, compute_type(running.dtype)
    carry, remainder = (out.w.var(each, layout=totals.layout, dtype=dtype) for each in (folds.neutral(kind, dtype), 0))
    rec.scope = current
    if kind == "sum" and dtype.kind == "f":
        result = carry + (running + remainder)
        carry[...], remainder[...] = folds.add_with_remainder(carry[...], totals + remainder)
    else:
        result, carry[...] = (folds.combined(kind, [carry[...], each]) for each in (running, totals))
    return converted(result, running.dtype)
