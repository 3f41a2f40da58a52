"""A run of elementwise values, as one function of tiles."""

import math
from collections.abc import Callable, Sequence

from ckw_py import random
from ckw_py.blocks.functions import number
from ckw_py.graph.values import Map, Value, number_in
from ckw_py.library import fusion
from ckw_py.library.elementwise.kernels import activations
from ckw_py.library.quantisation.op import to_levels
from ckw_py.tiles.functions import where
from ckw_py.tiles.tile import Tile, record


def _quantised(step: Map, *tiles: Tile) -> Tile:
    return to_levels(*tiles, dtype=step.dtype)


# The steps that the writer has no name for.
STEPS: dict[str, Callable[..., Tile]] = {
    "astype": lambda step, x: x.astype(step.dtype),
    "quantise": _quantised,
    "bitcast": lambda step, x: x.view(step.dtype),
    "gelu": lambda step, x: _as_written(x, activations.gelu(x)),
    "tanh_gelu": lambda step, x: _as_written(x, activations.tanh_gelu(x)),
    "sigmoid": lambda step, x: activations.sigmoid(x),
    "uniform": lambda step, seed, counter: random.uniform(seed, counter),
    "normal": lambda step, seed, counter: random.normal(seed, counter),
}


def _as_written(x: Tile, gelu: Tile) -> Tile:
    """A model's GELU is x times a gate, and -inf times 0 is NaN."""
    return where(x == -math.inf, math.nan, gelu)


def fuse(steps: Sequence[Map], arguments: Sequence[Value]) -> fusion.Fusion:
    """The last of `steps`, from tiles of the `arguments`. Any other input must be one number, and is built in."""

    def function(*given: Tile) -> Tile:
        tiles = dict(zip(arguments, given, strict=True))
        for step in steps:
            inputs = [
                tiles[each] if each in tiles else number(given[0], each.dtype, number_in(each)) for each in step.inputs
            ]
            tiles[step] = STEPS[step.name](step, *inputs) if step.name in STEPS else record(step.name, *inputs)
        return tiles[steps[-1]]

    return fusion.fuse("elementwise", function, [each.dtype for each in arguments], lifts=False)
