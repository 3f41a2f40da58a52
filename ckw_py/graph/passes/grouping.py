"""Decides which values share a kernel: elementwise steps join each other, and the operator that feeds them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ckw_py.graph.values import Call, Constant, Map, Value, number_in, varies

# OpenCL promises a kernel only 1024 bytes of parameters.
_MOST_OPERANDS = 9
_MOST_STEPS = 128


@dataclass
class Group:
    """The last of `steps` is stored. They may be the epilogue of a `head`."""

    steps: list[Map]
    head: Call | None = None

    @property
    def inputs(self) -> list[Value]:
        """What the steps read and do not make, other than the numbers that are built in."""
        made = set(self.steps)
        others = list(dict.fromkeys(each for step in self.steps for each in step.inputs if each not in made))
        return [each for each in others if number_in(each) is None or varies(each)] or others[:1]


def in_order(outputs: Iterable[Value], is_wanted: Callable[[Value], bool] = lambda _: True) -> list[Value]:
    """The outputs and all that they need, each after its inputs. The search stops short of what is not wanted."""
    done: dict[Value, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        if missing := [each for each in pending[-1].inputs if each not in done and is_wanted(each)]:
            pending += missing[::-1]
        else:
            done[pending.pop()] = None
    return list(done)


def with_inputs(value: Value, rebuilt: Mapping[Value, Value]) -> Value:
    """For a pass that makes a graph anew, in order."""
    inputs = tuple(rebuilt[each] for each in value.inputs)
    return value if inputs == value.inputs else replace(value, inputs=inputs)


def find_users(values: Sequence[Value], outputs: Iterable[Value]) -> dict[Value, set[Value | None]]:
    """None stands for the caller."""
    users: dict[Value, set[Value | None]] = defaultdict(set, {each: {None} for each in outputs})
    for value in values:
        for each in value.inputs:
            users[each].add(value)
    return users


def _is_worth_repeating(value: Value) -> bool:
    """Along the axes that it is broadcast to: a cheap step with one number from the device would cost a launch."""
    is_cheap = isinstance(value, Map) and value.name in ("add", "subtract", "multiply", "astype")
    return is_cheap and any(each.size == 1 and not isinstance(each, Constant) for each in value.inputs)


def find_groups(values: Sequence[Value], users: dict[Value, set[Value | None]]) -> dict[Value, Group]:
    """The group of every value that is in one. A value joins a group only if nothing outside uses it."""
    groups: dict[Value, Group] = {}

    def sole_group(value: Value) -> Group | None:
        found = [groups.get(user) if isinstance(user, Map) else None for user in users[value]]
        group = found[0]
        if not group or any(each is not group for each in found):
            return None
        return group if value.shape == group.steps[-1].shape or _is_worth_repeating(value) else None

    for value in reversed(values):
        if isinstance(value, Map):
            group = sole_group(value)
            if (
                not group
                or len(group.steps) >= _MOST_STEPS
                or len(Group([value, *group.steps]).inputs) > _MOST_OPERANDS
            ):
                group = Group([])
            group.steps.insert(0, value)
            groups[value] = group
        elif isinstance(value, Call) and value.takes_epilogue and (group := sole_group(value)) and not group.head:
            group.head, groups[value] = value, group
    return groups
