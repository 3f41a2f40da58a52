"""Puts arithmetic off until after the guarded loads that follow it, so that a GPU has those loads in flight at once.

A GPU waits for a load where its value is first used, and compilers do not move that use past a branch. Only loads of
one tensor overlap, as a stencil's do. Others, such as a norm's weights, cost more in registers than they gained.
"""

from dataclasses import replace
from typing import NamedTuple

from ckw_py.ir.expr import Memory, Op, Symbol, walk
from ckw_py.ir.statements import Assign, Block, For, If, Let, Statement, flatten


class _Effects(NamedTuple):
    reads: set[Symbol]
    writes: set[Symbol]
    loads: set[Memory]


def overlap_loads(block: Block, most_bytes: int) -> Block:
    """Each work-item has up to `most_bytes` in flight."""
    out: list[Statement] = []
    waiting: list[Statement] = []
    in_flight, read_later, written_later = set[Symbol](), set[Symbol](), set[Symbol]()

    source: set[Memory] = set()

    def catch_up() -> None:
        out.extend(waiting)
        for each in (waiting, in_flight, read_later, written_later):
            each.clear()

    for statement in block:
        if not (in_flight or type(statement) in (If, For)):
            out.append(statement)
            continue
        if not (effects := _effects_of(statement)):
            catch_up()
            out.append(_with_blocks_overlapped(statement, most_bytes))
            continue
        reads, writes, loads = effects
        must_follow = reads & written_later or writes & written_later or writes & read_later
        if loads:
            if must_follow or reads & in_flight or loads != source or _bytes(in_flight | writes) > most_bytes:
                catch_up()
            source = loads
            in_flight |= writes
            out.append(statement)
        elif must_follow or reads & in_flight:
            waiting.append(statement)
            read_later |= reads
            written_later |= writes
        else:
            out.append(statement)
    return (*out, *waiting)


def _effects_of(statement: Statement) -> _Effects | None:
    """None if it does more than set variables."""
    inside = []
    for each in flatten((statement,)):
        if type(each) not in (Let, Assign, If):
            return None
        inside.append(each)
    nodes = list(walk(expr for each in inside for expr in each.reads))
    return _Effects(
        {node for node in nodes if type(node) is Symbol},
        {symbol for each in inside for symbol in each.writes},
        {node.detail for node in nodes if type(node) is Op and isinstance(node.detail, Memory)},
    )


def _with_blocks_overlapped(statement: Statement, most_bytes: int) -> Statement:
    if type(statement) is If:
        then, otherwise = (overlap_loads(each, most_bytes) for each in statement.blocks)
        return replace(statement, then=then, otherwise=otherwise)
    return replace(statement, body=overlap_loads(statement.body, most_bytes)) if type(statement) is For else statement


def _bytes(symbols: set[Symbol]) -> int:
    return sum(max(each.width * each.dtype.itemsize, 4) for each in symbols)
