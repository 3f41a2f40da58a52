"""An operator's work as plain data: arrays, and the kernels to run on them in order. It needs no driver.

Any extent, stride or number may be a `Size`. The plan then serves that size class.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, TypeAlias

from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError
from ckw_py.kernel import Kernel
from ckw_py.signature import Storage, TensorArgument
from ckw_py.sizes import any_free, capacity, maximum


@dataclass(frozen=True)
class Operand:
    """An array that the caller passes. An omitted output is allocated."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    access: Literal["input", "output", "inout"] = "input"
    # The element strides that this operand's views were worked out for; None means C order. An array with
    # other strides is refused. An operand that no step takes a view of may have any strides.
    strides: tuple[int, ...] | None = None
    # How a network holds an operand that it prepares.
    storage: Storage = "buffer"


@dataclass(frozen=True)
class Temporary:
    """Device memory in C order. It holds nothing in particular when a run starts. Steps take an image whole."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    storage: Storage = "buffer"


@dataclass(frozen=True)
class View:
    """Part of an operand or temporary. Strides and offset count elements, from that array's first element."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


# A string names a whole operand, as it was passed, or a whole temporary.
Binding: TypeAlias = str | View | Number


@dataclass(frozen=True)
class Step:
    """One launch, with a binding for each argument in declared order. What it writes may overlap no other binding."""

    kernel: Kernel
    bindings: tuple[Binding, ...]

    @staticmethod
    def of(kernel: Kernel, /, **bindings: Binding) -> Step:
        names = [argument.name for argument in kernel.arguments]
        if set(names) != set(bindings):
            raise ArgumentError(f"{kernel.name} takes {names}, but the step binds {list(bindings)}")
        return Step(kernel, tuple(bindings[name] for name in names))

    @property
    def arrays(self) -> list[str]:
        """The operands and temporaries that it reads or writes."""
        names = (each.name if isinstance(each, View) else each for each in self.bindings)
        return [name for name in names if isinstance(name, str)]

    @property
    def has_free_sizes(self) -> bool:
        return any(
            any_free(*x.shape, *x.strides, x.offset) if isinstance(x, View) else any_free(x) for x in self.bindings
        )

    @property
    def written(self) -> list[str]:
        tensors = (each for each in self.kernel.arguments if isinstance(each, TensorArgument))
        return [name for name, tensor in zip(self.arrays, tensors, strict=True) if tensor.access != "input"]

    def renamed(self, names: dict[str, str]) -> Step:
        def rename(binding: Binding) -> Binding:
            if isinstance(binding, View):
                return replace(binding, name=names.get(binding.name, binding.name))
            return names.get(binding, binding) if isinstance(binding, str) else binding

        return Step(self.kernel, tuple(map(rename, self.bindings)))


@dataclass(frozen=True)
class Plan:
    """`Device.compile` takes a plan as it takes a kernel, with the operands as arguments."""

    name: str
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    temporaries: tuple[Temporary, ...] = ()

    def share_buffers(self) -> tuple[dict[str, int], list[int]]:
        """The buffer of each temporary, and each buffer's bytes. Temporaries that are never live together share."""
        buffers = [each for each in self.temporaries if each.storage == "buffer"]
        uses: dict[str, list[int]] = {each.name: [] for each in buffers}
        for number, step in enumerate(self.steps):
            for name in uses.keys() & step.arrays:
                uses[name].append(number)
        needs = {each.name: prod(each.shape) * each.dtype.itemsize for each in buffers}
        places: dict[str, int] = {}
        sizes: list[int] = []
        # For each buffer, a bit for each step in which it is in use.
        busy: list[int] = []
        # Largest first, so that a buffer seldom has to grow.
        for name in sorted(needs, key=lambda name: -capacity(needs[name])):
            life = (2 << uses[name][-1]) - (1 << uses[name][0]) if uses[name] else 0
            place = next((n for n in reversed(range(len(busy))) if not busy[n] & life), len(busy))
            if place == len(busy):
                sizes.append(needs[name])
                busy.append(0)
            places[name], sizes[place] = place, maximum(sizes[place], needs[name])
            busy[place] |= life
        return places, sizes
