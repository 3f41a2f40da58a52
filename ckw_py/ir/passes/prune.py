"""Removes statements whose results nothing needs."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import TypeAlias

from ckw_py.ir.expr import Op, Symbol
from ckw_py.ir.statements import Assign, Block, Check, Comment, For, If, Let, Line, Statement

# A statement with the chain of those that enclose it.
_Place: TypeAlias = "tuple[Statement, _Place] | None"


def prune(body: Block) -> tuple[Block, Counter[int]]:
    """The needed statements, and how often they read each symbol, by id."""
    writers: defaultdict[int, list[_Place]] = defaultdict(list)
    wanted: list[_Place] = []

    def survey(block: Block, parent: _Place) -> None:
        for statement in block:
            place = (statement, parent)
            if type(statement) is Let or type(statement) is Assign:
                writers[statement.symbol.id].append(place)
                continue
            if type(statement) not in (If, For, Comment, Line):
                wanted.append(place)
            for inner in statement.blocks:
                survey(inner, place)

    survey(body, None)
    kept: set[Statement] = set()
    uses: Counter[int] = Counter()
    while wanted:
        place = wanted.pop()
        if place is None or place[0] in kept:
            continue
        statement, parent = place
        kept.add(statement)
        wanted.append(parent)
        nodes = list(statement.reads)
        for node in nodes:
            if type(node) is Op:
                nodes += node.args
            elif type(node) is Symbol:
                uses[node.id] += 1
                wanted += writers.pop(node.id, ())
    return _keep(body, kept), uses


def _keep(block: Block, kept: set[Statement]) -> Block:
    out = []
    for statement in block:
        if statement not in kept and type(statement) not in (Comment, Line):
            continue
        if type(statement) is If:
            statement = If(statement.condition, _keep(statement.then, kept), _keep(statement.otherwise, kept))
        elif type(statement) is For or type(statement) is Check:
            statement = replace(statement, body=_keep(statement.body, kept))
        out.append(statement)
    return tuple(out)
