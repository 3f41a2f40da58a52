"""The block sizes that are worth timing, for the tuner."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, permutations

from ckw_py.blocks.schedule import Schedule
from ckw_py.blocks.scheduling.workload import Workload
from ckw_py.errors import AuthorError

_MOST_CANDIDATES = 12
# Many schedules may share their block sizes.
_SCHEDULES_READ = 100


def candidates(work: Workload, schedules: Iterable[Schedule]) -> list[dict[str, int]]:
    """The most promising first, from `schedules` that come best first. Each has all the sizes that are not pinned."""
    free = [name for name in work.program.block_sizes if name not in work.pinned]
    ranked: list[dict[str, int]] = []
    with suppress(AuthorError):  # Ever smaller blocks end in one that leaves an extent empty.
        for schedule in islice(schedules, _SCHEDULES_READ if free else 0):
            ranked.append({name: size for name, size in schedule.block_sizes if name in free})
    if not ranked:
        return []
    # A cost model ranks products. Without one, the later schedules are only for when the first does not fit.
    neighbours = () if work.program.having("product") else _neighbours(work, ranked[0])
    distinct = {tuple(each.values()): each for each in chain(ranked[:1], neighbours, ranked)}
    return list(distinct.values())[:_MOST_CANDIDATES]


def _neighbours(work: Workload, best: dict[str, int]) -> Iterator[dict[str, int]]:
    """Each size halved and doubled, then one traded for another, then further steps."""
    moves = [{name: factor} for name in best for factor in (0.5, 2)]
    moves += [{wider: 2, narrower: 0.5} for wider, narrower in permutations(best, 2)]
    moves += [{name: factor} for factor in (4, 0.25, 8, 0.125, 16) for name in best]
    reaches = {work.free_in(extent)[0]: work.reach(extent) for extent in work.program.extents if work.is_free(extent)}

    def is_useful(name: str, size: int) -> bool:
        is_half_empty = size > best[name] and size >= 2 * reaches.get(name, size)
        return size > 0 and size % work.least_size(name) == 0 and not is_half_empty

    for move in moves:
        moved = {name: int(best[name] * factor) for name, factor in move.items()}
        if all(is_useful(name, size) for name, size in moved.items()):
            yield best | moved
