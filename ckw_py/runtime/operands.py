"""Whether each array that was passed will do for its operand, and how the device gets at it."""

from collections.abc import Container, Iterator

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching import shapes
from ckw_py.launching.memory_layout import MemoryLayout, c_strides
from ckw_py.plan import Operand
from ckw_py.runtime.arguments import Description, Meeting
from ckw_py.runtime.host import SharedMemory, Transfer
from ckw_py.runtime.session import Session


def check_operand(operand: Operand, passed: Description | None, viewed: bool) -> MemoryLayout:
    """The array's layout. A NumPy array whose strides are not whole elements gets that of a copy."""
    name, dtype, shape = operand.name, operand.dtype, operand.shape
    if passed is None:
        return MemoryLayout.fresh(dtype, shape, operand.strides)
    if passed.dtype != dtype.dtype:
        raise ArgumentError(f"{name!r} has type {passed.dtype}, but must have {dtype} ({dtype.dtype}); use .astype()")
    if operand.access != "input" and not passed.writable:
        raise ArgumentError(f"{name!r} is written, but is read-only")
    if operand.access != "output" and not passed.readable:
        raise ArgumentError(f"{name!r} is read, but its memory is write-only")
    if passed.kind == "image":
        if shapes.image_extents(shape) != shapes.image_extents(passed.shape):
            raise ArgumentError(f"{name!r} is an image of the wrong size for shape {shape}")
        return MemoryLayout.fresh(dtype, shape)
    if passed.shape != shape:
        raise ArgumentError(f"{name!r} has shape {passed.shape}, but must have {shape}")
    if operand.access != "input" and _as_bytes(passed).overlaps_itself():
        raise ArgumentError(f"{name!r} is written, but its strides {passed.strides} make elements share memory")
    layout = _layout(operand, passed)
    wanted = c_strides(shape) if operand.strides is None else operand.strides
    if viewed and not layout.has_strides(wanted):
        raise ArgumentError(f"{name!r} has strides of {layout.strides} elements, but the plan was made for {wanted}")
    return layout


