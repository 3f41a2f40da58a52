"""All the choices that turn a block program into kernels. Equal schedules give equal kernels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ckw_py.blocks.program import Extent, Node

# A sum of up to this many terms takes a plain accumulator. A longer one is cut into runs, and compensated.
LONGEST_PLAIN_SUM, RUN_OF_TERMS = 16384, 256


class Cut(NamedTuple):
    """How an extent is taken: in one piece, which may be longer than it is, or in a loop over pieces."""

    piece: int
    looped: bool = False
    # Bounds on the length that the kernels may count on. A `most` of 0 is none.
    least: int = 0
    most: int = 0
    # On a GPU: the most lanes that lie along it where it is a tile's rows' length.
    lanes: int = 1024


class Packed(NamedTuple):
    """A factor that a launch of its own works out once, and stores block by block for staging."""

    factor: Node
    # Which of its axes is the reduction axis.
    inner: int
    transposed: bool


class Split(NamedTuple):
    """Loops or reductions that several groups share, when there would be too few blocks to fill the device.

    Each takes a launch for its partial results, which later launches combine.
    """

    statements: tuple[Node, ...]
    # The whole extent that the reductions and the stores run along, or None for a loop.
    extent: Extent | None
    groups: int
    least_steps: int
    most_parts: int


@dataclass(frozen=True, kw_only=True)
class Schedule:
    block_sizes: tuple[tuple[str, int], ...]
    extents: tuple[tuple[Extent, Cut], ...]
    # Of work-items. With 0, the host groups them as it likes.
    group: int
    # The tensors that are taken with their last two axes swapped, and those whose accesses are not aligned.
    turned: frozenset[str] = frozenset()
    unaligned: frozenset[str] = frozenset()
    # On a GPU, the neighbours that one lane takes.
    run: int = 1
    # Loops whose sums are compensated, with the steps in a run.
    long_sums: tuple[tuple[Node, int], ...] = ()
    # Reductions over so many elements that they take the wider or more accurate way.
    long_reductions: frozenset[Node] = frozenset()
    split: Split | None = None
    # The rest is for products on a GPU: the steps staged at once, and what `sampler.stage` and `w.tiles` take.
    stages: int = 1
    bulk: bool = True
    persistent: bool = False
    band: int = 1
    packed: tuple[Packed, ...] = ()

    @cached_property
    def cuts(self) -> dict[Extent, Cut]:
        return dict(self.extents)
