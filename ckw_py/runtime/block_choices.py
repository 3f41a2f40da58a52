"""The block sizes that the tuning file may pick for a block kernel, which are the same throughout a size class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckw_py.dtypes import Number
from ckw_py.errors import AuthorError
from ckw_py.kernel import Kernel, Launches, Placement
from ckw_py.launching import shapes
from ckw_py.runtime.identity import rounded_up
from ckw_py.runtime.kernel_call import KernelCall
from ckw_py.targets.target import Target

# Where a winner's settings have them.
BLOCK_SIZES = "block_sizes"


@dataclass(frozen=True)
class BlockChoices:
    kernel: Kernel
    target: Target
    # Each dim at the top of its class, and the scalars that formulas use.
    dims: tuple[tuple[str, int], ...]
    scalars: tuple[tuple[str, Number], ...]
    turned: tuple[str, ...]

    @staticmethod
    def of(call: KernelCall, target: Target) -> "BlockChoices":
        kernel, arguments = call.kernel, {each.name for each in call.kernel.arguments}
        values = [(name, call.values[name]) for name in sorted(shapes.names_in_formulas(kernel))]
        dims = tuple((name, rounded_up(int(size))) for name, size in values if name not in arguments)
        scalars = tuple((name, value) for name, value in values if name in arguments)
        return BlockChoices(
            kernel, target, dims, scalars, tuple(x for x, each in call.placements.items() if each.turned)
        )

    @property
    def work(self) -> str:
        return repr((self.kernel._summary(), self.dims, self.scalars, self.turned))

    @cached_property
    def source(self) -> str:
        return "".join(kernel.emit(self.target) for kernel in self._typical[1].kernels)

    @cached_property
    def candidates(self) -> list[tuple[dict[str, Any], Kernel]]:
        """Settings, each with the kernel that has them. The default is not among them."""
        offered = self.kernel._candidates(self.target, self._typical[0], self._placements)
        return [({BLOCK_SIZES: sizes}, kernel) for sizes, kernel in offered]

    def others(self, call: KernelCall) -> list[tuple[dict[str, Any], Kernel]]:
        """The candidates that differ from what this call gets by default."""
        default = call.launches(self.target).block_sizes
        return [each for each in self.candidates if not each[0][BLOCK_SIZES].items() <= dict(default).items()]

    @property
    def _placements(self) -> Mapping[str, Placement]:
        return dict.fromkeys(self.turned, Placement(turned=True))

    @cached_property
    def _typical(self) -> tuple[dict[str, Number], Launches]:
        """The sizes that stand for the class: its top, or its bottom where the top cannot be placed."""
        sizes: dict[str, Number] = dict(self.dims + self.scalars)
        try:
            return sizes, self.kernel._launches(self.target, sizes, self._placements)
        except AuthorError:
            sizes |= {name: top and top // 2 + 1 for name, top in self.dims}
            return sizes, self.kernel._launches(self.target, sizes, self._placements)
