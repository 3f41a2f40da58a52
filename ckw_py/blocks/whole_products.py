"""Rewrites a product over a long reduction axis as the loop over blocks that an author could have written.

It can then be staged, packed, split and compensated as any other.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ckw_py.blocks.analysis import is_pure, is_zero_past_end
from ckw_py.blocks.program import ELEMENTWISE, HIDDEN, Extent, Node, Program, ancestors, block_sizes_in, pruned
from ckw_py.dtypes import DType, bool_, i32, i64
from ckw_py.ir import build

_MOVABLE = (*ELEMENTWISE, "transpose", "indices", "load", "valid")


def loopable(program: Program) -> list[Node]:
    """The products whose factors can be worked out for any part of a reduction axis that is no block size."""

    def can_cut(factor: Node, inner: Extent) -> bool:
        along = [each for each in ancestors([factor]) if inner in each.matrix]
        simple = all(x.op in _MOVABLE and x.matrix != (inner, inner) and not _is_indexed(x) for x in along)
        return simple and is_pure(program, factor)

    return [
        each
        for each in program.having("product")
        if not block_sizes_in(inner := each.operands[2].matrix[0]) and all(can_cut(x, inner) for x in each.operands[1:])
    ]


def _is_indexed(node: Node) -> bool:
    return node.op in ("load", "valid") and not node.access.is_plain


def with_loops(program: Program, products: Collection[Node]) -> Program:
    sizes: dict[Extent, Node] = {}

    def rewritten(body: tuple[Node, ...]) -> tuple[Node, ...]:
        statements: list[Node] = []
        for each in body:
            if each in products:
                statements += _Loop(program, each, sizes).statements()
            else:
                statements.append(replace(each, body=rewritten(each.body)) if each.body else each)
        return tuple(statements)

    body = rewritten(program.body)
    return pruned(replace(program, body=body, block_sizes=(*program.block_sizes, *(x.detail for x in sizes.values()))))


class _Loop:
    def __init__(self, program: Program, product: Node, sizes: dict[Extent, Node]) -> None:
        self._program, self._product, self._inner = program, product, product.operands[2].matrix[0]
        if self._inner not in sizes:
            name = f"step along {self._inner}"
            sizes[self._inner] = self._node(
                "block_size", i64, (), detail=name, formula=build.param("dim", HIDDEN + name)
            )
            sizes[self._inner] = replace(sizes[self._inner], depth=0)
        self._size = sizes[self._inner]
        name = f"{HIDDEN}{HIDDEN}counter of {program.nodes.index(product)}"
        self._counter = self._node("counter", i64, (), formula=build.param("scalar", name))

    def statements(self) -> list[Node]:
        product, (start, left, right) = self._product, self._product.operands
        step = replace(product, operands=(None, self._cut(left, 1), self._cut(right, 0)), depth=product.depth + 1)
        bounds = 0, self._inner, self._size, self._counter
        loop = replace(product, op="loop", shape=(), operands=bounds, detail=0, body=(step,))
        return [replace(product, op="assign", operands=(start,))] * (start is not None) + [loop]

    def _cut(self, factor: Node, axis: int) -> Node:
        parts: dict[Any, Node] = {}
        for node in (each for each in ancestors([factor]) if self._inner in each.matrix):
            shape = tuple(self._size if n == self._inner else n for n in node.shape)
            operands = [parts.get(each, each) if isinstance(each, Node) else each for each in node.operands]
            part = replace(node, shape=shape, operands=tuple(operands), depth=self._counter.depth)
            if node.op == "indices":
                part = self._map("add", i32, part, self._node("astype", i32, (), self._counter, detail=False))
            elif node.op in ("load", "valid"):
                at = node.access.tensor_axis(node.matrix.index(self._inner))
                assert at is not None
                operands[at] = (
                    self._counter if operands[at] == 0 else self._map("add", i64, self._counter, operands[at])
                )
                part = replace(part, operands=tuple(operands), detail=replace(node.detail, matrix=part.matrix))
            parts[node] = part
        if is_zero_past_end(self._program, factor, axis):
            return parts[factor]
        positions = self._node("indices", i32, (1, self._size) if axis else (self._size, 1))
        inside = self._map("less", bool_, positions, self._map("subtract", i64, self._inner, self._counter))
        return self._map("where", factor.dtype, inside, parts[factor], False, shape=parts[factor].shape)

    def _map(self, name: str, dtype: DType, *operands: Any, shape: Any = None) -> Node:
        shape = max((each.shape for each in operands if isinstance(each, Node)), key=len) if shape is None else shape
        return self._node("map", dtype, shape, *operands, detail=name)

    def _node(self, op: str, dtype: DType, shape: Any, *operands: Any, detail: Any = None, formula: Any = None) -> Node:
        return Node(dtype, shape, op, operands, detail, self._product.location, self._product.depth + 1, formula)
