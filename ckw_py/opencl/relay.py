"""One kernel that runs several in turn. Each is a leg, which starts once all groups of those before it are done."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ckw_py.opencl.interface import LOCAL_ALIGNMENT_BYTES, POOL
from ckw_py.opencl.program import Leg
from ckw_py.targets.target import Target
from ckw_py.templates import templates, wrapped

ENTRY = "relay"
# Two counts of zero, on cache lines of their own.
COUNTS_BYTES = 256


class Turn(NamedTuple):
    """A leg in a relay. As many of its groups as fit share one of the relay's."""

    leg: Leg
    group: tuple[int, ...]
    # As the relay's code names them: the groups along each axis, and the leg's arguments.
    counts: list[str]
    arguments: list[str]


class Parameters:
    """Of a relay: its counts, its `integers` as one struct of longs, and then the `others`."""

    def __init__(self) -> None:
        self.integers, self.others = 0, list[str]()

    def add_integer(self) -> str:
        self.integers += 1
        return f"integers.at[{self.integers - 1}]"

    def add_other(self, kind: str, name: str) -> str:
        name = f"{name}_{len(self.others)}"
        self.others.append(f"{'__global uchar *' if '*' in kind else kind + ' '}{name}")
        return name


def relay_source(turns: Sequence[Turn], parameters: Parameters, size: int, target: Target) -> str:
    """For groups of `size` work-items."""
    sections, names, ends, calls = templates("relay.cl"), dict[Leg, str](), [], []
    for n, (leg, group, counts, arguments) in enumerate(turns):
        counts = [f"(uint){each}" for each in counts]
        start, packed, groups = f"end{n - 1}" if n else "0", size // prod(group), " * ".join(counts)
        ends.append(f"end{n} = {start} + ({groups} + {packed - 1}) / {packed}")
        call = sections["call"].substitute(
            NAME=names.setdefault(leg, f"ckw_leg{len(names)}"),
            GROUP_ID=_coordinates("number", counts),
            LOCAL_ID=_coordinates("item", [*map(str, group)]),
            GROUP=", ".join(map(str, (*group, 1, 1)[:3])),
            ARGUMENTS=wrapped([f"({x[0]}){y}" for x, y in zip(leg.parameters, arguments, strict=True)], 12),
        )
        branch = sections["whole_groups" if prod(group) == size else "packed_groups"]
        calls.append(branch.substitute(LEG=n, START=start, PACKED=packed, ITEMS=prod(group), GROUPS=groups, CALL=call))
    functions = [
        sections["leg"].substitute(
            NAME=name, POOL=POOL, PARAMETERS=wrapped([*map(" ".join, leg.parameters)], 4), BODY=leg.body
        )
        for leg, name in names.items()
    ]
    kernel = sections["relay"].substitute(
        LEGS="\n\n".join(functions),
        SIZE=size,
        ENTRY=ENTRY,
        INTEGERS=parameters.integers,
        OTHERS=wrapped(parameters.others, 4),
        LOCAL_BYTES=max(1, *(leg.local_bytes for leg in names)),
        ALIGNMENT=LOCAL_ALIGNMENT_BYTES,
        APART=COUNTS_BYTES // 8,
        ENDS=wrapped(ends, 8),
        START_OF_TICKET="".join(f"ticket >= end{n} ? end{n} : " for n in range(len(turns) - 2, 0, -1)) + "end0",
        CALLS=" else ".join(calls),
    )
    helpers = dict.fromkeys(text for leg in names for _, text in leg.helpers)
    return "\n\n".join([*helpers, target.capabilities.helpers["relay_counts"].template, kernel]) + "\n"


def _coordinates(number: str, extents: list[str]) -> str:
    """On three axes, of which the first changes fastest."""
    quotients = [" / ".join([number, *extents[:axis]]) for axis in range(len(extents))]
    inner = [f"{quotient} % {extent}" for quotient, extent in zip(quotients[:-1], extents, strict=False)]
    return ", ".join([*inner, quotients[-1], "0", "0"][:3])
