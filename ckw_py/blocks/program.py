"""A block program: what happens to whole blocks, with no word of where their elements are held.

Values have no effect, and are worked out wherever they are needed. After each `op` come its operands; then `detail`.

  dim, scalar, block_size   ; the name
  stride, offset            ; the tensor's name, and the axis
  origin, counter           ; the grid's axis, or nothing
  constant                  ; an array, and its type if one was given
  number                    the number, which has the node's type
  indices                   positions along the one axis that is longer than 1
  map                       operands, which broadcast; NumPy's name for the operation
  astype, convert, view     x; for astype, whether it saturates. convert does not round to f16 or bf16
  reshape, transpose        x
  slice                     x, the first row, the first column
  reinterpret               x, whose type has another size
  keep                      x, which is stored in C order
  regroup                   a keep, which is read in another shape
  load, valid               an `Access`. A load is 0 where it is masked off
  read                      ; a `Variable`
  reduce, scan              x; its kind, and the axis of x as a matrix

Statements stand in order in a body. So does each read, reduce, scan, keep and load of a tensor that is also written.

  declare, assign           x; a `Variable`
  product                   start, left, right; the `Variable` that becomes start + left @ right. No start means itself
  store, atomic             an `Access`, then x, a mask and any expected value. An atomic is also what was there
  loop                      start, stop, step, the counter; how often to unroll
  branch                    the condition
  jump                      ; its kind
  print, comment            a print's values; the words
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from ckw_py.dtypes import DType
from ckw_py.errors import Location
from ckw_py.ir.evaluate import describe
from ckw_py.ir.expr import Expr, Param, walk
from ckw_py.ir.statements import Statement
from ckw_py.signature import Argument, Requirement, TensorArgument
from ckw_py.tiles.shapes import matrix_shape
from ckw_py.tiles.types import TileValue
from ckw_py.writer.memory.edge import Edge

# In a formula, this begins the name of all that is not an argument or a dim: a block size, an origin or a counter.
HIDDEN = "\0"
# A block size from which an extent is worked out, as in k // 2, is a multiple of this.
DIVISIBLE_BY = 32
ELEMENTWISE = ("map", "astype", "convert", "view", "reshape")
# The values whose elements come from other positions of their first operand, along other extents.
MOVES = ("slice", "reinterpret", "regroup")
ACCESSES = ("load", "valid", "store", "atomic")
WRITES = ("declare", "assign", "product")
# The atomics whose order matters.
EXCHANGES = ("exchange", "compare_exchange")


@dataclass(frozen=True, eq=False, repr=False)
class Node(TileValue, Statement):
    """A value or a statement. An operand is a node, a Python number or None."""

    op: str
    operands: tuple[Any, ...]
    detail: Any
    location: Location
    # How many device blocks lie around it.
    depth: int
    # Of one number, where the host can work it out.
    formula: Expr | None = None
    body: tuple[Node, ...] = ()

    def __repr__(self) -> str:
        return describe(self.formula).replace(HIDDEN, "") if self.formula else f"<{self.op} at {self.location}>"

    @cached_property
    def matrix(self) -> Frame:
        return matrix_shape(self.shape)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(each for each in self.operands if isinstance(each, Node))

    @cached_property
    def access(self) -> Access:
        sampler = self.detail[0] if self.op == "atomic" else self.detail
        rank = len(sampler.edges)
        return Access(sampler, self.operands[:rank], *self.operands[rank:])


# A length: a Python integer, or a formula of block sizes, dims and scalars.
Extent: TypeAlias = int | Node
Frame: TypeAlias = tuple[Extent, Extent]


@dataclass(frozen=True, eq=False)
class Variable:
    dtype: DType
    matrix: Frame


@dataclass(frozen=True)
class Sampler:
    tensor: str
    matrix: Frame
    # One for each coordinate of an origin.
    edges: tuple[Edge, ...]
    collapse: bool = False
    # Whether a tensor of one axis is taken as a column, so that `step` and `rows` act on it.
    as_column: bool = False
    # Whether the origin is a tile of coordinates for each axis, as in a gather or a scatter.
    by_element: bool = False


class Access(NamedTuple):
    sampler: Sampler
    origin: tuple[Any, ...]
    step: Any = None
    # A column of indices.
    rows: Node | None = None
    value: Any = None
    mask: Any = None
    expected: Any = None

    @property
    def is_dense(self) -> bool:
        return self.step is None and self.rows is None and not self.sampler.by_element

    @property
    def is_plain(self) -> bool:
        return self.is_dense and self.mask is None

    def tensor_axis(self, axis: int) -> int | None:
        """Among the origin's coordinates, the one that an axis of the tile runs along."""
        found = axis if self.sampler.as_column else len(self.origin) - 2 + axis
        return found if 0 <= found < len(self.origin) and not self.sampler.by_element else None


