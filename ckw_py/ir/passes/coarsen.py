"""Gives each work-item a run of neighbouring tiles, so that most of their place is worked out only once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from ckw_py.dtypes import i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Op, Symbol
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import Block, For, If, Jump, Let, Statement, flatten, is_raw

_RUN_ALONG, _RUN_DOWN = 256, 8
# With fewer tiles, runs would leave a large GPU short of work-items.
_MANY_TILES = 2**20
_FIRST_NEW_ID = 2**32  # above any that a recording uses, and below lowering's
_ITEM = build.param("global_id", "")


class Division(NamedTuple):
    quotient: Expr
    remainder: Expr


class GridRows(NamedTuple):
    """The tiles of a grid, as planes of rows along its last axis."""

    planes: Expr
    height: Expr
    length: Expr
    # How the kernel splits a tile's number into a row and a column, and then that row into a plane and a row.
    divisions: tuple[Division, ...]


class Run(NamedTuple):
    items: Expr
    lets: list[Let]
    # With no body.
    loop: For
    # What stands for the results of the grid's divisions, or of the first alone.
    places: list[Division]


def can_coarsen(body: Block) -> bool:
    """A kernel with a loop of its own gains nothing, and may need every work-item to fill the cores."""
    return not any(type(each) is For or is_raw(each) for each in flatten(body))


def along_rows(grid: GridRows, ids: Iterator[int]) -> Run:
    """For a CPU, which vectorises along the run."""
    runs = build.ceil_divide(grid.length, _RUN_ALONG)
    line, run = _divided(_ITEM, runs)
    row, start = lets = [_let(line, ids, "row"), _let(build.multiply(run, _RUN_ALONG), ids, "run_start")]
    loop = _loop(start.symbol, build.index(_RUN_ALONG), grid.length, ids, "column")
    return Run(_product(grid.planes, grid.height, runs), lets, loop, [Division(row.symbol, loop.counter)])


def down_columns(grid: GridRows, ids: Iterator[int]) -> Run:
    """For a GPU, whose neighbouring work-items must keep to neighbouring tiles of a row."""
    has_many = build.less(_MANY_TILES, _product(grid.planes, grid.height, grid.length))
    rows = build.apply("where", has_many, _RUN_DOWN, 1)
    runs = build.apply("where", has_many, build.ceil_divide(grid.height, _RUN_DOWN), grid.height)
    line, place = _divided(_ITEM, grid.length)
    rest, column = _let(line, ids, "run"), _let(place, ids, "column")
    outer, run = (build.ZERO, rest.symbol) if grid.planes == build.ONE else _divided(rest.symbol, runs)
    plane, start = _let(outer, ids, "plane"), _let(build.apply("scale", run, rows), ids, "run_start")
    loop = _loop(start.symbol, rows, grid.height, ids, "row")
    row = build.add(build.apply("scale", plane.symbol, grid.height), loop.counter)
    places = [Division(row, column.symbol), Division(plane.symbol, loop.counter)]
    return Run(_product(grid.planes, runs, grid.length), [rest, column, plane, start], loop, places)


def in_runs(
    body: Block, grid: GridRows, way: Callable[[GridRows, Iterator[int]], Run], names: dict[int, str]
) -> tuple[Expr, Block]:
    """The new count of work-items, and the new body, whose symbols carry their `names`."""
    items, lets, loop, places = way(grid, ids := count(_FIRST_NEW_ID))
    number = build.add(build.apply("scale", places[0].quotient, grid.length), places[0].remainder)
    known = {_ITEM: number, build.less(_ITEM, _product(grid.planes, grid.height, grid.length)): build.TRUE}
    for division, place in zip(grid.divisions, places, strict=False):
        known |= {old: new for old, new in zip(division, place, strict=True) if type(old) is Op}

    class Substitution(Rewriter):
        def expr(self, node: Expr) -> Expr:
            return known[node] if type(node) is not Symbol and node in known else super().expr(node)

    steps = Substitution(ids, names=names).block(tuple(map(_going_on, body)))
    return items, (If(build.less(_ITEM, items), (*lets, replace(loop, body=steps))),)


def _product(planes: Expr, height: Expr, length: Expr) -> Expr:
    return build.apply("scale", build.apply("scale", planes, height), length)


def _divided(number: Expr, divisor: Expr) -> Division:
    divisor = build.apply("maximum", divisor, 1)
    return Division(build.apply("floor_divide", number, divisor), build.apply("remainder", number, divisor))


def _let(value: Expr, ids: Iterator[int], name: str) -> Let:
    return Let(Symbol(i64, 1, value.facts, next(ids), name), value)


def _loop(start: Expr, steps: Expr, end: Expr, ids: Iterator[int], name: str) -> For:
    bounds = start, build.apply("minimum", build.add(start, steps), end), build.ONE
    return For(Symbol(i64, 1, facts.of_counter(*bounds), next(ids), name), *bounds, ())


def _going_on(statement: Statement) -> Statement:
    """A tile that returns leaves the rest of the run to be done."""
    if type(statement) is If:
        then, otherwise = (tuple(map(_going_on, each)) for each in statement.blocks)
        return replace(statement, then=then, otherwise=otherwise)
    return Jump("continue") if type(statement) is Jump else statement
