"""Gives each work-item a run of neighbouring tiles, so that a CPU finds their row once and vectorises along it."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

from ckw_py.dtypes import i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import Block, For, If, Jump, Let, Statement, flatten, is_raw

_RUN = 256
_FIRST_NEW_ID = 2**32  # above any that a recording uses, and below lowering's


class GridRows(NamedTuple):
    """The tiles of a grid, as rows along its last axis."""

    rows: Expr
    length: Expr
    # What the kernel works out for a tile's row and its place in that. With one row, both are None.
    row: Expr | None = None
    column: Expr | None = None


def can_coarsen(body: Block) -> bool:
    """A kernel with a loop of its own gains nothing, and may need every work-item to fill the cores."""
    return not any(type(each) is For or is_raw(each) for each in flatten(body))


def coarsen(body: Block, grid: GridRows, names: dict[int, str]) -> tuple[Expr, Block]:
    """The new count of work-items, and the new body, whose symbols carry their `names`."""
    ids, own = count(_FIRST_NEW_ID), build.param("global_id", "")
    runs = build.ceil_divide(grid.length, _RUN)
    items = build.apply("scale", grid.rows, runs)
    line, run = (build.apply(name, own, build.apply("maximum", runs, 1)) for name in ("floor_divide", "remainder"))
    places = {"row": line, "run_start": build.multiply(run, _RUN)}
    lets = [Let(Symbol(i64, 1, value.facts, next(ids), name), value) for name, value in places.items()]
    row, start = (each.symbol for each in lets)
    bounds = start, build.apply("minimum", build.add(start, _RUN), grid.length), build.ONE
    column = Symbol(i64, 1, facts.of_counter(*bounds), next(ids), "column")
    number = build.add(build.apply("scale", row, grid.length), column)
    known = {own: number, build.less(own, build.apply("scale", grid.rows, grid.length)): build.TRUE}
    known |= {grid.row: row, grid.column: column} if grid.row and grid.column else {}

    class Substitution(Rewriter):
        def expr(self, node: Expr) -> Expr:
            return known[node] if type(node) is not Symbol and node in known else super().expr(node)

    steps = Substitution(ids, names=names).block(tuple(map(_going_on, body)))
    return items, (If(build.less(own, items), (*lets, For(column, *bounds, steps))),)


def _going_on(statement: Statement) -> Statement:
    """A tile that returns leaves the rest of the run to be done."""
    if type(statement) is If:
        then, otherwise = (tuple(map(_going_on, each)) for each in statement.blocks)
        return replace(statement, then=then, otherwise=otherwise)
    return Jump("continue") if type(statement) is Jump else statement
