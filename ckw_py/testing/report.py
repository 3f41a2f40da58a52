"""How a failed check is put into words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py.errors import CkwError

_ELEMENTS_SHOWN = 6


class CheckError(CkwError, AssertionError):
    """A kernel failed `check`, or Oclgrind found fault with one."""


def wrong_elements(
    name: str,
    tile: Sequence[int],
    got: NDArray[Any],
    expected: NDArray[Any],
    wrong: NDArray[np.bool_],
    unwritten: NDArray[np.bool_],
) -> str:
    """How many there are, the box around them, and the first few by tile, row and column."""
    places = np.argwhere(wrong)
    box = ", ".join(f"{low}:{high + 1}" for low, high in zip(places.min(0), places.max(0), strict=True))
    lines = [f"{name!r} is wrong in {len(places)} of {wrong.size} elements, all within {name}[{box}]:"]
    for place in map(tuple, places[:_ELEMENTS_SHOWN].tolist()):
        outcome = "was never written" if unwritten[place] else f"is {got[place]!s}"
        lines.append(f"  {name}{list(place)} {outcome}, expected {expected[place]!s}{_in_tiles(place, tile)}")
    return "\n".join(lines + ["  ..."] * (len(places) > _ELEMENTS_SHOWN))


def _in_tiles(place: tuple[int, ...], tile: Sequence[int]) -> str:
    if not place:
        return ""
    numbers, within = zip(*map(divmod, place, tile), strict=True)
    row = f"row {within[-2]}, " if len(place) > 1 else ""
    return f": tile {list(numbers)}, {row}column {within[-1]}"
