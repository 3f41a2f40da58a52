"""When a product on a GPU keeps its weights in an image, and when it stages blocks of them from a buffer."""

from collections.abc import Callable
from dataclasses import replace

from ckw_py.dtypes import DType, f16, f32
from ckw_py.errors import LimitError
from ckw_py.launching.shapes import image_extents
from ckw_py.library.arrays import Array
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile, pack_weights, packed_shape
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import any_free, capacity
from ckw_py.targets.target import Target

# Only the first fits in a Mali's 64 registers.
_TILES = (4, 4), (4, 8), (8, 4)
_ONE_ROW_TILES = (1, 4), (1, 8)


def plan_either(
    planner: Planner,
    weights: Array | None,
    dtype: DType,
    rows: int,
    direct: Callable[[RegisterTile, Array], None],
    staged: Callable[[Planner], None],
) -> None:
    """Adds the steps of one way, and offers the tuner both. `direct` gets the packed weights.

    `weights` has matrices of input by output channels, or is None if only `staged` can do the work.
    """
    target = planner.target
    tiles = _tiles(target, weights, dtype, capacity(rows)) if weights else []
    storage = "image2d" if target.prefers_images else "buffer"
    # With one row each weight is read once, so packing pays only for a model, whose plans share one packed form.
    packs = capacity(rows) > 1 or (weights and weights.is_constant)
    default = next((each for each in tiles if each.storage == storage), None) if packs else None
    tile = planner.configuration or default
    if not isinstance(tile, RegisterTile):
        staged(planner)
        blockings = planner.alternatives
        planner.alternatives = lambda: [*blockings(), *tiles]
        return
    if not weights or tile not in tiles:
        raise LimitError(f"{tile} does not suit these weights on {target.name}")

    def alternatives() -> list[object]:
        staged(other := Planner(target, temporaries=planner.temporaries.copy()))
        return [*other.alternatives(), *tiles]

    *batch, inner, columns = weights.shape
    packed = planner.temporary("weights", dtype, packed_shape(batch, inner, columns), storage=tile.storage)
    planner.run(recorded(pack_weights, weights.dtype, dtype, len(batch), tile.storage), source=weights, packed=packed)
    direct(tile, packed)
    planner.alternatives = alternatives


def _tiles(target: Target, weights: Array, dtype: DType, rows: int) -> list[RegisterTile]:
    """None unless the weights fit an image whose size is fixed, and their sums need no compensation."""
    *batch, inner, columns = weights.shape
    if dtype not in (f16, f32) or any_free(*weights.shape) or 0 in weights.shape or inner > LONGEST_PLAIN:
        return []
    extents = image_extents(packed_shape(batch, inner, columns))
    if any(extent > limit for extent, limit in zip(extents, target.max_image_shape, strict=True)):
        return []
    tiles = [RegisterTile(*shape, "image2d") for shape in (_TILES if rows > 1 else _ONE_ROW_TILES)]
    # Where staging gains nothing, the same kernel on a buffer is the image's real rival.
    return tiles if target.real_local_memory else [*tiles, replace(tiles[0], storage="buffer")]
