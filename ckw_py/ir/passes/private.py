"""How much of a CPU thread's stack a kernel's private data takes.

A CPU driver runs a group as loops over its work-items, one for each region between barriers. A value that passes from
one region to another gets an array on the stack, with an element for each work-item, and no array is used twice.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ckw_py.ir.expr import Memory, Op, Symbol, walk
from ckw_py.ir.statements import Block, For, Let, Statement, flatten, has_barrier, is_raw

_ADDRESS_BYTES = 8
_RAW_ARRAY = re.compile(r"\b(char|short|half|int|float|long|double|u(?:char|short|int|long))(\d*) \w+\[(\d+)\]")
_RAW_BYTES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}


@dataclass(eq=False)
class _Variable:
    size: int
    # The loops, and the branches with barriers, around its declaration. The driver starts a region at their ends.
    around: tuple[Statement, ...] = ()
    # The loops around the place that the compiler may move it to.
    depth: int = 0
    regions: set[int] = field(default_factory=set)
    # Each region that gives it a value, and each block whose ends merge its values, with their copies.
    versions: dict[int | Statement, int] = field(default_factory=dict)


def private_bytes(body: Block, uses: Counter[int], memories: Iterable[Memory], group_size: int) -> int:
    """Only the driver's compiler knows the true figure, which may be about twice as much, or far less."""
    raw = " ".join(word for each in flatten(body) if is_raw(each) for word in each.text)
    arrays = sum(_RAW_BYTES[t.lstrip("u")] * int(width or 1) * int(n) for t, width, n in _RAW_ARRAY.findall(raw))
    arrays += sum(each.elements * each.dtype.itemsize for each in memories)
    if not has_barrier(body):  # The work-items use the same memory in turn.
        held = (each.symbol for each in flatten(body) if type(each) is Let)
        return arrays + sum(each.width * each.dtype.itemsize for each in held if each.mutable or uses[each.id] > 1)
    return group_size * (arrays + _Regions(body).bytes_kept())


class _Regions:
    def __init__(self, body: Block) -> None:
        self._variables: dict[int, _Variable] = {}
        self._first_accesses: dict[object, int] = {}
        self._region = self._addresses = 0
        self._block(body, (), 1)

    def bytes_kept(self) -> int:
        kept = (each for each in self._variables.values() if len(each.regions) > 1)
        return sum(each.size * sum(each.versions.values()) for each in kept) + _ADDRESS_BYTES * self._addresses

    def _block(self, block: Block, around: tuple[Statement, ...], copies: int) -> None:
        """The compiler makes that many `copies` of the block."""
        depth = sum(type(each) is For for each in around)
        for statement in block:
            nodes = list(walk(statement.reads))
            read = [self._variables[node.id] for node in nodes if type(node) is Symbol]
            for variable in read:
                variable.regions.add(self._region)
            # The compiler keeps an address that it has worked out before, and moves one out of a loop if it can.
            memories = [node.detail for node in nodes if type(node) is Op and node.name == "address"]
            self._addresses += copies * sum(
                self._first_accesses.setdefault(each, self._region) != self._region or depth > 0 for each in memories
            )
            for symbol in statement.writes:
                fixed = type(statement) is Let and statement.value is not None and not symbol.mutable and not memories
                needed = max((each.depth for each in read), default=0) if fixed else depth + (type(statement) is For)
                declared = _Variable(symbol.width * symbol.dtype.itemsize, around, needed)
                variable = self._variables.setdefault(symbol.id, declared)
                variable.regions |= {self._region, -1} if needed < depth and read else {self._region}
                variable.versions[self._region] = copies
                variable.versions |= {each: 1 + (type(each) is For) for each in around if each not in variable.around}
            splits = type(statement) is For or has_barrier((statement,))
            for inner in statement.blocks:
                self._region += splits
                unroll = max(statement.unroll, 1) if type(statement) is For else 1
                self._block(inner, (*around, statement) if splits else around, copies * unroll)
            self._region += splits
