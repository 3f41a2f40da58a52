"""The finished kernel."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.build import ONE, TRUE
from ckw_py.ir.expr import Expr
from ckw_py.ir.passes import coarsen
from ckw_py.ir.passes.coarsen import GridRows
from ckw_py.ir.statements import Block
from ckw_py.ir.variant import Variant
from ckw_py.opencl.lowering import lower_kernel
from ckw_py.opencl.program import Program
from ckw_py.signature import Argument, Launch, Requirement, TensorArgument
from ckw_py.static.layout import Layout
from ckw_py.targets.target import PORTABLE, Target


class Placement(NamedTuple):
    """How an argument lies in memory, as far as that decides which kernels are fastest."""

    # Whether its rows are contiguous, and each starts at an aligned address.
    aligned: bool = True
    # Whether it is contiguous along its second-last axis instead. Its rows then run along that.
    turned: bool = False
    # Whether it is contiguous along neither.
    strided: bool = False


class TileAccess(NamedTuple):
    """A kind of load or store that a kernel makes of an argument, for `explain`."""

    tensor: str
    operation: str
    layout: Layout
    # Whether the tile is a plain block of the tensor's last axes.
    is_plain: bool


class Launches(NamedTuple):
    """The kernels that do one call's work, in order. Each argument of theirs is the call's, or a temporary."""

    kernels: tuple["Kernel", ...]
    temporaries: tuple[TensorArgument, ...] = ()
    # The tensors that they take with the last two axes swapped.
    turned: frozenset[str] = frozenset()
    # Those of a block kernel that they were made with.
    block_sizes: tuple[tuple[str, int], ...] = ()


class KernelPlan(NamedTuple):
    """The launches for each call in which `condition` holds and the tensors named by `aligned` are so."""

    launches: Launches
    condition: Expr = TRUE
    aligned: frozenset[str] = frozenset()
    # The tensors and temporaries that are nearly always aligned in such a call; None if any mix is likely.
    usually_aligned: frozenset[str] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """What a writer's `finish` returns. It is frozen, can be pickled, and needs no driver."""

    name: str
    arguments: tuple[Argument, ...]
    launch: Launch
    requirements: tuple[Requirement, ...]
    target: Target | None
    body: Block
    # The author's names, by symbol id.
    names: tuple[tuple[int, str], ...]
    # Each sampled tensor's name with a tile shape, which tells a test where the edges are.
    tiles: tuple[tuple[str, tuple[int, ...]], ...]

    # Where independent work-items take a grid's tiles in order.
    _grid: GridRows | None = field(default=None, kw_only=True)
    _accesses: tuple[TileAccess, ...] = field(default=(), kw_only=True)

    # Whether it becomes other kernels for each target and call.
    _adapts: ClassVar[bool] = False

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(argument.name for argument in self.arguments)})>"

    def _repr_markdown_(self) -> str:
        """For a notebook."""
        # Raw code may have backticks of its own, which must not end the block.
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.source))])
        return f"{fence}c\n{self.source}{fence}"

    @cached_property
    def source(self) -> str:
        """OpenCL C for any device and any size, with each tensor's last axis contiguous."""
        return self.emit(PORTABLE)

    def emit(self, target: Target) -> str:
        """The same as `source`, emitted for one target."""
        if not isinstance(target, Target):
            raise ArgumentError(f"emit takes a Target, such as device.target or Target.named('h100'), not {target!r}")
        return lower(self, target, Variant()).source

    def _formulas(self) -> list[Expr]:
        """Those that decide shapes, preconditions or the launches."""
        extents = [extent for each in self.arguments if isinstance(each, TensorArgument) for extent in each.shape]
        return [*extents, *self.launch.items, *(requirement.condition for requirement in self.requirements)]

    def _smallest(self, target: Target) -> tuple["Kernel", ...]:
        """The kernels for the least sizes. If these do not fit a target, no call does."""
        return (self,)

    def _summary(self) -> str:
        """Tells it from other block kernels of the same name, however it is lowered."""
        return ""

    def _candidates(
        self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]
    ) -> list[tuple[dict[str, int], "Kernel"]]:
        """Block sizes that are worth timing, each with the kernel that has them."""
        return []

    def _launches(self, target: Target, sizes: Mapping[str, Number], placements: Mapping[str, Placement]) -> Launches:
        """For a call with these dims and scalars, any of which may stand for a size class."""
        return Launches((self._on(target),))

    def _plans(self, target: Target) -> list[KernelPlan]:
        """For an export. A call takes the first that applies. The last needs no alignment, and none turns a tensor."""
        return [KernelPlan(Launches((self._on(target),)))]

    def _on(self, target: Target) -> "Kernel":
        if target.kind == "cpu":
            return self._along_rows
        return self if target._has_few_registers else self._down_columns  # A run's loop can make a Mali spill.

    @cached_property
    def _along_rows(self) -> "Kernel":
        return self._coarsened(coarsen.along_rows)

    @cached_property
    def _down_columns(self) -> "Kernel":
        return self._coarsened(coarsen.down_columns) if self._grid and self._grid.height != ONE else self

    def _coarsened(self, way: Callable[[GridRows, Iterator[int]], coarsen.Run]) -> "Kernel":
        if self._grid is None or not coarsen.can_coarsen(self.body):
            return self
        items, body = coarsen.in_runs(self.body, self._grid, way, dict(self.names))
        return replace(self, launch=Launch((items,), None), body=body, names=(), _grid=None)

    def _useful(self, variant: Variant, target: Target) -> Variant:
        """Without the facts that are not worth a build of their own."""
        # A CPU gains little from alignment, and takes a second to compile each variant.
        tensors = (each for each in self.arguments if isinstance(each, TensorArgument))
        all_aligned = all(form.aligned or x.storage != "buffer" for form, x in zip(variant.forms, tensors, strict=True))
        dropped = {"aligned": False} if target.kind == "cpu" and not all_aligned else {}
        dropped |= {} if target.capabilities.bulk_copies else {"forward": False, "whole_chunks": False}
        return variant._replace(forms=tuple(form._replace(**dropped) for form in variant.forms))

    def _lower(self, target: Target, variant: Variant) -> Program:
        signature = self.name, self.arguments, self.launch, self.requirements
        # Bulk copies take local memory of their own, so they are given up bit by bit where that does not fit.
        for withheld in ((), ("bulk_store",), ("bulk_copy",)):
            program = lower_kernel(*signature, self.body, dict(self.names), target, variant, withheld)
            if program.local_memory_bytes <= target.local_memory_bytes or not program.extra_items:
                break
        return program


def lower(kernel: Kernel, target: Target, variant: Variant) -> Program:
    """A kernel that was loaded from an export has no statements, and picks one of its stored programs."""
    return kernel._lower(target, variant)
