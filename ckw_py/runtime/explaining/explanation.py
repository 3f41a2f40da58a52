"""The report on one call, as text and for a notebook."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from html import escape
from math import prod

from ckw_py.launching.commands import Launch
from ckw_py.runtime.commands import Call
from ckw_py.runtime.driver import registers
from ckw_py.runtime.explaining import variants
from ckw_py.runtime.host import Transfer
from ckw_py.runtime.schedule import Schedule
from ckw_py.runtime.session import Session
from ckw_py.static import pictures


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns. Print it. In a notebook it also draws each output's tiles."""

    source: str
    """The OpenCL C that this call runs. With several launches, one after another."""
    _text: str
    _pictures: tuple[str, ...]

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        source = f"<details><summary>OpenCL C</summary><pre>{escape(self.source)}</pre></details>"
        return f"<pre>{escape(self._text)}</pre>{''.join(self._pictures)}{source}"


def explain(session: Session, schedule: Schedule, arguments: Container[str]) -> Explanation:
    launches = schedule.launches
    lines = [f"{schedule.name} on {session.target.name}: {len(launches)} launch{'es' * (len(launches) != 1)}"]
    lines += _aligned(_call_facts(schedule))
    for number, (launch, call) in enumerate(launches, 1):
        lines += [f"launch {number}: {launch.kernel.name}", *_aligned(_launch_facts(session, launch, call, arguments))]
    drawn = [pictures.grid(*each) for launch, _ in launches for each in _tilings(launch, arguments)]
    return Explanation("\n".join(launch.program.source for launch, _ in launches), "\n".join(lines), tuple(drawn))


def _aligned(facts: Iterator[tuple[str, str]]) -> list[str]:
    return [f"  {label:22}{text}" for label, text in facts]


def _call_facts(schedule: Schedule) -> Iterator[tuple[str, str]]:
    if schedule.block_sizes:
        sizes = ", ".join(f"{name}={size}" for name, size in schedule.block_sizes)
        yield "block sizes", sizes + ", from the tuning file" * schedule.is_tuned
    if copied := [x for x in schedule.transfers if isinstance(x, Transfer) and x.shared is None]:
        yield "copied at each call", ", ".join(f"{each.name} ({each.span_bytes:,} bytes)" for each in copied)
    slots = {transfer.slot for transfer in copied}
    if scratch := sum(size for slot, _, size in schedule.buffers if slot not in slots):
        yield "temporary memory", f"{scratch:,} bytes"


def _launch_facts(session: Session, launch: Launch, call: Call, arguments: Container[str]) -> Iterator[tuple[str, str]]:
    program, target = launch.program, session.target
    yield "variant", variants.describe(launch)
    reasons = list(variants.reasons(session, launch))
    yield from (("faster variant", f"not taken: {x}") for x in reasons)
    if not reasons:
        yield "faster variant", "none"
    groups = [items // size for items, size in zip(call.items, call.group, strict=True)]
    yield "grid", f"{_by(groups)} work-groups of {_by(call.group)}, on {target.compute_units} compute units"
    for name, shape, tile in _tilings(launch, arguments):
        yield "tiles", pictures.describe_grid(name, shape, tile)
    for access in launch.kernel._accesses:
        held = repr(access.layout) if access.layout.lane_count > 1 else "one work-item's registers"
        yield "layout", f"{access.operation} {access.tensor}: {_by(access.layout.shape)} in {held}"
    yield "local memory", f"{program.local_memory_bytes:,} of {target.local_memory_bytes:,} bytes"
    if target.kind == "cpu":
        stack = f"; a work-group keeps about {program.private_bytes:,} bytes on the stack"
        yield "registers and spills", "not reported" + stack * bool(program.private_bytes)
    else:
        yield "registers and spills", registers.describe(session.context, session.device, program, call.function)
    special = sorted(program.paths | (program.needs & {"sub_group_shuffles", "integer_dot_product"}))
    yield "special instructions", ", ".join(special) or "none"


def _tilings(launch: Launch, arguments: Container[str]) -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...]]]:
    """Each of the call's arguments that is stored in plain tiles, with its shape and theirs."""
    for name, operation, layout, is_plain in launch.kernel._accesses:
        shape = launch.layouts[name].shape
        if operation == "store" and name in arguments and is_plain and shape and all(shape):
            yield name, shape, layout.shape if len(shape) > 1 else (prod(layout.shape),)


def _by(extents: Iterable[int]) -> str:
    return "x".join(map(str, extents))
