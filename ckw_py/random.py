"""Random numbers with no state, by Philox4x32-10: each follows from a seed and a counter.

Both are integer tiles or numbers, which broadcast and count as 64 bits. Give each draw a counter of its own.
"""

import math
from typing import Any

from ckw_py.dtypes import f32, u32, u64
from ckw_py.errors import AuthorError
from ckw_py.tiles.functions import cos, log, sqrt
from ckw_py.tiles.tile import Tile, TileLike, recorder_of
from ckw_py.tiles.types import TileValue
from ckw_py.tiles.writer import TileWriter

__all__ = ["normal", "uniform"]

# From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011.
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def uniform(seed: TileLike, counter: TileLike) -> Tile:
    """An f32 in [0, 1), a multiple of 2**-24. It has the same bits on every device."""
    return (_words(seed, counter)[0] >> 8).astype(f32) * 2.0**-24


def normal(seed: TileLike, counter: TileLike) -> Tile:
    """An f32 of mean 0 and variance 1. It is independent of `uniform` with the same arguments."""
    _, _, radius, angle = (word.astype(f32) for word in _words(seed, counter))
    # The half keeps the logarithm finite.
    return sqrt(-2 * log((radius + 0.5) * 2.0**-32)) * cos(angle * (math.tau * 2.0**-32))


def _words(seed: TileLike, counter: TileLike) -> list[Tile]:
    rec = recorder_of((seed, counter))
    zero = Tile(rec, rec.number(0, u32))
    return _philox([*_low_and_high(_bits(rec, counter)), zero, zero], _low_and_high(_bits(rec, seed)))


def _philox(words: list[Tile], key: list[Tile]) -> list[Tile]:
    for _ in range(_ROUNDS):
        low, high = _low_and_high(words[0].astype(u64) * _MULTIPLIERS[0])
        other_low, other_high = _low_and_high(words[2].astype(u64) * _MULTIPLIERS[1])
        words = [other_high ^ words[1] ^ key[0], other_low, high ^ words[3] ^ key[1], low]
        key = [half + step for half, step in zip(key, _KEY_STEPS, strict=True)]
    return words


def _low_and_high(bits: Tile) -> list[Tile]:
    return [bits.astype(u32), (bits >> 32).astype(u32)]


def _bits(rec: TileWriter, given: Any) -> Tile:
    operand = rec.operand(given)
    if isinstance(operand, TileValue) and operand.dtype.kind in "iu":
        return Tile(rec, operand).astype(u64)
    if not isinstance(operand, int) or not -(2**63) <= operand < 2**64:
        raise AuthorError(f"a seed or a counter is an integer of up to 64 bits, not {given!r}; use .astype or .view")
    return Tile(rec, rec.number(operand % 2**64, u64))
