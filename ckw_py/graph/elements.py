"""A run of elementwise values, as one function of tiles."""

from collections.abc import Callable, Sequence

from ckw_py.graph.values import Map, Value, number_in
from ckw_py.kernels import activations
from ckw_py.ops import fusion
from ckw_py.writer.tile import Tile, record

# The steps that the writer has no name for.
STEPS: dict[str, Callable[..., Tile]] = {
    "astype": lambda step, x: x.astype(step.dtype),
    "saturate": lambda step, x: x.astype(step.dtype, saturate=True),
    "bitcast": lambda step, x: x.view(step.dtype),
    "gelu": lambda step, x: activations.gelu(x),
    "tanh_gelu": lambda step, x: activations.tanh_gelu(x),
    "sigmoid": lambda step, x: activations.sigmoid(x),
}


def fuse(steps: Sequence[Map], arguments: Sequence[Value]) -> fusion.Fusion:
    """The last of `steps`, from tiles of the `arguments`. Any other input must be one number, and is built in."""

    def function(*given: Tile) -> Tile:
        tiles = dict(zip(arguments, given, strict=True))
        for step in steps:
            inputs = [
                tiles[each] if each in tiles else fusion.constant(given[0], each.dtype, number_in(each))
                for each in step.inputs
            ]
            tiles[step] = STEPS[step.name](step, *inputs) if step.name in STEPS else record(step.name, *inputs)
        return tiles[steps[-1]]

    return fusion.fuse("elementwise", function, [each.dtype for each in arguments])
