"""Brief launches that follow each other, as one. On NVIDIA's driver each would cost the host more than the card."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.launching import limits
from ckw_py.launching.commands import Command, Launch, Passed
from ckw_py.opencl.relay import relay_source
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

_GROUP = 256
# Past what a device holds at once, drawing tickets costs more than a launch.
_MOST_ITEMS_PER_UNIT = 2048
# A kernel that stages blocks needs many registers, which every other leg would then have too.
_MOST_LOCAL_BYTES = 4096
# Each leg is compiled anew, and the card waits while the host passes the arguments.
_MOST_LEGS = 12
_ARGUMENT_BYTES = 8


class Relay(NamedTuple):
    source: str
    options: tuple[str, ...]
    items: int
    group: int
    arguments: tuple[Passed, ...]


def in_relays(commands: Iterable[Command], target: Target, counts_slot: int) -> Iterator[Command | Relay]:
    """That slot holds COUNTS_BYTES of zeros, which no two relays may use at once."""
    waiting: list[Launch] = []

    def joined() -> Iterator[Command | Relay]:
        yield from [_relay(waiting, target, counts_slot)] if len(waiting) > 1 else waiting
        waiting.clear()

    for command in commands:
        if isinstance(command, Launch) and _is_brief(command, target):
            if not _fit_together([*waiting, command], target):
                yield from joined()
            waiting.append(command)
        else:
            yield from joined()
            yield command
    yield from joined()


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


def _relay(launches: list[Launch], target: Target, counts_slot: int) -> Relay:
    size, groups, arguments = _size(launches, target), 0, [Passed("slot", counts_slot)]
    for launch in launches:
        counts = _counts(launch)
        groups += -(-prod(counts) // (size // prod(_group(launch))))
        arguments += [*(Passed("number", 0, dtypes.u32, count) for count in counts), *launch.arguments]
    source = relay_source([(x.program.leg, _group(x)) for x in launches if x.program.leg], size, target)
    return Relay(source, launches[0].program.options, groups * size, size, tuple(arguments))