def _layout(operand: Operand, passed: Description) -> MemoryLayout:
    name, dtype, shape = operand.name, operand.dtype, operand.shape
    strides = tuple(int(stride) // dtype.itemsize for stride in passed.strides)
    if 0 in shape:
        return MemoryLayout.fresh(dtype, shape)
    if passed.kind == "numpy":
        return MemoryLayout.fresh(dtype, shape, strides if _has_whole_strides(passed) else None)
    if not _has_whole_strides(passed) or passed.offset % dtype.itemsize or passed.skew % dtype.itemsize:
        raise ArgumentError(f"{name!r} is misaligned: its address and strides must be multiples of {dtype.itemsize}")
    layout = MemoryLayout(dtype, shape, strides, int(passed.offset) // dtype.itemsize, passed.skew)
    low, high = (bound * dtype.itemsize for bound in layout.bounds)
    if low < 0 or high > passed.capacity:
        raise ArgumentError(f"{name!r} reaches from byte {low} to {high} of a buffer that has {passed.capacity}")
    return layout


def _has_whole_strides(passed: Description) -> bool:
    axes = zip(passed.shape, passed.strides, strict=True)
    return all(extent == 1 or stride % passed.dtype.itemsize == 0 for extent, stride in axes)


def _as_bytes(passed: Description) -> MemoryLayout:
    return MemoryLayout(dtypes.u8, (*passed.shape, passed.dtype.itemsize), (*passed.strides, 1))


def find_clobbered(
    operands: tuple[Operand, ...], descriptions: tuple[Description | None, ...], meetings: tuple[Meeting, ...]
) -> set[int]:
    """The inputs that an output overlaps, which have to be copied first."""
    clobbered = set()
    for written, other, distance in meetings:
        first, second = descriptions[written], descriptions[other]
        assert first and second
        if operands[written].access != "input" and _as_bytes(first).overlaps(_as_bytes(second), distance):
            if operands[other].access != "input" or second.kind == "image":
                raise ArgumentError(f"{operands[written].name!r} is written, and overlaps {operands[other].name!r}")
            clobbered.add(other)
    return clobbered


def relocated(layout: MemoryLayout, viewed: bool) -> MemoryLayout:
    """The layout for a copy. It drops gaps, unless views depend on the strides."""
    return MemoryLayout.fresh(
        layout.dtype, layout.shape, layout.strides if viewed or layout.span <= layout.size else None
    )


def plan_transfers(
    session: Session,
    operands: tuple[Operand, ...],
    descriptions: tuple[Description | None, ...],
    layouts: dict[int, MemoryLayout],
    meetings: tuple[Meeting, ...],
    viewed: Container[str],
    clobbered: set[int],
) -> dict[int, Transfer]:
    """For each NumPy operand; `layouts` has theirs by slot."""
    works_in_place, copied, sharers = session.works_in_place, {}, set()
    for slot, layout in layouts.items():
        operand, passed = operands[slot], descriptions[slot]
        whole_strides, written = passed is None or _has_whole_strides(passed), operand.access != "input"
        keeps_gaps = written and layout.span > layout.size
        placed = relocated(layout, operand.name in viewed)
        repacked = not whole_strides or not placed.has_strides(layout.strides) or keeps_gaps
        copied[slot] = Transfer(operand.name, slot, placed, passed is not None, written, repacked, placed.span_bytes)
        usable = whole_strides and layout.size and slot not in clobbered and (works_in_place or not keeps_gaps)
        if usable and session.target.kind == "cpu":
            sharers.add(slot)
    # OpenCL leaves it undefined what two buffers over the same host memory hold. So arrays whose memory meets share
    # one buffer, and an array that meets a buffer of the caller's is copied.
    sharers -= {slot for slot, other, _ in meetings if other not in layouts}
    shared = {}
    for positions in _joined(sharers, meetings):
        owner, members = min(positions), [(slot, at, layouts[slot]) for slot, at in positions.items()]
        low = min(at - layout.offset * layout.dtype.itemsize for _, at, layout in members)
        size = max(at + (layout.span - layout.offset) * layout.dtype.itemsize for _, at, layout in members) - low
        passed, written = descriptions[owner], any(copied[slot].written for slot in positions)
        skew = (passed.skew + low) % ALIGNMENT_BYTES if passed else 0
        misaligned = any(skew % each.dtype.itemsize or (at - low) % each.dtype.itemsize for _, at, each in members)
        overwrites = written and len(members) > 1 and not works_in_place
        if misaligned or overwrites or size > session.device.max_mem_alloc_size:
            continue
        for slot, at, layout in members:
            placed = layout._replace(offset=(at - low) // layout.dtype.itemsize, skew=skew)
            shared[slot] = copied[slot]._replace(
                layout=placed, shared=SharedMemory(owner, size, written, works_in_place)
            )
    return copied | shared


def whole_transfer(slot: int, operand: Operand, is_shared: bool, is_in_place: bool) -> Transfer:
    """What `plan_transfers` would give, far sooner, for an aligned array in C order that meets no other.

    An output must be written whole.
    """
    layout, written, shared = MemoryLayout.fresh(operand.dtype, operand.shape), operand.access != "input", None
    size = layout.size * operand.dtype.itemsize
    if is_shared:
        shared = SharedMemory(slot, size, written, is_in_place)
    return Transfer(operand.name, slot, layout, not written, written, False, size, shared)


def _joined(slots: set[int], meetings: tuple[Meeting, ...]) -> Iterator[dict[int, int]]:
    """Sets of arrays whose memory meets, each with the bytes to its first element from that of the lowest slot."""
    left = set(slots)
    while left:
        positions, found = {min(left): 0}, [min(left)]
        for slot in found:
            for first, other, distance in meetings:
                if first == slot and other in left and other not in positions:
                    positions[other] = positions[slot] + distance
                    found.append(other)
        left -= positions.keys()
        yield positions
