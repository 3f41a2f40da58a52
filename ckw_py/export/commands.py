"""One size class of a network as commands for C, whose numbers are formulas of the dims."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError, ExportError
from ckw_py.export.builds import Build
from ckw_py.export.size_formulas import SizeFormulas
from ckw_py.ir.expr import Expr, Op
from ckw_py.ir.variant import Variant
from ckw_py.launching import commands as listed
from ckw_py.launching import shapes
from ckw_py.launching.scalars import as_element, pack
from ckw_py.launching.steps import Region
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

# A float stands as its bits.
Value: TypeAlias = int | Expr
# A build with its work-group.
Function: TypeAlias = tuple[Build, tuple[int, ...] | None]


class Buffer(NamedTuple):
    """The same memory in all plans. "next" takes a carried output that is not appended in place."""

    kind: Literal["input", "output", "next", "temporary", "weight", "prepared", "partial", "image", "faults"]
    key: Hashable


class Argument(NamedTuple):
    """An "offset" is added to that of the caller's tensor."""

    kind: Literal["memory", "offset", "number"]
    buffer: Buffer | None = None
    size: int = 0
    value: Value = 0


class Command(NamedTuple):
    """cl_templates/host/commands.c says what the numbers are."""

    kind: Literal["allocate", "image", "load", "release", "fill", "call"]
    subject: Buffer | Function
    numbers: tuple[Value, ...] = ()
    arguments: tuple[Argument, ...] = ()


