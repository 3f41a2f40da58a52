"""The block sizes at which a block kernel is checked, and the dims that go with them.

The author's program is the same at any block sizes, so small ones take it past every edge and loop cheaply, in one
schedule. A few further cases then run what the device really gets, each of which may be another build.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

from ckw_py.blocks.analysis import axis_length
from ckw_py.blocks.block_kernel import BlockKernel
from ckw_py.blocks.program import ACCESSES, Extent, Node, block_sizes_in, is_whole
from ckw_py.blocks.scheduling.workload import Workload
from ckw_py.errors import AuthorError
from ckw_py.ir.expr import Expr
from ckw_py.kernel import Kernel, Launches
from ckw_py.launching.allowed import Sizes, names_in
from ckw_py.targets.target import Target
from ckw_py.testing.extents import Extents, tile_edges

# They differ, so that one that is taken for another shows.
_SMALL = (4, 8, 2)
# Its lowering adds little to the author's program, and with one core nothing is split.
_ONE_CORE = replace(Target.named("cpu"), compute_units=1)
# Of a whole extent: one that several lanes or vectors share, and those at which a loop over it may set in.
_SHORT_LENGTH, _LONG_LENGTHS = 35, [2**power + 1 for power in range(6, 18)]
_MOST_GROWTHS = 4
# By `Extents.weight`. It takes Oclgrind some seconds.
_HEAVY = 0.5


def with_small_blocks(kernel: BlockKernel, target: Target) -> BlockKernel:
    """Pinned sizes stay. If small ones cannot be placed, the rest are those of the smallest call."""
    work = Workload(kernel.program, target, {}, {}, kernel.pinned)
    free = [name for name in kernel.program.block_sizes if name not in kernel.pinned]
    sizes = {}
    for name, small, times in zip(free, cycle(_SMALL), cycle((1, 2, 3))):
        sizes[name] = small if work.least_size(name) == 1 else times * work.least_size(name)
    with suppress(AuthorError):
        (small_kernel := kernel.with_block_sizes(**sizes))._smallest(target)
        return small_kernel
    return kernel.with_block_sizes(**chosen(kernel, target, dict.fromkeys(kernel._placer.usual_sizes, 1)))


def outline(pinned: BlockKernel) -> Kernel:
    """An ordinary kernel with its tiles, loops and uses of scalars, to work sizes out from. It is never run."""
    lowered, tiles = pinned._smallest(_ONE_CORE)[-1], sampled(pinned, pinned.pinned).tiles
    return replace(lowered, arguments=pinned.arguments, requirements=pinned.requirements, tiles=tiles)


def chosen(kernel: BlockKernel, target: Target, sizes: Sizes) -> dict[str, int]:
    """For a call on aligned arrays."""
    return named(kernel, kernel._launches(target, sizes, {}))


def named(kernel: BlockKernel, launches: Launches) -> dict[str, int]:
    """The block sizes that the author knows of."""
    return {name: size for name, size in launches.block_sizes if name in kernel.program.block_sizes}


def sampled(kernel: BlockKernel, block_sizes: Mapping[str, int], sizes: Sizes | None = None) -> Kernel:
    """With its `tiles` filled in. Without `sizes`, a whole extent counts as 1."""
    work = Workload(kernel.program, _ONE_CORE, sizes or dict.fromkeys(kernel._placer.usual_sizes, 1), {}, block_sizes)
    tiles: dict[tuple[str, tuple[int, ...]], None] = {}
    for node in kernel.program.having(*ACCESSES):
        sampler = node.access.sampler
        rows, columns = (max(work.length(extent, {}), 1) for extent in sampler.matrix)
        rows = rows if node.access.rows is None else 1  # Gathered rows have no edge.
        rows, columns = (1, 1) if sampler.by_element else (rows, columns)
        tiles[sampler.tensor, (rows,) if sampler.as_column else (rows, columns)] = None
    return replace(kernel, tiles=tuple(tiles))


def lightened(kernel: BlockKernel, extents: Extents, cases: list[Sizes]) -> list[Sizes]:
    """For Oclgrind: with no batches, and with the shorter dims at 1 where the longest is enough work."""
    found = []
    for case in cases:
        case = extents.moved(case, dict.fromkeys(batch_dims(kernel), 1))
        for name in sorted(case.keys() & kernel.program.dims, key=lambda name: (case[name], name))[:-1]:
            case = extents.moved(case, {name: 1}) if extents.weight(case) > _HEAVY else case
        found += [case] * (case not in found)
    return found


def batch_dims(kernel: BlockKernel) -> list[str]:
    """Those that only repeat the work."""
    program = kernel.program
    used = [x.formula for loop in program.having("loop") for x in loop.inputs if x.formula]
    used += [axis_length(program, x, axis) for x in program.having(*ACCESSES) for axis in (0, 1) if x.matrix[axis] != 1]
    return sorted({*names_in(*(axis.length for axis in program.grid if axis.block == 1))} - {*names_in(*used)})


class DeviceCases:
    """Sizes for the kernel as it is scheduled for a target."""

    def __init__(self, kernel: BlockKernel, target: Target, extents: Extents) -> None:
        self._kernel, self._target, self._extents = kernel, target, extents
        self._spread = set(names_in(*(axis.length for axis in kernel.program.grid if axis.origin)))

    def cases(self) -> list[Sizes]:
        extents = self._kernel.program.extents
        wholes = {x: x.formula for x in extents if isinstance(x, Node) and x.formula and is_whole(x)}
        wholes = {extent: formula for extent, formula in wholes.items() if not block_sizes_in(extent)}
        starts = self._extents.starts()
        for formula in wholes.values():
            starts = [self._extents.grown(each, formula, _SHORT_LENGTH) for each in starts]
        found = [self._past_edges(start) for start in starts]
        found += [case for start in starts[:1] for each in wholes.items() for case in self._looped(*each, start)]
        return [case for at, case in enumerate(found) if case not in found[:at]]

    def _past_edges(self, case: Sizes) -> Sizes:
        """Into a second block of the grid, and a third step of other axes. Blocks may grow as the dims do."""
        for _ in range(_MOST_GROWTHS):
            grown, tiled = case, sampled(self._kernel, chosen(self._kernel, self._target, case))
            for formula, length in (edge for edge in tile_edges(tiled) if edge[1] > 1):
                is_spread = self._spread.issuperset(names_in(formula))
                grown = self._extents.grown(grown, formula, length + 1 if is_spread else 2 * length + 3)
            if grown == case:
                break
            case = grown
        return case

    def _looped(self, extent: Extent, formula: Expr, start: Sizes) -> Iterator[Sizes]:
        """Three pieces of a whole extent that short calls hold in registers. Other dims are at their least."""
        with suppress(AuthorError):  # A kernel need not take every length.
            start = self._extents.moved(start, dict.fromkeys(self._spread, 1))
            short = self._piece(extent, start)
            for length in _LONG_LENGTHS:
                case = self._extents.grown(start, formula, length)
                if (piece := self._piece(extent, case)) and piece != short:
                    case = self._extents.grown(case, formula, 2 * piece + 3)
                    chosen(self._kernel, self._target, case)
                    yield case
                    return

    def _piece(self, extent: Extent, case: Sizes) -> int:
        """The length of a step along a whole extent, or 0 if it is taken at once."""
        for _, schedule in self._kernel._placer.schedules(self._target, case, {}):
            # A long product is rewritten as a loop, with a block size of its own.
            own = [size for name, size in schedule.block_sizes if name not in self._kernel.program.block_sizes]
            cut = schedule.cuts.get(extent)
            return max(own) if own else cut.piece * cut.looped if cut else 0
        return 0
