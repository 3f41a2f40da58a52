"""An elementwise function of tiles as a block program, which any writer can then repeat. Epilogues are kept so."""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from ckw_py.blocks.program import Node, ancestors
from ckw_py.blocks.recording.rearranging import RearrangingRecorder
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.tiles.tile import Tile, record
from ckw_py.tiles.types import common_type

# Any further numbers are built in, since a kernel has room for only so many parameters.
_MOST_LIFTED = 32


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
    """A call takes each tile to be of the traced type: an f32 that stands for an f16 counts as one, unrounded.

    If it `lifts` them, Python's floats become further arguments, so that one kernel serves all their values.
    """

    def __init__(self, name: str, function: Callable[..., Any], types: Sequence[DType], lifts: bool = False) -> None:
        rec = RearrangingRecorder()
        rec.elementwise_function = name
        self._arguments = [rec.node("argument", dtype, ()) for dtype in types]
        try:
            result = function(*(Tile(rec, each) for each in self._arguments))
        finally:
            rec.root.is_open = False
        if not isinstance(result, Tile) or result._rec is not rec:
            raise ArgumentError(f"{name!r} must return one tile, made from its arguments, not {type(result).__name__}")
        self._nodes, self._result = ancestors([*self._arguments, result._value]), result._value
        self.dtype = result.dtype
        # By the node that takes each, and its place among the operands.
        self.numbers = dict(islice(self._find_floats(), _MOST_LIFTED if lifts else 0))

    def _find_floats(self) -> Iterator[tuple[tuple[Node, int], tuple[DType, float]]]:
        """Those whose type a tile of data decides. A constant power may be a product or a root."""
        for node in self._nodes:
            if float not in map(type, operands := node.operands[node.detail == "where" :]):
                continue
            has_data = any(isinstance(each, Node) and not each.formula for each in operands)
            if node.op == "map" and has_data and node.detail != "power" and not node.detail.startswith("logical"):
                for at, each in enumerate(operands, len(node.operands) - len(operands)):
                    if type(each) is float:
                        yield (node, at), (common_type(operands), each)

    def __call__(self, *given: Tile) -> Tile:
        """The lifted numbers come last."""
        count = len(self._arguments)
        tiles = {node: converted(tile, node.dtype) for node, tile in zip(self._arguments, given[:count], strict=True)}
        lifted = {key: converted(x, self.numbers[key][0]) for key, x in zip(self.numbers, given[count:], strict=True)}
        for node in self._nodes[count:]:
            if node.op == "number":
                tiles[node] = number(given[0], node.dtype, *node.operands)
            else:
                operands = (
                    tiles[x] if isinstance(x, Node) else lifted.get((node, at), x) for at, x in enumerate(node.operands)
                )
                tiles[node] = elementwise(node, *operands)
        return tiles[self._result]

    def __str__(self) -> str:
        """Equal steps give equal text, whichever function took them."""
        places = {node: (at,) for at, node in enumerate(self._nodes)}

        def operands(node: Node) -> Iterator[Any]:
            for at, each in enumerate(node.operands):
                if type(each) is float:  # As text, it would lose a NaN's sign.
                    yield "lifted" if (node, at) in self.numbers else struct.pack("d", each)
                else:
                    yield places[each] if isinstance(each, Node) else each

        steps = [(each.op, each.detail, each.dtype.name, *operands(each)) for each in self._nodes]
        return repr((steps, places[self._result]))
