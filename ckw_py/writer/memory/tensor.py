"""Tensors: a kernel's arguments, and its local memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NoReturn

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Memory
from ckw_py.static.array import MultiIndex, NotOneValue, static_sizes
from ckw_py.static.layout import Layout, fit, private_layout
from ckw_py.tiles.tile import Tile, scalar_tile
from ckw_py.writer import values
from ckw_py.writer.memory.addressing import ZERO, SampledAxis
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.sampler import TensorSampler
from ckw_py.writer.recorder import Recorder


@dataclass(eq=False, repr=False)
class Tensor(NotOneValue):
    """An argument of a kernel, or local memory. It is read and written through samplers.

    Its extents and strides are Python integers where they are static, and scalar tiles where they are not.
    """

    _FIX = "load a tile through a sampler"

    _rec: Recorder
    _memory: Memory
    _extents: tuple[Expr, ...]
    # In elements. For an image, in rows, with 0 for x.
    _strides: tuple[Expr, ...]
    _access: Literal["input", "output", "inout"]
    _has_init: bool = False

    @property
    def name(self) -> str:
        return self._memory.name

    @property
    def dtype(self) -> DType:
        return self._memory.dtype

    @property
    def shape(self) -> MultiIndex:
        return MultiIndex(map(self._component, self._extents))

    @property
    def size(self) -> int | Tile:
        total: int | Tile = prod(self.shape)
        return total

    @property
    def strides(self) -> MultiIndex:
        """In elements."""
        if self._memory.space == "image":
            raise AuthorError(f"{self.name!r} is an image, which has no strides")
        return MultiIndex(map(self._component, self._strides))

    @property
    def offset(self) -> int | Tile:
        """Elements between the buffer's start and the tensor's first."""
        return self._component(build.param("offset", self.name)) if self._memory.space == "global" else 0

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {len(self._extents)} axes)"

    def __getitem__(self, key: Any) -> NoReturn:
        raise AuthorError("a tensor is read through a sampler: tensor.sampler(tile_shape).load(origin)")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise AuthorError("a tensor is written through a sampler: tensor.sampler(tile_shape).store(origin, tile)")

    def sampler(
        self,
        tile_shape: int | Sequence[int] = (),
        *,
        x: Edge | None = None,
        y: Edge | None = None,
        z: Edge | None = None,
        batch: Edge | None = None,
        edges: Edge | None = None,
        collapse: bool = False,
        box: Sequence[int] | None = None,
        layout: Layout | None = None,
    ) -> TensorSampler:
        """Tiles over the last axes. `edges` is the rule for the axes that get none; the default is Edge.fill(0).

        `collapse` joins z and y into one axis, under y's rule. `layout` spreads each tile over a work-group.
        With `box`, a tile's rows run in C order over that many axes before x, with those extents.
        """
        shape = static_sizes("a tile's extent", tile_shape)
        rows, columns = values.matrix_shape(shape)
        rank = len(self._extents)
        if collapse and (rank < 3 or z is not None):
            raise AuthorError("collapse= joins z and y under y's rule, so it needs three or more axes, and no z=")
        if prod(shape[: max(len(shape) - rank, 0)]) > 1:
            raise AuthorError(f"a tile of shape {shape} has more axes than {self}")
        for name, rule, least_rank in (("x", x, 1), ("y", y, 2), ("z", z, 3), ("batch", batch, 4), ("edges", edges, 0)):
            if rule is not None:
                self._check_rule(name, rule, least_rank)
        if layout is not None and not isinstance(layout, Layout):
            raise AuthorError(f"layout= takes a ckw.Layout, not {layout!r}")

        if self._memory.space != "local":
            self._rec.tiles[self.name, shape] = None
        rules = ([batch] * rank + [z, y, x])[3:]
        axes = [
            SampledAxis(extent, stride, rule or edges or Edge.fill(0))
            for extent, stride, rule in zip(self._extents, self._strides, rules, strict=True)
        ]
        if collapse:
            axes[-3:-1] = [self._collapsed(*axes[-3:-1])]
        layout = fit(layout, rows, columns) if layout else private_layout(rows, columns)
        return TensorSampler(self, shape, layout, axes, None if box is None else self._checked_box(box, rows, axes))

    def _checked_box(self, box: Any, rows: int, axes: Sequence[SampledAxis]) -> tuple[int, ...]:
        extents = static_sizes("a box's extent", box)
        if not 0 < len(extents) < len(axes) or prod(extents) != rows:
            raise AuthorError(f"box={extents} must give extents on axes before x of {self} that make {rows} rows")
        if self._memory.space == "image" or any(axis.collapsed for axis in axes):
            raise AuthorError("box= does not work with images or with collapse=")
        if any(axis.edge.rule != "fill" or repr(axis.edge) != repr(axes[0].edge) for axis in axes):
            raise AuthorError("box= needs one fill for all axes; give it as edges=ckw.Edge.fill(value)")
        return extents

    def _check_rule(self, name: str, rule: Any, least_rank: int) -> None:
        if not isinstance(rule, Edge):
            raise AuthorError(f"{name}= takes an edge rule, such as ckw.Edge.fill(0) or ckw.Edge.CLAMP, not {rule!r}")
        if len(self._extents) < least_rank:
            raise AuthorError(f"{self} has no {name} axis; x is the last axis, y the one before it, then z and batch")
        if not dtypes.holds(self.dtype, rule.value):
            raise AuthorError(f"the fill value {rule.value!r} does not fit in {self.name!r}, which is {self.dtype}")

    def _collapsed(self, z: SampledAxis, y: SampledAxis) -> SampledAxis:
        joined: Expr = build.param("joined", self.name, dtypes.bool_)
        if self._memory.space != "global":
            joined = build.const(dtypes.bool_, z.stride == build.apply("scale", y.extent, y.stride))
        return SampledAxis(build.apply("scale", z.extent, y.extent), y.stride, y.edge, (joined, y.extent, z.stride))

    def _component(self, value: Expr) -> int | Tile:
        fixed = build.value_of(value)
        return scalar_tile(self._rec, value, self._rec.root) if fixed is None else int(fixed)


def image_strides(extents: Sequence[Expr]) -> tuple[Expr, ...]:
    """All axes but x are folded into the image's rows."""
    strides: list[Expr] = [build.index(1), ZERO]
    for extent in reversed(extents[1:-1]):
        strides.insert(0, build.apply("scale", extent, strides[0]))
    return tuple(strides[-len(extents) :])
