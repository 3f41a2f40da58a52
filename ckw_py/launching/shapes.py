"""A kernel's dims, shapes and preconditions, worked out for one call."""

import math
from collections.abc import Mapping
from typing import cast

from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.ir.evaluate import describe, evaluate
from ckw_py.ir.expr import Const, Expr, Param, walk
from ckw_py.ir.variant import SIZE_LIMIT
from ckw_py.kernel import Kernel
from ckw_py.signature import TensorArgument
from ckw_py.sizes import capacity

Shape = tuple[int, ...]


def tensors_of(kernel: Kernel) -> list[TensorArgument]:
    return [argument for argument in kernel.arguments if isinstance(argument, TensorArgument)]


def names_in_formulas(kernel: Kernel) -> set[str]:
    """The dims and scalars that decide shapes, preconditions or the launch size."""
    return _names(kernel._formulas())


def resolve(
    kernel: Kernel, passed: Mapping[str, Shape], scalars: Mapping[str, Number]
) -> tuple[dict[str, Number], dict[str, Shape]]:
    """The value of every dim and scalar, and the shape of every tensor, from the shapes that were passed."""
    tensors = tensors_of(kernel)
    values = bind_dims(kernel, passed) | dict(scalars)
    for tensor in tensors:
        if missing := sorted(_names(list(tensor.shape)) - values.keys()):
            sources = [each.name for each in tensors if any(_dim(extent) == missing[0] for extent in each.shape)]
            advice = f"pass the output {sources[0]!r}" if sources else "it must be a whole extent of some tensor"
            raise ArgumentError(f"no argument gives the size of {missing[0]}; {advice}")
    for requirement in kernel.requirements:
        if not evaluate(requirement.condition, values):
            raise ArgumentError(f"{requirement.message}{_where([requirement.condition], values)}")
    shapes = {tensor.name: tuple(count(extent, values) for extent in tensor.shape) for tensor in tensors}
    for tensor in tensors:
        shape = shapes[tensor.name]
        if any(extent < 0 for extent in shape):
            raise ArgumentError(f"{tensor.name!r} would have a negative extent: {_explain(tensor, shape, values)}")
        if passed.get(tensor.name, shape) != shape:
            wanted = _explain(tensor, shape, values)
            raise ArgumentError(f"{tensor.name!r} has shape {passed[tensor.name]}, but must have {wanted}")
        if max(map(capacity, (math.prod(shape), *shape))) > SIZE_LIMIT:
            raise LimitError(f"{tensor.name!r} has shape {shape}, past the limit of {SIZE_LIMIT} elements")
    return values, shapes


def count(formula: Expr, values: Mapping[str, Number]) -> int:
    return cast(int, evaluate(formula, values))


def bind_dims(kernel: Kernel, passed: Mapping[str, Shape]) -> dict[str, Number]:
    values: dict[str, Number] = {}
    origins: dict[str, str] = {}
    for tensor in tensors_of(kernel):
        if (shape := passed.get(tensor.name)) is None:
            continue
        if len(shape) != len(tensor.shape):
            raise ArgumentError(
                f"{tensor.name!r} has shape {shape}, of rank {len(shape)}, but must have rank {len(tensor.shape)}: "
                + _formula(tensor)
            )
        for axis, (extent, size) in enumerate(zip(tensor.shape, shape, strict=True)):
            if (dim := _dim(extent)) is not None:
                origin = f"{size} on axis {axis} of {tensor.name!r}"
                origins.setdefault(dim, origin)
                if values.setdefault(dim, size) != size:
                    raise ArgumentError(f"{dim} is {origins[dim]}, but {origin}")
    return values


def image_extents(shape: Shape) -> tuple[int, int]:
    """The texels across and down that hold a tensor."""
    return -(-math.prod(shape[-1:]) // 4), math.prod(shape[:-1])


def shape_of_image(tensor: TensorArgument, rows: int, lanes: int, values: Mapping[str, Number]) -> Shape:
    """The tensor that an image holds. Unless other arguments say otherwise, every lane is part of it."""
    known = [int(evaluate(extent, values)) if _names([extent]) <= values.keys() else None for extent in tensor.shape]
    if known[:-1].count(None) > 1:
        raise ArgumentError(
            f"{tensor.name!r} is an image, whose {rows} rows do not settle the shape {_formula(tensor)}; pass an array"
        )
    rest = rows // max(1, math.prod(extent for extent in known[:-1] if extent is not None))
    defaults = [rest] * (len(known) - 1) + [lanes]
    shape = tuple(default if extent is None else extent for extent, default in zip(known, defaults, strict=False))
    if image_extents(shape) != (lanes // 4, rows):
        raise ArgumentError(f"{tensor.name!r} is an image of {lanes // 4}x{rows} texels, which is wrong for {shape}")
    return shape


def _dim(extent: Expr) -> str | None:
    return extent.name if isinstance(extent, Param) and extent.kind == "dim" else None


def _names(formulas: list[Expr]) -> set[str]:
    return {node.name for node in walk(formulas) if isinstance(node, Param)}


def _formula(tensor: TensorArgument) -> str:
    return f"({', '.join(map(describe, tensor.shape))})"


def _where(formulas: list[Expr], values: Mapping[str, Number]) -> str:
    settings = ", ".join(f"{name} = {values[name]}" for name in sorted(_names(formulas)))
    return f", where {settings}" if settings else ""


def _explain(tensor: TensorArgument, shape: Shape, values: Mapping[str, Number]) -> str:
    if all(isinstance(extent, Const) for extent in tensor.shape):
        return str(shape)
    return f"{_formula(tensor)} = {shape}{_where(list(tensor.shape), values)}"
