"""How a BlockWriter carries out a tile's operations: each becomes a node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ckw_py import dtypes
from ckw_py.blocks.program import HIDDEN, Extent, GridAxis, Node, Variable, block_sizes_in, is_whole, names_in
from ckw_py.blocks.recording.polynomials import polynomial
from ckw_py.dtypes import DType, Number, bool_, compute_type, i32, i64
from ckw_py.errors import AuthorError, Location, StaticIndexError, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.build import ZERO
from ckw_py.ir.evaluate import is_formula
from ckw_py.ir.expr import Const, Expr, Op, Symbol
from ckw_py.ir.statements import For, If, Jump, Statement
from ckw_py.signature import Requirement
from ckw_py.static.array import as_list, static_index, static_size
from ckw_py.static.layout import Layout
from ckw_py.tiles.shapes import Shape, broadcast_shape, check_broadcasts_into, full_key, matrix_shape, reduced_shape
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.types import TileValue, check_fits, common_type, number_type, reduced_type
from ckw_py.tiles.writer import Scope
from ckw_py.writer import arithmetic, constants, control, values
from ckw_py.writer.declarations import Declarations
from ckw_py.writer.operand import as_operand
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.registers import RegisterWriter
from ckw_py.writer.values import Value

# Of elementwise operations on data. An operator's function is recorded on every call, so this must be quick.
_result_types: dict[object, DType] = {}
_MOST_RESULT_TYPES = 4096


class BlockRecorder(Recorder):
    """Each operation is also done on one element by `host`, which so gives its type, its errors and its formula."""

    def __init__(self) -> None:
        super().__init__(None)
        self._entry = author_location()
        self.host = RegisterWriter(None)
        self.declarations = Declarations(self.host)
        self.grid: list[GridAxis] | None = None
        self.authors_names: dict[Node | Variable, str] = {}
        self.block_sizes: list[str] = []
        self.requirements: list[Requirement] = []
        self.equal_extents: dict[tuple[Expr, Expr], None] = {}
        self._elements: dict[Node, Value] = {}
        # Equal nodes are one, for as long as the block that made them is open.
        self._made: dict[object, tuple[Node, Scope]] = {}
        self._versions: Counter[object] = Counter()
        self._tiles: dict[Node, Tile] = {}
        # Control flow takes expressions, in which these symbols stand for nodes.
        self._symbols: dict[Expr, Any] = {}
        self._products: dict[Node, tuple[Node, Node]] = {}

    # Nodes

    def node(self, op: str, dtype: DType, shape: Shape, *operands: Any, detail: Any = None, **fields: Any) -> Node:
        self.check_usable()
        self.count_statement()
        fields.setdefault("loaded", any(each.loaded for each in operands if isinstance(each, Node)))
        fields.setdefault("location", self._entry if self.elementwise_function else author_location())
        fields.setdefault("depth", sum(1 for _ in self.scope.chain()) - 1)
        return Node(dtype, shape, op, operands, detail, **fields)

    def statement(self, op: str, dtype: DType, shape: Shape, *operands: Any, **fields: Any) -> Node:
        self.scope.statements.append(node := self.node(op, dtype, shape, *operands, **fields))
        return node

    def value(self, op: str, dtype: DType, shape: Shape, *operands: Any, detail: Any = None, **fields: Any) -> Node:
        self.check_usable()
        # Unlike ==, repr tells 1 from 1.0, and the two zeros apart.
        numbers = repr([getattr(detail, "edges", ()), *(each for each in operands if not isinstance(each, Node))])
        key = op, dtype, shape, operands, numbers, detail
        node, scope = self._made.get(key, (None, self.root))
        if node is None or not scope.is_open:
            node = self.node(op, dtype, shape, *operands, detail=detail, **fields)
            self._made[key] = node, self.scope if node.depth else self.root
        return node

    def reading(self, place: object, op: str, dtype: DType, shape: Shape, *operands: Any, **fields: Any) -> Node:
        """A statement that reads `place`, unless an equal one has done so in this block since it was last written."""
        key = op, self.scope, self._versions[place], operands, fields["detail"]
        if key not in self._made:
            self._made[key] = self.statement(op, dtype, shape, *operands, **fields), self.scope
        return self._made[key][0]

    def note_write(self, place: object) -> None:
        self._versions[place] += 1

    def parameter(self, op: str, detail: Any, formula: Expr, dtype: DType = i64) -> Node:
        return self.value(op, dtype, (), detail=detail, formula=formula, depth=0)

    def element(self, operand: Node | Number) -> Value | Number:
        if not isinstance(operand, Node):
            return operand
        if operand not in self._elements:
            held = compute_type(operand.dtype)
            scalar = operand.formula or Symbol(held, 1, facts.UNKNOWN.get(held), next(self.host.ids))
            self._elements[operand] = values.from_scalar(scalar, operand.dtype)
        return self._elements[operand]

    def elementwise(self, op: str, detail: Any, step: Callable[..., TileValue], *operands: Any) -> Node:
        nodes = [each for each in operands if isinstance(each, Node)]
        shape, result = broadcast_shape([each.shape for each in nodes]), step(*map(self.element, operands))
        assert isinstance(result, Value)
        fields: dict[str, Any] = {}
        if all(each.formula for each in nodes) and is_formula(formula := result.vectors()[0]):
            fields = {"formula": formula, "depth": max(each.depth for each in nodes)}
        return self.value(op, result.dtype, shape, *operands, detail=detail, **fields)

    def constant(self, given: Any, dtype: DType | None) -> Node:
        whole = constants.from_array(self.host, given, dtype)
        formula = None if whole.shape else whole.vectors()[0]
        copy = given.copy() if isinstance(given, np.ndarray | np.generic) else np.array(given, object).tolist()
        return self.node("constant", whole.dtype, whole.shape, detail=(copy, dtype), formula=formula)

    def indices(self, shape: Shape) -> list[Node]:
        frames = [(shape[0], 1), (1, shape[1])] if len(shape) == 2 else [shape] * len(shape)
        return [self.value("indices", i32, frame) for frame in frames]

    def with_shape(self, node: Node, shape: Shape) -> Node:
        """The same elements, with axes of extent 1 added or dropped."""
        if node.shape == shape:
            return node
        op = "reshape" if matrix_shape(shape) == node.matrix else "transpose"
        return self.value(op, node.dtype, shape, node)

    # What the author gives and gets

    def operand(self, given: Any) -> Any:
        return as_operand(self, given)

    def scalar(self, given: Any, what: str, kinds: str = "iu") -> Any:
        operand = self.operand(given)
        dtype = operand.dtype if isinstance(operand, Node) else number_type(operand)
        if isinstance(operand, Node) and operand.matrix != (1, 1):
            raise AuthorError(
                f"{what} must be one value, not a tile of shape {operand.shape}; index or reduce the tile"
            )
        if dtype.kind not in kinds:
            raise AuthorError(f"{what} must be an integer, not {dtype}; use // or .astype")
        check_fits(operand, dtype)
        return self.with_shape(operand, ()) if isinstance(operand, Node) else operand

    def index(self, given: Any, what: str) -> Any:
        """A constant becomes a Python integer, which is how the analyses know one."""
        operand = self.scalar(given, what)
        is_constant = isinstance(operand, Node) and isinstance(operand.formula, Const)
        return operand.formula.value if is_constant and operand.dtype is i64 else operand

    def extent(self, given: Any) -> Extent:
        if not isinstance(given, Tile):
            return static_size("a tile's extent", given, 1)
        node = self.scalar(given, "a tile's extent")
        if node.formula is None or not set(block_sizes_in(node)) <= set(self.block_sizes):
            raise AuthorError(
                "a tile's extent must be an integer, a block size, a dim, or a formula of those; to cover a part whose "
                "length varies, loop over blocks and mask the rest"
            )
        if is_whole(node) and block_sizes_in(node):
            raise AuthorError("a tile's extent cannot mix a block size with a dim or a scalar; use one or the other")
        if not names_in(node):
            return static_size("a tile's extent", build.value_of(node.formula), 1)
        first: Node = self._made.setdefault(polynomial(node.formula), (node, self.root))[0]
        if block_sizes_in(node) and first.formula and first.formula != node.formula:
            self.equal_extents[node.formula, first.formula] = None
        self._tiles.setdefault(first, given if given._scope is self.root else Tile(self, first, self.root))
        return first

    def shape_of(self, value: Any) -> tuple[Any, ...]:
        return self.shown(value.shape)

    def shown(self, shape: Shape) -> tuple[Any, ...]:
        return tuple(self._tiles.get(each, each) for each in shape)

    def shown_size(self, size: Any) -> Any:
        """A tensor's extent, which unlike a tile's may be 0."""
        if not isinstance(size, Node):
            return size
        return (
            self.shown(self.shape_from(Tile(self, size)))[0] if names_in(size) else build.value_of(size.formula or ZERO)
        )

    def shape_from(self, given: Any) -> Shape:
        return tuple(self.extent(self.dim(each) if isinstance(each, str) else each) for each in as_list(given))

    def dim(self, name: str) -> Tile:
        tile: Tile = self.shown_size(self.parameter("dim", name, self.declarations.dim(name)))
        return tile

    def require_grid(self, what: str) -> list[GridAxis]:
        if self.grid is None:
            raise AuthorError(f"{what} needs the blocks to run over; call w.grid first")
        return self.grid

    def give_name(self, value: Node, name: str) -> None:
        self.authors_names.setdefault(value.detail if value.op == "declare" else value, name)

    def layout_of(self, value: Node) -> NoReturn:
        raise AuthorError("a BlockWriter chooses each tile's layout for the device; to choose it, use a KernelWriter")

    def to_layout(self, value: Node, layout: Layout) -> NoReturn:
        self.layout_of(value)

    # Tiles

    def apply(self, name: str, *operands: Any) -> Node:
        nodes = [each for each in operands if isinstance(each, Node)]
        # Only an integer's value can change the type, or be refused.
        key = name, *(x.dtype if isinstance(x, Node) else float if type(x) is float else (type(x), x) for x in operands)
        is_data = not all(each.formula for each in nodes)
        if is_data and (dtype := _result_types.get(key)):
            return self.value("map", dtype, broadcast_shape([each.shape for each in nodes]), *operands, detail=name)
        node = self.elementwise("map", name, lambda *each: self.host.apply(name, *each), *operands)
        if is_data and len(_result_types) < _MOST_RESULT_TYPES:
            _result_types[key] = node.dtype
        return node

    def astype(self, value: Node, dtype: DType, saturate: bool) -> Node:
        return self.elementwise("astype", bool(saturate), lambda x: self.host.astype(x, dtype, saturate), value)

    def convert(self, value: Node, dtype: DType) -> Node:
        if value.dtype is dtype:
            return value
        return self.elementwise("convert", None, lambda x: arithmetic.convert(self.host, x, dtype), value)

    def number(self, value: Any, dtype: DType) -> Node:
        return self.value("number", dtype, (), value, formula=values.from_number(value, dtype).vectors()[0])

    def bitcast(self, value: Node, dtype: DType) -> Node:
        return self.elementwise("view", None, lambda x: self.host.bitcast(x, dtype), value)

    def transpose(self, value: Node) -> Node:
        return self.value("transpose", value.dtype, value.shape[::-1], value) if len(value.shape) == 2 else value

    def view(self, value: Node, key: Any) -> Node:
        starts, frame, shape = self._part(value, key)
        if frame != value.matrix:
            value = self.value("slice", value.dtype, frame, value, *starts)
        return self.with_shape(value, shape)

    def _part(self, value: Node, key: Any) -> tuple[list[Any], Shape, Shape]:
        """Where the part starts and how large it is, both as a matrix, and its own shape."""
        starts, frame, shape, axis = [0, 0], list(value.matrix), [], 2 - len(value.shape)
        for each in full_key(key, value.shape):
            if each is not None:
                starts[axis], frame[axis] = self._pick(frame[axis], each)
                axis += 1
            if each is None or isinstance(each, slice):
                shape.append(1 if each is None else frame[axis - 1])
        matrix_shape(tuple(shape))
        return starts, tuple(frame), tuple(shape)

    def _pick(self, extent: Extent, key: Any) -> tuple[Any, Extent]:
        if not isinstance(key, slice):
            if isinstance(extent, int):
                return static_index(key, extent), 1
            raise StaticIndexError(
                f"an axis of extent {extent} has no fixed length, so it cannot be indexed; load that row or column "
                "through a sampler of its own, or reduce a ckw.where of the tile"
            )
        if key.step is not None and (not isinstance(key.step, int | np.integer) or key.step != 1):
            raise StaticIndexError("a block is sliced in steps of 1; load every other row with step=")
        if key.start is None and key.stop is None:
            return 0, extent
        if isinstance(extent, int):
            for bound in (key.start, key.stop):
                static_index(0 if bound is None else bound, 2**62)
            if not (chosen := range(extent)[key]):
                raise StaticIndexError(f"this slice takes nothing from an axis of extent {extent}")
            return chosen.start, len(chosen)
        # Of an extent such as n + 2, the constant term is sure to be there.
        assert extent.formula
        _, spare = build.split_constant(extent.formula)
        start, stop = (static_index(each or 0, 2**62) and int(each) for each in (key.start, key.stop))
        if start < 0 or (key.stop is not None and stop >= 0) or start - stop > spare or is_whole(extent):
            raise StaticIndexError(
                f"an axis of extent {extent} has no fixed length, so a slice can only trim a margin, as [1:-1] does of "
                "n + 2; otherwise load the part through a sampler of its own"
            )
        return start, self.extent(Tile(self, self.apply("subtract", extent, start - stop)))

    def reduce(self, value: Node, kind: str, axis: int | None, keepdims: bool) -> Node:
        shape, axes = reduced_shape(value.shape, axis, keepdims)
        for each in reversed(axes or (1,)):
            frame = tuple(1 if at == each else n for at, n in enumerate(value.matrix))
            value = self.reading(None, "reduce", reduced_type(kind, value.dtype), frame, value, detail=(kind, each))
        return self.with_shape(value, shape)

    def scan(self, value: Node, kind: str, axis: int) -> Node:
        dtype = reduced_type(kind, value.dtype)
        if value.matrix[axis] == 1:
            return self.convert(value, dtype)
        return self.reading(None, "scan", dtype, value.shape, value, detail=(kind, axis))

    # Variables and products

    def variable(self, first: Any, dtype: DType | None = None, shape: Shape | None = None) -> Node:
        dtype, shape = dtype or first.dtype, first.shape if shape is None else shape
        return self.statement("declare", dtype, shape, first, detail=Variable(dtype, matrix_shape(shape)))

    def snapshot(self, place: Node, key: Any = ...) -> Node:
        whole = self.reading(place.detail, "read", place.dtype, place.shape, detail=place.detail, loaded=place.loaded)
        return self.view(whole, key)

    def assign(self, place: Node, key: Any, value: Any) -> None:
        starts, frame, shape = self._part(place, key)
        if isinstance(value, Node):
            check_broadcasts_into(value.shape, shape, "the variable")
        if frame != place.matrix:
            value = self._inserted(place, starts, frame, shape, value)
        elif isinstance(value, Node) and matrix_shape(shape) != frame:
            value = self.value("transpose", value.dtype, value.matrix[::-1], value)
        if isinstance(value, Node) and (terms := self._as_product(place, value)):
            self._multiply(place, *terms)
        else:
            self.statement("assign", place.dtype, place.shape, value, detail=place.detail)
        self.note_write(place.detail)

    def _inserted(self, place: Node, starts: Sequence[Any], frame: Shape, shape: Shape, value: Any) -> Node:
        """The variable's value with that part replaced."""
        if isinstance(value, Node):
            if matrix_shape(shape) != frame:
                value = self.value("transpose", value.dtype, value.matrix[::-1], value)
            spread = tuple(1 if own == 1 else whole for own, whole in zip(value.matrix, place.matrix, strict=True))
            value = self.convert(self.value("slice", value.dtype, spread, value, *(-n for n in starts)), place.dtype)
        inside: Any = True
        for positions, start, length, whole in zip(
            self.indices(place.matrix), starts, frame, place.matrix, strict=True
        ):
            if length != whole:
                shifted = self.apply("subtract", positions, start)
                within = self.apply("logical_and", self.apply("less", -1, shifted), self.apply("less", shifted, length))
                inside = self.apply("logical_and", inside, within)
        return self.apply("where", inside, value, self.snapshot(place))

    def _as_product(self, place: Node, value: Node) -> tuple[Any, Node, Node] | None:
        """`x + a @ b` needs no accumulator of its own."""
        adds = value.op == "map" and value.detail == "add"
        for start, term in (value.operands, value.operands[::-1]) if adds else [(0, value)]:
            alike = isinstance(term, Node) and compute_type(term.dtype) is compute_type(value.dtype) is place.dtype
            if alike and term in self._products and term.matrix == place.matrix and term.depth == value.depth:
                return None if start is self.snapshot(place) else start, *self._products[term]
        return None

    def matmul(self, left: Node, right: Node) -> Node:
        dtype = common_type((left, right))
        place = self.variable(0, compute_type(dtype), (left.shape[0], right.shape[1]))
        factors = self.convert(_exact(self, left), dtype), self.convert(_exact(self, right), dtype)
        self._multiply(place, 0, *factors)
        result = self.convert(self.snapshot(replace(place, loaded=left.loaded or right.loaded)), dtype)
        self._products[result] = factors
        return result

    def accumulate(self, place: Node, left: Node, right: Node) -> None:
        for each in (left, right):
            check_fits(each, place.dtype, "the accumulator")
        self._multiply(place, None, left, right)
        self.note_write(place.detail)

    def _multiply(self, place: Node, start: Any, left: Node, right: Node) -> None:
        factors = [_exact(self, each) for each in (left, right)]
        # Tensor cores give the same products of the values before they were widened.
        narrow = [_before_widening(each) for each in factors]
        if narrow[0].dtype is narrow[1].dtype:
            factors = narrow
        self.statement("product", place.dtype, place.shape, start, *factors, detail=place.detail)

    # Control flow

    def symbol(self, operand: Any, dtype: DType) -> Expr:
        if not isinstance(operand, Node):
            return build.const(dtype, operand)
        symbol = Symbol(dtype, 1, facts.UNKNOWN.get(dtype), next(self.ids))
        self._symbols[symbol] = self.convert(operand, dtype)
        return symbol

    def bind(self, value: Expr, name: str = "") -> Expr:
        return value

    def counter(self, symbol: Symbol, loaded: bool) -> Node:
        formula = build.param("scalar", f"{HIDDEN}{HIDDEN}counter {symbol.id}")
        self._symbols[symbol] = node = self.node("counter", i64, (), formula=formula, loaded=loaded)
        return node

    def emit(self, statement: Statement, location: Location | None = None) -> None:
        fields: dict[str, Any] = {"location": location or author_location()}
        if isinstance(statement, For):
            bounds = map(self._node_of, (*statement.reads, statement.counter))
            self.statement("loop", bool_, (), *bounds, detail=statement.unroll, body=statement.body, **fields)
        elif isinstance(statement, If):
            self.statement("branch", bool_, (), self._node_of(statement.condition), body=statement.then, **fields)
        else:
            assert isinstance(statement, Jump)
            self.statement("jump", bool_, (), detail=statement.kind)

    def _node_of(self, expr: Expr) -> Any:
        if expr is control.ENDLESS:  # With no formula, the host does not count its steps.
            return self.node("number", i64, (), build.value_of(expr))
        if isinstance(expr, Const):
            return expr.value
        if not isinstance(expr, Op):
            return self._symbols[expr]
        first, *rest = map(self._node_of, expr.args)
        for other in rest:
            first = self.apply(expr.name, first, other)
        return first if rest else self.apply(expr.name, first)


def _exact(rec: BlockRecorder, factor: Node) -> Node:
    """An f16 or bf16 result has the digits of f32 until it is stored, or multiplied: on every device, not just some."""
    return factor if factor.dtype not in dtypes.HALVES or _is_exact(factor) else rec.astype(factor, factor.dtype, False)


def _is_exact(node: Node) -> bool:
    while node.op in ("transpose", "reshape", "slice"):
        node = node.inputs[0]
    return node.op in ("load", "astype", "view")


def _before_widening(factor: Node) -> Node:
    if factor.op not in ("astype", "convert"):
        return factor
    source = factor.inputs[0]
    widens = (source.dtype, factor.dtype) in ((dtypes.f16, dtypes.f32), (dtypes.bf16, dtypes.f32), (dtypes.i8, i32))
    return source if widens and (source.dtype is dtypes.i8 or _is_exact(source)) else factor
