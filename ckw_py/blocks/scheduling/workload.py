"""What is known of one call when its schedule is chosen: how long things are, and how the arguments lie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

from ckw_py.blocks.analysis import axis_length, furthest_stop, is_of_dims, is_pure
from ckw_py.blocks.program import (
    ACCESSES,
    DIVISIBLE_BY,
    HIDDEN,
    Extent,
    Node,
    Program,
    ancestors,
    block_sizes_in,
    is_whole,
    names_in,
)
from ckw_py.dtypes import Number
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernel import Placement
from ckw_py.signature import TensorArgument
from ckw_py.sizes import capacity, least
from ckw_py.targets.target import Target
from ckw_py.writer.memory.edge import Edge

# Stands for a length or a count of steps that the host cannot work out.
_UNKNOWN_LENGTH, _UNKNOWN_STEPS, _UNKNOWN_SPAN = 4096, 16, 512
MOST_PACKED_BYTES = 2**30


@dataclass
class Workload:
    program: Program
    target: Target
    # Dims and scalars, any of which may stand for a size class.
    sizes: Mapping[str, Number]
    placements: Mapping[str, Placement]
    # The block sizes that are not ours to choose.
    pinned: Mapping[str, int]

    @cached_property
    def _capacities(self) -> dict[str, Any]:
        return {name: capacity(size) for name, size in self.sizes.items()}

    def free_in(self, extent: Extent) -> list[str]:
        return [name for name in block_sizes_in(extent) if name not in self.pinned]

    def is_free(self, extent: Extent) -> bool:
        """Whether it is just a block size that we may choose."""
        return isinstance(extent, Node) and extent.op == "block_size" and extent.detail not in self.pinned

    def least_size(self, name: str) -> int:
        derived = (each for each in self.program.extents if isinstance(each, Node) and each.op != "block_size")
        return DIVISIBLE_BY if any(name in block_sizes_in(each) for each in derived) else 1

    def length(self, extent: Extent, chosen: Mapping[str, int]) -> int:
        """The longest in the size class."""
        return max(capacity(self._exact(extent, chosen)), 0)

    def shortest(self, extent: Extent) -> int:
        return least(self._exact(extent, {}))

    def _exact(self, extent: Extent, chosen: Mapping[str, int]) -> Any:
        if not isinstance(extent, Node):
            return extent
        assert extent.formula
        return evaluate(extent.formula, {**self.sizes, **{HIDDEN + x: n for x, n in {**chosen, **self.pinned}.items()}})

    def reach(self, extent: Extent) -> int:
        """Its length or, for a free block size, that of the longest axis that it cuts up."""
        return (
            max(self._reaches[name] for name in names) if (names := self.free_in(extent)) else self.length(extent, {})
        )

    @cached_property
    def _reaches(self) -> dict[str, int]:
        found: dict[str, int] = {}
        lengths = [(axis.block, axis.length) for axis in self.program.grid]
        for node in self.program.having(*ACCESSES):
            lengths += [
                (node.matrix[axis], axis_length(self.program, node, axis))
                for axis in (0, 1)
                if (axis or node.access.is_dense) and not node.access.sampler.by_element
            ]
        for extent, length in lengths:
            for name in block_sizes_in(extent):
                found[name] = max(found.get(name, 1), int(evaluate(length, self._capacities)))
        return dict.fromkeys(self.program.block_sizes, _UNKNOWN_LENGTH) | found

    def elements(self, tensor: TensorArgument) -> int:
        return prod(int(evaluate(extent, self._capacities)) for extent in tensor.shape)

    def blocks(self, chosen: Mapping[str, int], without: Any = ()) -> int:
        return prod(
            self._count(axis, chosen) for axis in self.program.grid if axis.origin and axis.origin not in without
        )

    def _count(self, axis: Any, chosen: Mapping[str, int]) -> int:
        return -(-int(evaluate(axis.length, self._capacities)) // max(self.length(axis.block, chosen), 1))

    def typical(self, chosen: Mapping[str, int], along: float = 0.5) -> dict[str, Any]:
        """Values for formulas, with each origin that far `along` its axis, and counters at step one."""
        values = self._capacities | {HIDDEN + name: size for name, size in {**chosen, **self.pinned}.items()}
        for axis in (each for each in self.program.grid if each.origin):
            count = self._count(axis, chosen)
            place = max(min(int(count * along), count - 1), 0)
            values[names_in(axis.origin).pop()] = place * self.length(axis.block, chosen)
        for loop in (each for each in self.program.statements if each.op == "loop"):
            start, _, step = (self.value(each, values) for each in loop.operands[:3])
            if start is not None and step is not None:
                values[names_in(loop.operands[3]).pop()] = start + step
        return values

    @staticmethod
    def value(given: Any, values: Mapping[str, Any]) -> int | None:
        if not isinstance(given, Node):
            return int(given)
        return int(evaluate(given.formula, values)) if given.formula and names_in(given) <= values.keys() else None

    def steps(self, loop: Node, values: Mapping[str, Any]) -> int:
        start, stop, step = (self.value(each, values) for each in loop.operands[:3])
        if not step:
            return _UNKNOWN_STEPS
        if start is None or stop is None:  # Larger blocks still take fewer steps.
            is_blocked = isinstance(loop.operands[2], Node) and loop.operands[2].op == "block_size"
            return -(-_UNKNOWN_SPAN // step) if is_blocked else _UNKNOWN_STEPS
        return max(-((start - stop) // step), 0)

    def counts_on_host(self, loop: Node, chosen: Mapping[str, int]) -> bool:
        """Whether every block takes the same steps upwards, and the host can count them from dims."""
        return is_of_dims(self.program, loop.operands[1]) and self._steps_upwards(loop, chosen)

    def _steps_upwards(self, loop: Node, chosen: Mapping[str, int]) -> bool:
        start, _, step, _ = loop.operands
        is_known = is_of_dims(self.program, start) and is_of_dims(self.program, step) and not is_whole(step)
        return is_known and self.length(step, chosen) > 0

    def packing(self, product: Node, factor: Node, chosen: Mapping[str, int]) -> tuple[int, int] | None:
        """If a launch of its own can work a factor out: how many blocks it has, and how often each is used."""
        if (product, factor) not in self._packable:
            self._packable[product, factor] = self._coordinates(product, factor)
        if (found := self._packable[product, factor]) is None:
            return None
        (origins, own, others), values = found, self.typical(chosen)
        sharing = self.blocks(chosen, without=origins)
        count = self.blocks(chosen) // max(sharing, 1) * prod(self.steps(loop, values) for loop in own)
        return count, sharing * prod(self.steps(loop, values) for loop in others)

    @cached_property
    def _packable(self) -> dict[object, tuple[set[Node], list[Node], list[Node]] | None]:
        return {}

    def _coordinates(self, product: Node, factor: Node) -> tuple[set[Node], list[Node], list[Node]] | None:
        """The origins and the loops that it depends on, and the other loops around it."""
        program, made_of, loops = self.program, set(ancestors([factor])), self.program.loops_around[product]
        own, sizes = [loop for loop in loops if loop.operands[3] in made_of], dict.fromkeys(program.block_sizes, 64)
        origins = {axis.origin for axis in program.grid if axis.origin in made_of and not is_whole(axis.block)}
        if not all(self._steps_upwards(loop, sizes) and furthest_stop(program, loop) is not None for loop in own):
            return None
        if origins != {x for x in made_of if x.op == "origin"} or not is_pure(program, factor) or 1 in factor.matrix:
            return None
        # The author vouches for an unchecked access only where the program makes it.
        if any(x.op == "load" and Edge.UNCHECKED in x.detail.edges for x in made_of):
            return None
        return {each for each in origins if each}, own, [loop for loop in loops[: factor.depth] if loop not in own]

    @cached_property
    def turned(self) -> frozenset[str]:
        """The tensors that lie the other way, and whose every access can be transposed to match."""
        names = {name for name, placement in self.placements.items() if placement.turned}
        names &= {x.access.sampler.tensor for x in self.program.having(*ACCESSES) if x.matrix[0] != 1}
        names -= {each.detail[0] for each in self.program.having("stride")}
        for node in self.program.having(*ACCESSES):
            sampled = node.access.sampler
            fills = {repr(edge.value) for edge in sampled.edges[-2:]}
            if sampled.collapse or not node.access.is_dense or len(fills) > 1:
                names.discard(sampled.tensor)
        return frozenset(name for name in names if self.program.tensors[name].storage == "buffer")

    @cached_property
    def scattered(self) -> frozenset[Extent]:
        """The extents along which some access moves its elements one by one."""
        found = set()
        for node in self.program.having(*ACCESSES):
            name, (rows, columns) = node.access.sampler.tensor, node.matrix
            placement = self.placements.get(name, Placement())
            is_masked = node.op == "load" and node.access.mask is not None
            is_singly = is_masked or node.op == "atomic" or node.access.sampler.by_element
            if columns == 1 and not node.access.is_dense:
                found.add(rows)
            elif is_singly or placement.strided or placement.turned != (name in self.turned):
                found.add(columns)
        return frozenset(found)

    @cached_property
    def unaligned(self) -> frozenset[str]:
        """The tensors that some access cannot move in whole, aligned vectors."""
        chosen = dict.fromkeys(self.program.block_sizes, 64)
        values, names = self.typical(chosen), set()
        values |= {names_in(x.origin).pop(): self.length(x.block, chosen) for x in self.program.grid if x.origin}
        for node in self.program.having("load", "store"):
            name, access = node.access.sampler.tensor, node.access
            placement, turned = self.placements.get(name, Placement()), name in self.turned
            if node.matrix[1 - turned] == 1 or self.program.tensors[name].storage != "buffer":
                continue
            x = self.value(access.origin[-1 - turned], values)
            if (
                not placement.aligned
                or placement.turned != turned
                or x is None
                or x * node.dtype.itemsize % ALIGNMENT_BYTES
            ):
                names.add(name)
        return frozenset(names)


def power_of_two(wanted: int, most: int = 2**62) -> int:
    """The first that reaches `wanted`, unless `most` comes sooner."""
    return min(1 << max(wanted - 1, 0).bit_length(), most)
