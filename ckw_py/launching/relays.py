"""Brief launches that follow each other, as one. On NVIDIA's driver each would cost the host more than the card."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

from ckw_py import dtypes
from ckw_py.launching import limits
from ckw_py.launching.commands import Command, Launch, Passed
from ckw_py.opencl.relay import Parameters, Turn, relay_source
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

_GROUP = 256
# Past what a device holds at once, drawing tickets costs more than a launch.
_MOST_ITEMS_PER_UNIT = 2048
# A kernel that stages blocks needs many registers, which every other leg would then have too.
_MOST_LOCAL_BYTES = 12 * 1024
# Each leg is compiled anew, and the card waits while the host passes the arguments.
_MOST_LEGS = 16
# In choosing where to divide: the legs that it is worth compiling to save a launch.
_LEGS_WORTH_A_LAUNCH = 2
_ARGUMENT_BYTES = 8


class Relay(NamedTuple):
    source: str
    options: tuple[str, ...]
    items: int
    group: int
    arguments: tuple[Passed, ...]


def in_relays(
    commands: Iterable[Command], target: Target, counts_slot: int, moving_slots: Container[int]
) -> Iterator[Command | Relay]:
    """The first slot holds COUNTS_BYTES of zeros, which no two relays may use at once.

    In the others, where an array starts is known only at a run.
    """
    for are_brief, group in groupby(commands, lambda x: isinstance(x, Launch) and _is_brief(x, target)):
        run: list[Any] = list(group)
        for legs in _divided(run, target) if are_brief else ([each] for each in run):
            yield _relay(legs, target, counts_slot, moving_slots) if len(legs) > 1 else legs[0]


def _divided(launches: list[Launch], target: Target) -> Iterator[list[Launch]]:
    """So that a model's layers share one relay's code: each starts at the same kernel."""
    numbers: dict[str, int] = {}
    kinds = [numbers.setdefault(each.program.source, len(numbers)) for each in launches]

    def cost(leader: int | None) -> int:
        relays: list[tuple[int, ...]] = [()]
        for kind in kinds:
            relays += [(kind,) if kind == leader or len(relays[-1]) == _MOST_LEGS else (*relays.pop(), kind)]
        return _LEGS_WORTH_A_LAUNCH * len(relays) + sum(map(len, set(relays)))

    leader = min([None, *(kind for kind, _ in Counter(kinds).most_common(_MOST_LEGS))], key=cost)
    legs = launches[:1]
    for launch, kind in zip(launches[1:], kinds[1:], strict=True):
        if kind == leader or not _fit_together([*legs, launch], target):
            yield legs
            legs = []
        legs.append(launch)
    yield legs


def _group(launch: Launch) -> tuple[int, ...]:
    return launch.kernel.launch.group or (1,) * len(launch.items)


def _counts(launch: Launch) -> list[int]:
    return limits.count_groups(launch.kernel.name, launch.items, _group(launch))


def _is_brief(launch: Launch, target: Target) -> bool:
    leg, size = launch.program.leg, prod(_group(launch))
    if leg is None or leg.local_bytes > _MOST_LOCAL_BYTES or size > min(_GROUP, target.max_group_size):
        return False
    return capacity(prod(_counts(launch))) * size <= _MOST_ITEMS_PER_UNIT * target.compute_units


def _whole_groups(launches: list[Launch]) -> set[int]:
    """The sizes of those that cannot share a group with others."""
    return {prod(_group(x)) for x in launches if x.program.has_barriers or x.program.local_memory_bytes}


def _size(launches: list[Launch], target: Target) -> int:
    return min(_whole_groups(launches), default=min(_GROUP, target.max_group_size))


def _fit_together(launches: list[Launch], target: Target) -> bool:
    helpers = {pair for x in launches if x.program.leg for pair in x.program.leg.helpers}
    arguments = 1 + sum(len(x.items) + len(x.arguments) for x in launches)
    return (
        len(launches) <= _MOST_LEGS
        and arguments * _ARGUMENT_BYTES <= target.max_parameter_bytes
        and max(prod(_group(x)) for x in launches) <= _size(launches, target)
        and len(dict(helpers)) == len(helpers)
        and len({x.program.options for x in launches}) == 1
    )


def _relay(launches: list[Launch], target: Target, counts_slot: int, moving_slots: Container[int]) -> Relay:
    """The driver takes time over each argument, and most over a buffer. So integers go as one, and buffers once."""
    size, groups, turns, parameters = _size(launches, target), 0, [], Parameters()
    integers, others, buffers = list[Any](), list[Passed](), dict[int, str]()

    def integer(value: Any) -> str:
        integers.append(value)
        return parameters.add_integer()

    def argument(passed: Passed, kind: str, name: str) -> str:
        if passed.dtype in (dtypes.i32, dtypes.i64) and not (passed.kind == "offset" and passed.slot in moving_slots):
            return integer(passed.value)
        # Which memory a result gets differs from layer to layer, and must not show in the code.
        if passed.kind == "slot" and "const" in kind and passed.slot in buffers:
            return buffers[passed.slot]
        others.append(passed)
        name = parameters.add_other(kind, name)
        if passed.kind == "slot":
            buffers[passed.slot] = name
        return name

    for launch in launches:
        leg, group, counts = launch.program.leg, _group(launch), _counts(launch)
        assert leg
        groups += -(-prod(counts) // (size // prod(group)))
        arguments = [argument(x, *y) for x, y in zip(launch.arguments, leg.parameters, strict=True)]
        turns.append(Turn(leg, group, [*map(integer, counts)], arguments))
    passed = Passed("slot", counts_slot), Passed("number", 0, dtypes.i64, tuple(integers)), *others
    return Relay(
        relay_source(turns, parameters, size, target), launches[0].program.options, groups * size, size, passed
    )
