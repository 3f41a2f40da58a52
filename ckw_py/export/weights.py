"""The one weights file of a network, and the commands that bring a target's weights to the device."""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ckw_py.export.commands import Buffer, Command, Recipe, TargetPlans
from ckw_py.export.manifest import Contents

MAGIC, VERSION = "CKWWGHTS", 1


class WeightsFile:
    """Each weight is in it once, as the model has it."""

    def __init__(self) -> None:
        self.size = self.crc = 0
        self._pieces: list[memoryview] = []
        self._loads: dict[Buffer, Command] = {}

    def contents(self) -> Contents:
        return [struct.pack("<8sIIQ", MAGIC.encode(), VERSION, self.crc, self.size), *self._pieces]

    def setup(self, plans: TargetPlans) -> list[Command]:
        """A weight is loaded just before it is needed, and freed once it is not, unless a run reads it."""
        recipes, kept = plans.recipes, dict.fromkeys(each for plan in plans.plans for each in plan.fixed)
        needed = dict.fromkeys(each for buffer in kept for each in _with_sources(buffer, recipes))
        uses, made = Counter(source for each in needed for source in recipes[each].sources), set[Buffer]()
        places = {each: place for place, each in enumerate(needed)}
        commands: list[Command] = []
        # All the forms of one weight are made together, so that few weights wait on the device at once.
        for wanted in sorted(kept, key=lambda each: places[next(_with_sources(each, recipes))]):
            for buffer in _with_sources(wanted, recipes):
                if buffer not in made:
                    made.add(buffer)
                    recipe = recipes[buffer]
                    commands += recipe.commands or [self._load(buffer, recipe)]
                    uses.subtract(recipe.sources)
                    commands += [Command("release", x) for x in recipe.sources if not uses[x] and x not in kept]
        return commands

    def _load(self, buffer: Buffer, recipe: Recipe) -> Command:
        if buffer not in self._loads:
            assert recipe.data is not None
            data = np.ascontiguousarray(recipe.data).reshape(-1).view(np.uint8).data
            self._loads[buffer] = Command("load", buffer, (len(data), self.size, zlib.crc32(data)))
            self._pieces.append(data)
            self.size, self.crc = self.size + len(data), zlib.crc32(data, self.crc)
        return self._loads[buffer]


def _with_sources(buffer: Buffer, recipes: dict[Buffer, Recipe]) -> Iterator[Buffer]:
    for source in recipes[buffer].sources:
        yield from _with_sources(source, recipes)
    yield buffer
