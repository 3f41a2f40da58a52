"""Sizes that a kernel's requirements allow, for the testing kit and the tuner to try."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from ckw_py.dtypes import Number
from ckw_py.ir import build
from ckw_py.ir.evaluate import evaluate
from ckw_py.ir.expr import Expr, Param, walk
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import tensors_of

# Values of dims and scalars, by name.
Sizes: TypeAlias = dict[str, Number]

_FURTHEST_MOVE = 2**10


def names_in(*formulas: Expr) -> list[str]:
    return sorted({node.name for node in walk(formulas) if isinstance(node, Param)})


def conditions_of(kernel: Kernel, least_extent: int) -> list[Expr]:
    extents = [extent for tensor in tensors_of(kernel) for extent in tensor.shape if names_in(extent)]
    required = [requirement.condition for requirement in kernel.requirements]
    return required + [build.less(least_extent - 1, extent) for extent in extents]


def shapes_at(kernel: Kernel, sizes: Sizes) -> dict[str, tuple[int, ...]]:
    return {each.name: tuple(int(evaluate(extent, sizes)) for extent in each.shape) for each in tensors_of(kernel)}


def nearest_allowed(sizes: Sizes, conditions: Sequence[Expr], fixed: Collection[str]) -> Sizes | None:
    """Meets one condition after another, each by the least change to one name that keeps the earlier ones."""
    for count, condition in enumerate(conditions, 1):
        if evaluate(condition, sizes):
            continue
        free = [name for name in names_in(condition) if name not in fixed]
        moves = (
            sizes | {name: size}
            for distance in range(1, _FURTHEST_MOVE)
            for name in free
            for size in (sizes[name] + distance, sizes[name] - distance)
            if size > 0
        )
        so_far = conditions[count - 1 :: -1]
        if (moved := next((each for each in moves if all(evaluate(c, each) for c in so_far)), None)) is None:
            return None
        sizes = moved
    return sizes
