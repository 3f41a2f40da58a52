"""Schedules for a GPU program with products: each choice of pieces that fits, ordered by an estimate of its time."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice, product
from math import prod
from typing import NamedTuple

from ckw_py.blocks.analysis import inside, plain_load, sources
from ckw_py.blocks.lowering.gpu_layouts import instruction_for, stages_as, tensor_core_layout
from ckw_py.blocks.program import Extent, Node, is_whole, names_in
from ckw_py.blocks.schedule import Cut, Packed, Schedule
from ckw_py.blocks.scheduling import common
from ckw_py.blocks.scheduling.workload import MOST_PACKED_BYTES, Workload, power_of_two
from ckw_py.dtypes import DType, compute_type
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.targets import rates

# Products that a factor's elements must each take part in, for a packed copy to pay: one that is only transposed, and
# one that spares working the factor out again.
_WORTH_TURNING, _WORTH_COMPUTING = 1500, 512
_MOST_CHOICES, _BEFORE_LAST_RESORTS = 4096, 8
_LONGEST_PIECE = 256


class _Choice(NamedTuple):
    microseconds: float
    sizes: dict[str, int]
    cuts: dict[Extent, Cut]
    group: int
    stages: int
    # The groups that a split loop is shared among, or 0.
    split_among: int


def schedules(work: Workload) -> Iterator[tuple[float, Schedule]]:
    return _Chooser(work).schedules()


class _Chooser:
    def __init__(self, work: Workload) -> None:
        self._work, self._program, self._target = work, work.program, work.target
        self._products = work.program.having("product")
        self._instructions = {each: instruction_for(work.target, each) for each in self._products}
        self._on_tensor_cores, self._has_reductions = (
            any(self._instructions.values()),
            bool(work.program.having("reduce")),
        )
        self._roles: dict[Extent, set[str]] = {}
        for each in self._products:
            for extent, role in zip((*each.matrix, each.operands[2].matrix[0]), "mnk", strict=True):
                self._roles.setdefault(extent, set()).add(role)

    def schedules(self) -> Iterator[tuple[float, Schedule]]:
        work, choices = self._work, []
        options: dict[str | Extent, list[int]] = {}
        for extent in self._roles:
            keys: list[str | Extent] = [*work.free_in(extent)] or [extent]
            for key in keys:
                options.setdefault(key, self._options(extent, key))
        for pieces in islice(product(*options.values()), _MOST_CHOICES):
            choices += self._estimate(dict(zip(options, pieces, strict=True)))
        choices.sort(key=lambda each: each.microseconds)
        for choice in chain(choices[:_BEFORE_LAST_RESORTS], self._last_resorts(), choices[_BEFORE_LAST_RESORTS:]):
            yield choice.microseconds, self._schedule(choice)

    def _last_resorts(self) -> Iterator[_Choice]:
        """Small pieces of every extent."""
        work = self._work
        for most in (64, 32, 16, 8):
            sizes = {x: max(most, work.least_size(x)) for x in self._program.block_sizes if x not in work.pinned}
            pieces = {x: power_of_two(work.length(x, sizes), most) for x in self._program.extents}
            yield from self._estimate(dict([*sizes.items(), *pieces.items()]))[:1]

    def _options(self, extent: Extent, key: str | Extent) -> list[int]:
        """For a block size, or for the pieces of a fixed extent."""
        work, roles, capabilities = self._work, self._roles[extent], self._target.capabilities
        is_wide = self._on_tensor_cores and capabilities.async_products
        itemsize = max(self._itemsize(each) for each in self._products)
        if "k" in roles and "n" not in roles:
            line = 128 // itemsize
            sizes = (
                [line, 2 * line] if is_wide else [line // 2, line] if self._on_tensor_cores else [line, line // 2, 8]
            )
        elif "k" in roles:
            sizes = [128, 64, 32] if self._on_tensor_cores else [32, 16]
        elif "m" in roles:
            sizes = [128, 256, *[192] * (not self._on_tensor_cores), 64, 32, 16, *[8] * self._target._has_few_registers]
        else:
            sizes = [*[256, 192] * is_wide, 128, 64, 32, 16, 8]
        reach, least = work.reach(extent), work.least_size(key) if isinstance(key, str) else 1
        unit = 32 // itemsize if self._on_tensor_cores else 8
        if isinstance(key, str):
            # A wider block only where the narrowest is not enough.
            sizes = [n for n in sizes if n % least == 0] or [least]
            floor = 64 if "n" in roles and is_wide else 16
            if roles == {"m"} and reach <= 4 and not self._on_tensor_cores and least == 1:
                return [4 if reach > 2 else 2]
            return [n for n in sizes if n < 2 * max(reach, floor)] or [min(sizes)]
        if reach == 1 and not is_whole(extent):
            return [1]
        unit = (
            64
            if reach > 32 and "m" in roles
            else 32
            if reach > 16 and not self._on_tensor_cores
            else max(unit, 16 * ("m" in roles))
        )
        whole = -(-max(reach, 1) // unit) * unit
        return [whole] * (whole <= _LONGEST_PIECE) + [n for n in sizes if n < whole and (n >= 32 or whole > 32)][:3]

    def _factor_type(self, each: Node) -> DType:
        """In local memory."""
        return found.operand_type if (found := self._instructions[each]) else compute_type(each.dtype)

    def _itemsize(self, each: Node) -> int:
        return self._factor_type(each).itemsize

    def _is_staged(self, each: Node, factor: Node) -> bool:
        return bool(plain_load(factor)) and stages_as(self._target, factor.dtype, self._factor_type(each))

    def _estimate(self, pieces: Mapping[str | Extent, int]) -> list[_Choice]:
        work, program, target = self._work, self._program, self._target
        sizes = {name: pieces.get(name, 32) for name in program.block_sizes if name not in work.pinned}
        cuts = {}
        for extent in program.extents:
            length = work.length(extent, sizes)
            piece = length if work.is_free(extent) else pieces.get(extent) or power_of_two(length, _LONGEST_PIECE)
            cuts[extent] = Cut(piece, looped=length > piece)
        variables = {each.detail: prod(cuts[n].piece for n in each.matrix) for each in self._products}
        words = sum(area * max(each.dtype.itemsize // 4, 1) for each, area in variables.items())
        words *= 1 + any(common.long_sums(work, sizes))
        group, local_bytes = self._group(cuts, words), target.local_memory_bytes
        if words > min(self._most_words(group), self._register_words) * group:
            return []

        values, fixed, ring = work.typical(sizes), 0, 0
        steps: dict[Node | None, list[float]] = {}
        counted: set[Node] = set()
        for each in self._products:
            (rows, columns), inner = (cuts[n].piece for n in each.matrix), cuts[each.operands[2].matrix[0]].piece
            extents = (*each.matrix, each.operands[2].matrix[0])
            repeats = prod(-(-max(work.length(n, sizes), 1) // cuts[n].piece) for n in extents)
            loop, instruction = (*[None], *program.loops_around[each])[-1], self._instructions[each]
            if instruction and inner % instruction.k == 0 and tensor_core_layout(instruction, rows, columns, group):
                rate = rates.TENSOR_CORE_BYTE_PRODUCTS / self._itemsize(each) * (1 if rows >= 64 else 0.6)
            else:
                # A lane reads a row and a column from local memory for each square of its accumulators.
                # Reductions between products leave local memory less time for that.
                reads = (rows + columns) * group**0.5 / (rows * columns) * (2 if self._has_reductions else 1)
                rate = rates.MULTIPLY_ADDS * 1.23 / (1 + 1.3 * reads)
                rate *= 0.94 if target.capabilities.bulk_copies and not self._takes_bulk(group) else 1
            step = steps.setdefault(loop, [0, 0, 0])
            step[0] += repeats * rows * columns * inner / rate
            # Without asynchronous copies, blocks are small enough for other groups to fill most waits.
            step[2] += rates.SHORTEST_STEP * (repeats - 1) * (1 if target.capabilities.async_copies else 0.25)
            for factor, area in zip(each.operands[1:], (rows * inner, inner * columns), strict=True):
                if factor in counted or (instruction and factor is each.operands[1] and self._is_result(factor)):
                    continue
                counted.add(factor)
                size, is_staged = area * self._itemsize(each), self._is_staged(each, factor)
                raw = 0 if is_staged else sum(area * x.dtype.itemsize for x, _ in sources(factor) if x.op == "load")
                moves = factor.depth >= each.depth > 0 or repeats > 1
                step[1] += moves * repeats * (raw or size) / rates.FETCHED_BYTES
                if self._packs(each, factor, sizes, cuts) is not None or is_staged:
                    size *= target.real_local_memory  # Or it is not copied.
                    ring, fixed = (ring + size, fixed) if moves else (ring, fixed + size)
                else:
                    ring, fixed = ring + raw * moves * target.real_local_memory, fixed + size
                    step[2] += moves * repeats * 4 * area / rates.MULTIPLY_ADDS
        # With TMA, the rest is for signals and for the result on its way out.
        room = (
            local_bytes - fixed - (local_bytes // 8 if target.capabilities.bulk_copies else 1024 * self._has_reductions)
        )
        most = (
            2
            if not target.capabilities.async_copies
            else 8
            if self._on_tensor_cores and not self._has_reductions
            else 3
        )
        stages = min(room // ring, most) if ring else 1
        if stages < 1 or fixed > local_bytes:
            return []

        in_block, is_looped = 0.0, any(cuts[extent].looped for extent in self._roles)
        for loop, (multiplying, fetching, rest) in steps.items():
            others = [
                x.inputs[0] if x.op == "reduce" else x
                for x in (loop.body if loop else ())
                if x.op in ("assign", "reduce")
            ]
            rest += sum(4 * prod(cuts[n].piece for n in each.matrix) / rates.MULTIPLY_ADDS + 0.02 for each in others)
            # The two overlap only in part.
            step_time = max(multiplying, fetching, 0.6 * multiplying + 0.5 * fetching, rates.SHORTEST_STEP) + rest
            lone = 1.5 if most > 2 or is_looped or not self._has_reductions else 1
            shallow = {1: lone, 2: 1.1 if most > 2 and not others else 1, 3: 1.01 if most > 3 else 1}.get(stages, 1)
            loops = (*program.loops_around[loop], loop) if loop else ()
            in_block += step_time * (shallow if ring else 1) * prod(work.steps(each, values) for each in loops)
        in_block *= 1.15 if is_looped and not self._on_tensor_cores else 1  # A factor is staged again for each piece.
        in_block *= 1.2 if words > 128 * group else 1  # Some registers will spill.
        if not target._has_spare_registers and not self._on_tensor_cores:
            # An accumulator in pieces lies in scratch memory, and so would more copies in flight than registers hold.
            in_pieces = any(cuts[n].looped for each in self._products for n in each.matrix)
            in_block *= 4 if in_pieces or ring > target.registers * group else 1
        blocks, units, area = work.blocks(sizes), target.compute_units, sum(variables.values())
        choices = []
        for among in (0, units, 2 * units) if self._loop_to_split else (0,):
            parts = 1
            if among:
                assert self._loop_to_split
                parts = min(among // max(blocks, 1), work.steps(self._loop_to_split, values) // self._least_steps(cuts))
            if parts > 1 or not among:
                busy = -(-parts * blocks // units) * (in_block / parts + area / rates.STORED_ELEMENTS)
                summing = rates.LAUNCH_MICROSECONDS + parts * area * max(
                    4 * blocks / rates.MEMORY_BYTES, 4 / rates.FETCHED_BYTES
                )
                total = max(busy, self._traffic) + 0.4 * min(busy, self._traffic) + summing * (parts > 1)
                choices.append(_Choice(total, sizes, cuts, group, stages, among))
        return choices

    def _group(self, cuts: Mapping[Extent, Cut], words: int) -> int:
        target, largest = self._target, max(self._products, key=lambda each: prod(cuts[n].piece for n in each.matrix))
        rows, columns = (cuts[n].piece for n in largest.matrix)
        if (found := self._instructions[largest]) and rows % found.accumulator.shape[
            0
        ] == columns % found.accumulator.shape[1] == 0:
            group = target.capabilities.accumulator_layout(rows, columns).lane_count
            if group <= target.max_group_size:
                return group
        roomy = 128 * min(128 if target._has_spare_registers else 96, self._register_words)
        wanted = 256 if words > roomy else 128 if words >= 64 * min(32, self._register_words) else 64
        if rows <= 4 and not target._has_spare_registers:  # Few lanes would each hold too much of a copy in flight.
            wanted = max(wanted, 128)
        return min(wanted, 1 << target.max_group_size.bit_length() - 1)

    def _takes_bulk(self, group: int) -> bool:
        """Multiply-adds in a small group, or between other work, need the registers that TMA's warp would take."""
        return self._on_tensor_cores or (not self._has_reductions and group >= 256)

    def _most_words(self, group: int) -> int:
        """Of accumulators, in each lane's registers."""
        capabilities = self._target.capabilities
        if self._has_reductions and not self._on_tensor_cores:
            return 96
        return (
            160
            if capabilities.async_products and self._on_tensor_cores and group <= 256
            else 128
            if self._target._has_spare_registers
            else 96
        )

    @cached_property
    def _register_words(self) -> int:
        """A further bound on accumulators, where registers are few. Reductions keep running values beside them."""
        if self._on_tensor_cores or self._target._has_spare_registers:
            return sys.maxsize
        return max(self._target._accumulator_words - 8 * self._has_reductions, 16)

    @cached_property
    def _loop_to_split(self) -> Node | None:
        loop = common.splittable_loop(self._work, dict.fromkeys(self._program.block_sizes, 64))
        return loop if loop and set(self._products) <= set(inside(loop)) else None

    def _least_steps(self, cuts: Mapping[Extent, Cut]) -> int:
        return max(rates.SHORTEST_PART // cuts[self._products[0].operands[2].matrix[0]].piece, 1)

    @cached_property
    def _traffic(self) -> float:
        work = self._work
        read = [each for each in self._program.tensors.values() if each.access != "output"]
        return sum(work.elements(each) * each.dtype.itemsize for each in read) / rates.MEMORY_BYTES

    def _is_result(self, factor: Node) -> bool:
        return any(each.op == "read" for each, _ in sources(factor))

    def _packs(self, each: Node, factor: Node, sizes: Mapping[str, int], cuts: Mapping[Extent, Cut]) -> bool | None:
        """None if a launch of its own would not pay, and otherwise whether that is to store it transposed."""
        work, side = self._work, int(factor is not each.operands[1])
        count, uses = work.packing(each, factor, sizes) or (0, 0)
        size = count * prod(cuts[n].piece for n in factor.matrix) * self._itemsize(each)
        can_stage = not self._program.having("jump") and not any(cuts[n].looped for n in factor.matrix)
        if not 0 < size <= MOST_PACKED_BYTES or not can_stage:
            return None
        found, instruction = plain_load(factor), self._instructions[each]
        products = uses * cuts[each.matrix[1 - side]].piece
        loads = [(x, flipped != (x.detail.tensor in work.turned)) for x, flipped in sources(factor) if x.op == "load"]
        is_transposed = loads[0][1] if loads else False
        # Tensor cores read 8-bit factors only along the reduction axis. Multiply-adds are a tenth faster across it.
        best = is_transposed if instruction and factor.dtype.itemsize > 1 else bool(side) if instruction else not side
        if found and not self._target.real_local_memory:  # It is read where it lies.
            return None
        if not found or not self._is_staged(each, factor):
            return best if products >= _WORTH_COMPUTING and uses > 1 else None
        if found[0].detail.tensor in work.unaligned and (uses > 1 or self._target.capabilities.bulk_copies):
            return best
        return (
            best
            if best != is_transposed and products >= (_WORTH_COMPUTING if instruction else _WORTH_TURNING)
            else None
        )

    def _schedule(self, choice: _Choice) -> Schedule:
        work, program, target = self._work, self._program, self._target
        _, sizes, cuts, group, stages, among = choice
        packed = {
            (factor, 1 - side): Packed(factor, 1 - side, transposed)
            for each in self._products
            for side, factor in enumerate(each.operands[1:])
            if (transposed := self._packs(each, factor, sizes, cuts)) is not None
        }
        bulk = self._takes_bulk(group)
        is_even = all(work.counts_on_host(loop, sizes) for loop in program.having("loop")) and not program.having(
            "jump"
        )
        is_staged = all(x.depth for each in self._products for x in each.operands[1:]) and not self._has_reductions
        many = work.blocks(sizes) > target.compute_units or among > target.compute_units
        rows, spread = cuts[self._products[0].matrix[0]].piece, [x for x in program.grid if x.origin]
        in_matrix = len(spread) > 1 and all(names_in(x.block) or x.block != 1 for x in spread[-2:])
        stores = [
            each.dtype.itemsize for each in program.having("store") if each.access.sampler.tensor not in work.unaligned
        ]
        return common.settled(
            work,
            sizes,
            cuts,
            group,
            unaligned=work.unaligned,
            run=ALIGNMENT_BYTES // max(stores, default=ALIGNMENT_BYTES),
            stages=stages,
            bulk=bulk,
            persistent=target.capabilities.bulk_copies and bulk and is_even and is_staged and many and rows >= 64,
            band=max(2048 // rows, 1) if in_matrix else 1,
            packed=tuple(packed.values()),
            split=common.split_loop(self._loop_to_split, among, self._least_steps(cuts))
            if among and self._loop_to_split
            else None,
        )
