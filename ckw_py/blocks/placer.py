"""Finds the best schedule of a block program that fits a target, and keeps what it has lowered."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice

from ckw_py.blocks import whole_products
from ckw_py.blocks.lowering.launches import lower
from ckw_py.blocks.program import Program
from ckw_py.blocks.schedule import Schedule
from ckw_py.blocks.scheduling import choosing
from ckw_py.blocks.scheduling.workload import Workload
from ckw_py.dtypes import Number
from ckw_py.errors import AuthorError, LimitError
from ckw_py.kernel import Launches, Placement
from ckw_py.sizes import identity
from ckw_py.static.limits import RecordingLimitError
from ckw_py.targets.target import Target

# For a dim that is not given: large enough to fill any device.
_USUAL_DIM = 4096
_SCHEDULES_TRIED, _LOWERINGS_KEPT, _ANSWERS_KEPT = 12, 64, 16


@dataclass(frozen=True)
class _Question:
    target: Target
    placements: tuple[tuple[str, Placement], ...]
    # Of the sizes, which must stay alive for it to tell them apart.
    identity: Hashable
    sizes: dict[str, Number] = field(compare=False)


class Placer:
    def __init__(self, program: Program, pinned: Mapping[str, int], size_names: Iterable[str]) -> None:
        """`size_names` are the dims and scalars that decide shapes. Any other scalar may change under one schedule."""
        self.program, self._pinned = program, pinned
        self.usual_sizes: dict[str, Number] = dict.fromkeys(size_names, _USUAL_DIM)
        self._with_loops = lru_cache(partial(whole_products.with_loops, program))
        self._best = lru_cache(_ANSWERS_KEPT)(self._find_best)
        self._lowered = lru_cache(_LOWERINGS_KEPT)(lower)

    def schedules(
        self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]
    ) -> Iterator[tuple[Program, Schedule]]:
        """Best first. Some may turn out not to fit."""
        sizes = {name: sizes[name] for name in self.usual_sizes}
        return choosing.schedules(Workload(self.program, target, sizes, placements, self._pinned), self._with_loops)

    def best(self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]) -> Launches:
        """The answer is kept, since the layers of a model all ask the same."""
        sizes = {name: sizes[name] for name in self.usual_sizes}
        return self._best(_Question(target, tuple(placements.items()), identity(sizes.values()), sizes))

    def _find_best(self, asked: _Question) -> Launches:
        return self.first_that_fits(self.schedules(asked.target, asked.sizes, dict(asked.placements)), asked.target)

    def first_that_fits(self, schedules: Iterator[tuple[Program, Schedule]], target: Target) -> Launches:
        errors: list[AuthorError] = []
        for program, schedule in islice(schedules, _SCHEDULES_TRIED):
            try:
                return self._lowered(program, schedule, target)._replace(block_sizes=schedule.block_sizes)
            except AuthorError as error:
                if not isinstance(error, LimitError):
                    raise
                errors.append(error)
        places = [*(each.location for each in errors), *(each.location for each in self.program.having("product"))]
        too_large = "its products need too many registers or too much local memory"
        reason = errors[0].args[0].partition(";")[0] if errors else too_large
        raise RecordingLimitError(
            f"{self.program.name} cannot be placed on {target.name} ({reason}); in place of a long fixed or whole "
            "extent, take one from w.block_sizes and loop over it with w.range",
            places[0] if places else self.program.location,
        )
