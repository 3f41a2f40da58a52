"""Cumulative sums and products."""

from dataclasses import dataclass
from math import prod

from ckw_py import dtypes
from ckw_py.library.arrays import Array, Arrays, as_lines
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.scan import kernels
from ckw_py.sizes import capacity
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.tiles.types import reduced_type

_GPU_CHUNK, _CPU_CHUNK = 4096, 16384
# Where lines lie side by side in memory, a block takes about this many of them, and at least this much of each.
_SIDE_BY_SIDE, _SHORT_CHUNK = 1024, 256


@dataclass(frozen=True)
class Scan(Op):
    """With no `axis`, it runs over all elements in C order. If it `widens`, integers give 64 bits, as in NumPy."""

    kind: kernels.Kind
    axis: int | None
    exclusive: bool = False
    widens: bool = False
    keeps_order = True

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        shape = (prod(x.shape),) if self.axis is None else x.shape
        return single(reduced_type(self.kind, x.dtype) if self.widens else x.dtype, shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.choose_group_limit()
        x = planner.reshaped(arrays["x"], out.shape) if self.axis is None else arrays["x"]
        scan(planner, self.kind, x, out, self.axis or 0, self.exclusive)


def scan(planner: Planner, kind: kernels.Kind, x: Array, out: Array, axis: int, exclusive: bool = False) -> None:
    """A few long lines are cut into chunks, whose totals are scanned first. So no group ever waits for another."""
    x, out = as_lines([x, out], axis)
    *outer, length = x.shape
    is_side_by_side = abs(x.strides[-1]) > 1 and x.strides[-2] == 1
    chunk = _chunk(planner.target, capacity(prod(outer)), capacity(length), is_side_by_side)
    lines, total_type = kernels.Lines(kind, x.dtype, len(x.shape), exclusive, chunk), dtypes.compute_type(out.dtype)
    if chunk is None:
        planner.run(recorded(kernels.scan, lines, out.dtype, total_type), x=x, out=out)
        return
    if is_side_by_side and kind == "sum" and (strip := _strip(planner.target, x.T, out.T)):
        planner.run(recorded(kernels.down_columns, lines, out.dtype, strip), x=x.T, out=out.T)
        return
    chunks = -(-length // chunk)
    shape = (*outer[:-1], chunks, outer[-1]) if is_side_by_side else (*outer, chunks)
    totals, running = (planner.temporary(name, total_type, shape) for name in ("totals", "running"))
    totals, running = (totals.T, running.T) if is_side_by_side else (totals, running)
    planner.run(recorded(kernels.chunk_totals, lines, total_type), x=x, totals=totals)
    scan(planner, kind, totals, running, len(outer))
    planner.run(recorded(kernels.scan, lines, out.dtype, total_type), x=x, totals=running, out=out)


def _strip(target: Target, x: Array, out: Array) -> Layout | None:
    """Of 64 bytes across, if a GPU has about one for each compute unit."""
    is_fit = x.dtype.kind == "f" and x.dtype.itemsize <= 4 and x.moves_in_vectors and out.moves_in_vectors
    if not (is_fit and target.kind == "gpu" and target._has_spare_registers and target.max_group_size >= 512):
        return None
    # Halves come twice as fast, so each lane takes more of them between exchanges.
    lanes, rows = ((32, 8), 32) if x.dtype.itemsize == 2 else ((128, 4), 8)
    layout = Layout.lanes(*lanes) * Layout.registers(rows, 4)
    strips = capacity(prod(x.shape[:-2])) * -(-capacity(x.shape[-1]) // layout.shape[1])
    return layout if 4 * strips >= 3 * target.compute_units else None


def _chunk(target: Target, lines: int, length: int, is_side_by_side: bool) -> int | None:
    """None where whole lines fill the device, since chunks cost a second read."""
    on_gpu = target.kind == "gpu"
    chunk, blocks = _GPU_CHUNK if on_gpu else _CPU_CHUNK, lines
    if is_side_by_side:
        chunk, blocks = max(chunk >> (lines - 1).bit_length(), _SHORT_CHUNK), -(-lines // _SIDE_BY_SIDE)
    enough = 3 * target.compute_units if on_gpu else target.compute_units // 2
    return chunk if blocks < enough and length > 4 * chunk else None
