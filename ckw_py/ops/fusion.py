"""A user's function of tiles, as part of an operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.writer.kernel_writer import KernelWriter
from ckw_py.writer.tile import Tile


@dataclass(frozen=True)
class Fusion:
    """Equals another if it records the same code, whichever function that came from."""

    function: Callable[..., Tile] = field(compare=False)
    recording: str
    dtype: DType


def fuse(name: str, function: Callable[..., Tile], types: Sequence[DType]) -> Fusion:
    """Done on every call, so that a function whose captured values have changed gets a new kernel."""
    if not callable(function):
        raise ArgumentError(f"{name!r} must be a function of tiles, not {type(function).__name__}")
    w = KernelWriter("fused")
    w.launch(1)
    tiles = [w.input(f"x{number}", each, (1, 1)).sampler((1, 1)).load((0, 0)) for number, each in enumerate(types)]
    tile = function(*tiles)
    if not isinstance(tile, Tile):
        raise ArgumentError(f"{name!r} must return a tile, not {type(tile).__name__}")
    w.output("y", tile.dtype, (1, 1)).sampler((1, 1)).store((0, 0), tile)
    return Fusion(function, w.finish().source, tile.dtype)
