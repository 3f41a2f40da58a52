"""An elementwise function of tiles as a block program, which any writer can then repeat. Epilogues are kept so."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ckw_py.blocks.program import Node, ancestors
from ckw_py.blocks.recording.recorder import BlockRecorder
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.tiles.tile import Tile, record


def elementwise(node: Node, *operands: Any) -> Tile:
    """What a node does, on the tiles of any writer."""
    if node.op == "map":
        return record(node.detail, *operands)
    tile: Tile = operands[0]
    if node.op == "astype":
        return tile.astype(node.dtype, saturate=node.detail)
    return tile.view(node.dtype) if node.op == "view" else converted(tile, node.dtype)


def converted(tile: Tile, dtype: DType) -> Tile:
    """Without rounding to f16 or bf16."""
    return Tile(tile._rec, tile._rec.convert(tile._read(tile._rec), dtype))


def number(beside: Tile, dtype: DType, value: Any) -> Tile:
    """A number of its own type, where a plain one would take another tile's."""
    return Tile(beside._rec, beside._rec.number(value, dtype))


class Function:
    """A call takes each tile to be of the traced type: an f32 that stands for an f16 counts as one, unrounded."""

    def __init__(self, name: str, function: Callable[..., Any], types: Sequence[DType]) -> None:
        rec = BlockRecorder()
        rec.elementwise_function = name
        self._arguments = [rec.node("argument", dtype, ()) for dtype in types]
        try:
            result = function(*(Tile(rec, each) for each in self._arguments))
        finally:
            rec.root.is_open = False
        if not isinstance(result, Tile) or result._rec is not rec:
            raise ArgumentError(f"{name!r} must return one tile, made from its arguments, not {type(result).__name__}")
        self._nodes, self._result, self.dtype = (
            ancestors([*self._arguments, result._value]),
            result._value,
            result.dtype,
        )

    def __call__(self, *given: Tile) -> Tile:
        tiles = {node: converted(tile, node.dtype) for node, tile in zip(self._arguments, given, strict=True)}
        for node in self._nodes[len(given) :]:
            if node.op == "number":
                tiles[node] = number(given[0], node.dtype, *node.operands)
            else:
                tiles[node] = elementwise(node, *(tiles[x] if isinstance(x, Node) else x for x in node.operands))
        return tiles[self._result]

    def __str__(self) -> str:
        """Equal steps give equal text, whichever function took them."""
        places = {node: (at,) for at, node in enumerate(self._nodes)}

        def operand(given: Any) -> Any:
            # As text, a float would lose a NaN's sign.
            return (
                places[given] if isinstance(given, Node) else struct.pack("d", given) if type(given) is float else given
            )

        steps = [(each.op, each.detail, each.dtype.name, *map(operand, each.operands)) for each in self._nodes]
        return repr((steps, places[self._result]))