class GridAxis(NamedTuple):
    # Of the tensor, and of a block.
    length: Expr
    block: Extent
    # None where one block takes it all.
    origin: Node | None


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    # Of the call of `finish`.
    location: Location
    arguments: tuple[Argument, ...]
    requirements: tuple[Requirement, ...]
    # Each after its operands, which keeps pickle from recursing deeply.
    nodes: tuple[Node, ...]
    body: tuple[Node, ...]
    grid: tuple[GridAxis, ...]
    block_sizes: tuple[str, ...]
    # The author's names for nodes and variables.
    names: dict[Node | Variable, str] = field(default_factory=dict)
    # Pairs of formulas of block sizes that were taken to be one extent.
    equal_extents: tuple[tuple[Expr, Expr], ...] = ()

    @cached_property
    def tensors(self) -> dict[str, TensorArgument]:
        return {each.name: each for each in self.arguments if isinstance(each, TensorArgument)}

    @cached_property
    def dims(self) -> list[str]:
        extents = (extent for each in self.tensors.values() for extent in each.shape)
        return list(dict.fromkeys(each.name for each in extents if isinstance(each, Param) and each.kind == "dim"))

    @cached_property
    def loops_around(self) -> dict[Node, tuple[Node, ...]]:
        """For each statement in order, outermost first."""
        return dict(_nested(self.body, ()))

    @property
    def statements(self) -> Iterable[Node]:
        return self.loops_around.keys()

    @cached_property
    def extents(self) -> tuple[Extent, ...]:
        frames = [each.matrix for each in self.nodes]
        return tuple(dict.fromkeys([1, *(n for frame in frames for n in frame), *(axis.block for axis in self.grid)]))

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {each: [] for each in self.nodes}
        for node in self.nodes:
            for operand in node.inputs:
                found[operand].append(node)
        return found

    def having(self, *ops: str) -> list[Node]:
        return [each for each in self.nodes if each.op in ops]


def _nested(body: Iterable[Node], loops: tuple[Node, ...]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    for statement in body:
        yield statement, loops
        yield from _nested(statement.body, (*loops, statement) if statement.op == "loop" else loops)


def ancestors(roots: Iterable[Any], stops: Any = ()) -> list[Node]:
    """The nodes among `roots` and all that they are made from, each after its operands. `stops` are not looked into."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(each, False) for each in reversed(list(roots)) if isinstance(each, Node)]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in stops:
                stack += [(each, False) for each in reversed(node.inputs)]
    return order


def names_in(given: Any) -> set[str]:
    """Of the dims, scalars, block sizes, origins and counters in a formula."""
    formula = given.formula if isinstance(given, Node) else given
    return {each.name for each in walk([formula]) if isinstance(each, Param)} if isinstance(formula, Expr) else set()


def block_sizes_in(extent: Extent) -> list[str]:
    return sorted(name.removeprefix(HIDDEN) for name in names_in(extent) if name.startswith(HIDDEN))


def is_whole(extent: Extent) -> bool:
    """Whether its length is known only at run time."""
    return any(not name.startswith(HIDDEN) for name in names_in(extent))


def pruned(program: Program) -> Program:
    """Without what no store, atomic or print needs. This also lists the nodes."""
    statements, needed = list(program.statements), set[Node]()
    writes: dict[Variable, list[Node]] = {}
    for each in statements:
        if each.op in WRITES:
            writes.setdefault(each.detail, []).append(each)
    pending = [each for each in statements if each.op not in (*WRITES, "read", "reduce", "scan", "keep", "load")]
    while pending:
        found = [each for each in ancestors(pending, needed) if each not in needed]
        needed.update(found)
        pending = [write for each in found if each.op == "read" for write in writes.pop(each.detail, ())]

    def kept(body: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(replace(each, body=kept(each.body)) if each.body else each for each in body if each in needed)

    body = kept(program.body)
    blocks = [each for axis in program.grid for each in axis[1:]]
    nodes = ancestors([*blocks, *(each for each, _ in _nested(body, ()))])
    nodes = ancestors([*(extent for each in nodes for extent in each.shape), *nodes])
    nodes.sort(key=lambda each: bool(each.body))
    alive = {*nodes, *(each.detail for each in nodes if each.op in WRITES)}
    names = {key: name for key, name in program.names.items() if key in alive}
    return replace(program, nodes=tuple(nodes), body=body, names=names)
