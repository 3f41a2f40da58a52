"""How much of a CPU thread's stack a kernel takes.

A CPU driver runs a group as loops over its work-items, one for each region between barriers. A value that passes from
one region to another gets an array on the stack, with an element for each work-item, and no array is used twice.

This reads the OpenCL C, since that is all that an exported kernel has, and it includes the author's raw code.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

_BYTES = {"bool": 1, "char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
_DECLARATION = re.compile(rf"(?:for \()?(const )?u?({'|'.join(_BYTES)})(\d*) (\w+)(?:\[(\d+)\])?")
_ASSIGNMENT = re.compile(r"(\w+)(?:\.\w+)? = (.*)")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_ACCESS = re.compile(r"(?:(?<=\*\)\()|\b(?=\w+\[))(\w+)")
_UNROLL = re.compile(r"#pragma unroll (\d+)")
_BARRIER = re.compile(r"barrier\s*\(")
_WRITABLE = re.compile(r"__(?:local|global) \w+ (?:\*restrict )?(\w+)")


@dataclass(eq=False)
class _Block:
    """A loop, or a branch with a barrier in it. The driver starts a region at each of its ends."""

    indent: int
    is_loop: bool
    # How many copies of the body the compiler makes, in all.
    copies: int


@dataclass(eq=False)
class _Variable:
    size: int
    blocks: tuple[_Block, ...]
    # Equal for constants that the compiler can see to be equal. None if it can change.
    number: int | None = None
    # The number of loops around the place that the compiler may move it to.
    depth: int = 0
    regions: set[int] = field(default_factory=set)
    # Each region that gives it a value, and each block whose ends merge its values, with their copies.
    versions: dict[int | _Block, int] = field(default_factory=dict)


@lru_cache(maxsize=32)
def estimate(source: str, group_size: int) -> int:
    """In bytes. Only the driver's compiler knows the true figure, which may be about twice as much, or far less."""
    function = re.sub(r"//.*", "", source[source.find("__kernel ") :])
    if not _BARRIER.search(function):
        # The work-items use the same memory in turn.
        return sum(_size(found) for line in function.splitlines() if (found := _DECLARATION.match(line.lstrip())))
    lines = [(len(line) - len(line.lstrip()), line.strip()) for line in function.splitlines() if line.strip()]
    openings = _lines_that_enclose_barriers(lines)
    named = {name: _Variable(0, ()) for name in _WRITABLE.findall(function)}
    variables: list[_Variable] = []
    blocks: list[_Block] = []
    holders: dict[int, _Variable] = {}
    first_accesses: dict[str, int] = {}
    region = addresses = 0
    for at, (indent, line) in enumerate(lines):
        while blocks and indent <= blocks[-1].indent:
            blocks.pop()
            region += 1
        copies, depth = blocks[-1].copies if blocks else 1, sum(block.is_loop for block in blocks)
        if declaration := _DECLARATION.match(line):
            variables.append(_Variable(_size(declaration), tuple(blocks)))
            named[declaration[4]] = variables[-1]
            if declaration[5]:
                variables[-1].versions[region] = 1
        for name in named.keys() & _NAME.findall(line):
            named[name].regions.add(region)
        if (assignment := _ASSIGNMENT.search(line)) and (variable := named.get(assignment[1])):
            operands = [named[name] for name in _NAME.findall(assignment[2]) if name in named]
            facts = [(each, region) if each.number is None else each.number for each in operands]
            number = hash((*facts, _NAME.sub(lambda name: "" if name[0] in named else name[0], assignment[2])))
            needed = max((depth if each.number is None else each.depth for each in operands), default=0)
            if declaration and declaration[1]:
                variable.number, variable.depth = number, needed
            # The compiler keeps a value that it has worked out before, and moves one out of a loop if it can.
            if operands:
                holders.setdefault(number, variable).regions.add(-1 if needed < depth else region)
            variable.versions[region] = copies
            variable.versions |= {block: 1 + block.is_loop for block in blocks if block not in variable.blocks}
        unroll = int(found[1]) if (found := _UNROLL.fullmatch(lines[at - 1][1])) else 1
        # So it does with addresses, which seldom have a name, unless the access has a guard of its own.
        for memory in _ACCESS.findall(line) if not line.startswith("if (") else ():
            if first_accesses.setdefault(memory, region) != region or depth:
                addresses += copies
        if opens := at in openings or line.startswith("for ("):
            blocks.append(_Block(indent, line.startswith("for"), copies * unroll))
        region += opens or bool(_BARRIER.search(line))
    kept = sum(each.size * sum(each.versions.values()) for each in variables if len(each.regions) > 1)
    return group_size * (kept + 8 * addresses)


def _size(declaration: re.Match[str]) -> int:
    return _BYTES[declaration[2]] * int(declaration[3] or 1) * int(declaration[5] or 1)


def _lines_that_enclose_barriers(lines: list[tuple[int, str]]) -> set[int]:
    found: set[int] = set()
    around: list[int] = []
    for at, (indent, line) in enumerate(lines):
        while around and lines[around[-1]][0] >= indent:
            around.pop()
        if _BARRIER.search(line):
            found.update(around[1:])  # The first is the function's own brace.
        around.append(at)
    return found