class Port(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[Value, ...]
    most_bytes: int


class Carried(NamedTuple):
    """An input that an output feeds. It lies at the start of memory of the shape `room`."""

    room: tuple[Value, ...]
    next_shape: tuple[Value, ...]
    in_place: bool


class Recipe(NamedTuple):
    """How `create` makes a buffer: from a weight's `data`, or by `commands` that read `sources`."""

    data: NDArray[Any] | None = None
    sources: tuple[Buffer, ...] = ()
    commands: tuple[Command, ...] = ()


@dataclass
class ListedPlan:
    condition: Expr
    inputs: list[Port]
    # Without those that are carried.
    outputs: list[Port]
    carried: list[Carried]
    # The bytes of each, and the most in the class.
    temporaries: list[tuple[Value, int]]
    steps: list[Command]
    checks: tuple[str, ...]
    # What its steps need of the buffers that `create` makes, and the places of the outputs that they read.
    fixed: list[Buffer]
    read_outputs: set[int]
    # The values of the dims at which `create` tries its kernels.
    samples: list[tuple[int, ...]] = field(default_factory=lambda: [()])


class TargetPlans:
    """The plans for one target, with the buffers that they share. `carry` pairs outputs with the inputs they feed."""

    def __init__(self, target: Target, dims: Sequence[str] = (), carry: Sequence[tuple[str, str]] = ()) -> None:
        self.target, self.dims, self.carry = target, dims, dict(carry)
        self.plans: list[ListedPlan] = []
        self.recipes: dict[Buffer, Recipe] = {}
        self._build = cache(Build.of)

    def list_network(self, network: Network, input_shapes: Mapping[str, Sequence[int]] | None = None) -> ListedPlan:
        """Like planning, this may narrow the class. `input_shapes` has those of the caches, without their room."""
        formulas, operands = SizeFormulas(network.size_class, self.dims), network.plan.operands
        inputs = dict(zip(network.input_names, operands, strict=False))
        results = list(zip(network.output_names, operands[len(inputs) :], strict=False))
        outputs = [(name, operand) for name, operand in results if name not in self.carry]
        buffers = {operand.name: Buffer("input", n) for n, operand in enumerate(inputs.values())}
        buffers |= {operand.name: Buffer("output", n) for n, (_, operand) in enumerate(outputs)}
        buffers |= {x.name: Buffer("next", list(self.carry).index(name)) for name, x in results if name in self.carry}
        fixed = {x.name: self._fixed(network, x, formulas) for x in operands if x.name not in buffers}
        steps, own, read = self._commands(network.plan, buffers | fixed, formulas, "temporary")
        images = [each for each in own if each.kind == "image"]
        sizes = [size for each, size in own.items() if each.kind == "temporary"]

        def port(name: str, dtype: DType, shape: Sequence[int]) -> Port:
            return Port(name, dtype, tuple(map(formulas.of, shape)), capacity(math.prod(shape)) * dtype.itemsize)

        return ListedPlan(
            inputs=[port(name, x.dtype, (input_shapes or {}).get(name, x.shape)) for name, x in inputs.items()],
            outputs=[port(name, x.dtype, x.shape) for name, x in outputs],
            carried=[
                self._carried(network, x, inputs[name], dict(results), formulas) for x, name in self.carry.items()
            ],
            temporaries=[(formulas.of(size), capacity(size)) for size in sizes],
            steps=steps,
            checks=network.checks,
            fixed=[*fixed.values(), *images],
            read_outputs={n for n in range(len(outputs)) if Buffer("output", n) in read},
            condition=formulas.condition(),
        )

    def _carried(
        self, network: Network, output: str, fed: Operand, results: Mapping[str, Operand], formulas: SizeFormulas
    ) -> Carried:
        made = network.caches.get(output) or results[output]
        if isinstance(made, Operand) and (made.dtype, len(made.shape)) != (fed.dtype, len(fed.shape)):
            raise ArgumentError(
                f"the output {output!r} is {made.dtype} of rank {len(made.shape)}, and cannot feed "
                f"{self.carry[output]!r}, which is {fed.dtype} of rank {len(fed.shape)}"
            )
        room, shape = (tuple(map(formulas.of, each.shape)) for each in (fed, made))
        return Carried(room, shape, output in network.caches)

    def _fixed(self, network: Network, operand: Operand, formulas: SizeFormulas) -> Buffer:
        name, size = operand.name, int(math.prod(operand.shape)) * operand.dtype.itemsize
        if name == FAULTS and network.checks:
            buffer = Buffer("faults", network.checks)
            self.recipes[buffer] = Recipe(commands=zeroed(buffer, size))
        elif setup := network.makers.get(name):
            sources = {each.name: self._fixed(network, each, formulas) for each in setup.operands[:-1]}
            # Size classes that prepare a weight in the same way have equal plans for it.
            if (buffer := Buffer("prepared", (setup, *sources.values()))) not in self.recipes:
                self.recipes[buffer] = self._recipe(setup, sources, buffer, formulas)
        else:
            data = network.weights.get(name)
            if data is None or (data.dtype, data.nbytes) != (operand.dtype.dtype, size):
                raise ExportError(f"the network has no weight {name!r} of type {operand.dtype} and {size} bytes")
            self.recipes[buffer := Buffer("weight", name)] = Recipe(data)
        return buffer

    def _recipe(self, setup: Plan, sources: dict[str, Buffer], buffer: Buffer, formulas: SizeFormulas) -> Recipe:
        made = setup.operands[-1]
        first = Command("allocate", buffer, (math.prod(made.shape) * made.dtype.itemsize,))
        if made.storage == "image2d":
            first = Command("image", buffer, (made.dtype.itemsize, *shapes.image_extents(made.shape)))
        steps, own, _ = self._commands(setup, sources | {made.name: buffer}, formulas, "partial")
        partials = {each: int(size) for each, size in own.items() if each.kind == "partial"}
        commands = (
            first,
            *(Command("allocate", each, (size,)) for each, size in partials.items()),
            *steps,
            *(Command("release", each) for each in partials),
        )
        return Recipe(None, (*sources.values(), *(each for each in own if each not in partials)), commands)

    def _commands(
        self, plan: Plan, operands: Mapping[str, Buffer], formulas: SizeFormulas, kind: Literal["temporary", "partial"]
    ) -> tuple[list[Command], dict[Buffer, int], set[Buffer]]:
        """With the plan's own memory and its bytes, and the buffers that it reads."""
        regions = {each.name: Region.whole(slot, each) for slot, each in enumerate(plan.operands)}
        lister = listed.Lister([self.target], len(regions), lambda *given: self._build(*given).program)
        commands = [each for step in lister.commands(plan, regions) for each in step]
        buffers, own = dict(enumerate(operands[each.name] for each in plan.operands)), dict[Buffer, int]()
        # Plans share this memory by its number, so the largest comes first in each.
        for n, (slot, (_, size)) in enumerate(sorted(lister.buffers.items(), key=lambda each: -capacity(each[1][1]))):
            buffers[slot] = Buffer(kind, n)
            own[buffers[slot]] = size
        alike = Counter[tuple[int, ...]]()
        for slot, (dtype, extents) in lister.images.items():
            alike[numbers := (dtype.itemsize, *map(int, extents))] += 1
            buffers[slot] = image = Buffer("image", (*numbers, alike[numbers]))
            own[image], self.recipes[image] = 0, Recipe(commands=(Command("image", image, numbers),))
        read = {buffers[slot] for each in commands if isinstance(each, listed.Launch) for slot in _slots_read(each)}
        return [self._stored(each, buffers, formulas) for each in commands], own, read

    def _stored(self, command: listed.Command, buffers: Mapping[int, Buffer], formulas: SizeFormulas) -> Command:
        if isinstance(command, listed.Copy):
            raise ExportError("a kernel takes an array as an image, which an exported network cannot convert")
        if isinstance(command, listed.Fill):
            slot, (dtype, shape, strides, offset, _), _ = command.target
            bits = int.from_bytes(as_element(dtype, command.value), "little")
            numbers = dtype.itemsize, bits, offset, len(shape), *shape, *strides
            return Command("fill", buffers[slot], tuple(map(formulas.of, numbers)))
        kernel, variant, _, items, arguments, _ = command
        function = self._build(kernel, self.target, variant)._replace(assumes=Variant()), kernel.launch.group
        counts = (*items, 1, 1)[:3]
        largest = (0, 0, 0) if kernel.launch.group else map(capacity, counts)
        passed = tuple(_argument(each, buffers, formulas) for each in arguments)
        return Command("call", function, (len(items), *map(formulas.of, counts), *largest), passed)


def zeroed(buffer: Buffer, size: int) -> tuple[Command, ...]:
    return Command("allocate", buffer, (size,)), Command("fill", buffer, (1, 0, 0, 1, size, 1))


def _slots_read(launch: listed.Launch) -> Iterable[int]:
    read = {each.name for each in shapes.tensors_of(launch.kernel) if each.access != "output"}
    pairs = zip(launch.program.parameters, launch.arguments, strict=True)
    return (passed.slot for each, passed in pairs if each.kind == "buffer" and each.name in read)


def _argument(passed: listed.Passed, buffers: Mapping[int, Buffer], formulas: SizeFormulas) -> Argument:
    if (dtype := passed.dtype) is None:
        return Argument("memory", buffers[passed.slot])
    value: Any = passed.value
    size = len(pack(dtype, 0))
    if dtype.kind != "f":
        value = formulas.of(value)
    elif isinstance(value, int | float):
        value = int.from_bytes(pack(dtype, value), "little")
    else:
        formula = formulas.of(value)
        assert isinstance(formula, Expr)
        value = Op(dtypes.compute_type(dtype), 1, None, "cast", (formula,))
    moves = passed.kind == "offset" and buffers[passed.slot].kind in ("input", "output")
    return Argument("offset", buffers[passed.slot], size, value) if moves else Argument("number", None, size, value)
