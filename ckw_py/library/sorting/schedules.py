"""The launches that sort the rows of a matrix, or find the largest elements of each."""

from ckw_py import dtypes
from ckw_py.library.arrays import Array
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.op import Reduce
from ckw_py.library.scan.op import scan
from ckw_py.library.sorting.kernels import candidates, grouped, serial, short
from ckw_py.library.sorting.kernels.grouped import Group
from ckw_py.library.sorting.kernels.keys import DIGIT_BITS, DIGITS, Moved, Order
from ckw_py.targets.target import Target

# Up to this length, comparing all pairs is less work than a radix sort.
_LONGEST_RANKED = 64
_LEAST_CPU_PART, _QUICK_ELEMENTS = 2**14, 2**13
# Of a line whose positions and counts fit in i32.
_LONGEST_NARROW = 2**31 - 1


def sort_rows(planner: Planner, order: Order, x: Array, values: Array | None, indices: Array | None) -> None:
    """Stably. Results that are narrower than `x` take the start of each sorted row."""
    target, length = planner.target, x.shape[1]
    moved, results = Moved(order, None, values is not None, indices and indices.dtype), _results(values, indices)
    groups = _groups(target) if target.kind == "gpu" else []
    if length <= _LONGEST_RANKED:
        planner.run(recorded(short.rank_sort, moved, 4 if target.kind == "gpu" else 8), x=x, **results)
    elif fitting := [each for each in groups if each.size >= length]:
        planner.run(recorded(grouped.group_sort, target, moved, fitting[0]), x=x, **results)
    else:
        _radix_sort(planner, moved, x, results, max((each for each in groups if each.lanes <= DIGITS), default=None))


def largest_of_rows(planner: Planner, x: Array, values: Array, indices: Array) -> None:
    """The k largest elements lie in the k chunks with the largest maxima, so one read rules out all other chunks."""
    (lines, length), k = x.shape, values.shape[1]
    if length <= 2 * _LONGEST_RANKED or length < 8 * k or _is_quickly_sorted(planner.target, lines, length):
        sort_rows(planner, Order(x.dtype, descending=True), x, values, indices)
        return
    # The maxima and the candidates are then about equally many.
    chunk_bits = (length // k).bit_length() // 2
    chunk, (whole, rest) = 1 << chunk_bits, divmod(length, 1 << chunk_bits)
    chunks = x._replace(shape=(lines, whole, chunk), strides=(x.strides[0], chunk * x.strides[1], x.strides[1]))
    maxima = planner.temporary("maxima", x.dtype, (lines, whole))
    Reduce("max", (2,), keepdims=False).schedule(planner, {"x": chunks}, maxima)
    best, chosen, found = (planner.temporary(name, dtypes.i64, (lines, k)) for name in ("best", "chosen", "found"))
    largest_of_rows(planner, maxima, values, best)
    # The candidates keep their order, by which ties are settled.
    sort_rows(planner, Order(dtypes.i64, descending=False, varying_bits=_bits_below(whole)), best, chosen, None)
    where: dict[str, Array | int] = {"chosen": chosen, "chunk_bits": chunk_bits, "whole_chunks": whole}
    gathered = planner.temporary("candidates", x.dtype, (lines, k * chunk + rest))
    planner.run(recorded(candidates.gather_candidates, x.dtype), x=x, out=gathered, **where)
    largest_of_rows(planner, gathered, values, found)
    planner.run(recorded(candidates.trace_candidates), found=found, out=indices, **where)


def _radix_sort(planner: Planner, last: Moved, x: Array, results: dict[str, Array], group: Group | None) -> None:
    """Each pass counts the digits in each part of a line, scans the counts, and moves the elements to their places."""
    (lines, length), order, shifts = x.shape, last.order, range(0, last.order.key_bits, DIGIT_BITS)
    narrow = dtypes.i32 if length <= _LONGEST_NARROW else dtypes.i64
    wanted_parts = -(-4 * planner.target.compute_units // lines)
    part_size = group.size if group else max(-(-length // wanted_parts), _LEAST_CPU_PART)
    table_shape = lines, -(-length // part_size), DIGITS
    tables = [planner.temporary(name, narrow, table_shape) for name in ("counts", "running") if length > part_size]
    if group:
        counting, given = recorded(grouped.count_digits, order, narrow, group), {}
    else:
        counting, given = recorded(serial.count_digits, order, narrow), {"part_size": part_size}

    between = Moved(order, None, True, narrow if last.index_type else None)
    types = {"values": x.dtype, "indices": between.index_type}
    spares = [{name: planner.temporary(name, t, x.shape) for name, t in types.items() if t} for _ in shifts[1:3]]
    source = {"x": x}
    for number, shift in enumerate(shifts):
        moved, written = (last, results) if shift == shifts[-1] else (between, spares[number % 2])
        moved = moved._replace(origin_type=narrow if "origins" in source else None)
        if tables:
            counts, source["running"] = tables
            planner.run(counting, x=source["x"], counts=counts, shift=shift, **given)
            scan(planner, "sum", counts, source["running"], axis=1)
        if group:
            moving = recorded(grouped.radix_pass, moved, narrow, group)
        else:
            moving = recorded(serial.radix_pass, moved, narrow, not tables)
        planner.run(moving, **source, **written, shift=shift, **given)
        source = {"x" if name == "values" else "origins": each for name, each in written.items()}


def _is_quickly_sorted(target: Target, lines: int, length: int) -> bool:
    """Whether that takes less time than a few more launches."""
    if target.kind == "cpu":
        return lines * length <= _QUICK_ELEMENTS
    return lines * length <= _QUICK_ELEMENTS * target.compute_units and any(x.size >= length for x in _groups(target))


def _groups(target: Target) -> list[Group]:
    """Those that the target can run, smallest first. Long runs spread the cost of the counters."""
    runs = (5, 9) if target._has_few_registers else (5, 9, 17)
    most = min(target._roomy_group_size, 512)
    fewest = min(32, 1 << most.bit_length() - 1)
    groups = [Group(fewest, items) for items in runs] + [Group(n, runs[-1]) for n in (64, 128, 256, 512) if n <= most]
    return [each for each in groups if each.local_bytes <= target.local_memory_bytes]


def _results(values: Array | None, indices: Array | None) -> dict[str, Array]:
    return {name: each for name, each in (("values", values), ("indices", indices)) if each is not None}


def _bits_below(limit: int) -> int:
    return next(bits for bits in (8, 16, 32, 64) if limit <= 1 << bits)
