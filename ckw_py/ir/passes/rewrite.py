"""Copies a block with new symbols, folding again with whatever has become known."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from operator import is_

from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Facts, Op, Param, Symbol
from ckw_py.ir.statements import Assign, Block, Call, Check, For, If, Jump, Let, Product, Stage, Statement, Store


class Rewriter:
    """`resolve` replaces host values, `names` renames symbols by id, and statements of a `dropped` type go.

    A check or a product that is dropped leaves its body behind.
    """

    def __init__(
        self,
        ids: Iterator[int],
        resolve: Callable[[Param], Expr] = lambda param: param,
        names: Mapping[int, str] | None = None,
        dropped: Container[type[Statement]] = (),
    ) -> None:
        self.values: dict[int, Expr] = {}
        # Guards and offsets recur, and are copied once. Holding each original keeps its id from reuse.
        self._copies: dict[int, tuple[Expr, Expr]] = {}
        self._ids, self._resolve, self._names, self._dropped = ids, resolve, names or {}, dropped

    def expr(self, node: Expr) -> Expr:
        if type(node) is Symbol:
            return self.values.get(node.id, node)
        if type(node) is Const:
            return node
        if known := self._copies.get(id(node)):
            return known[1]
        copy = self._resolve(node) if type(node) is Param else node
        if type(node) is Op and not all(map(is_, args := tuple(map(self.expr, node.args)), node.args)):
            copy = build.make(node.name, node.dtype, node.width, args, node.detail)
        self._copies[id(node)] = node, copy
        return copy

    def block(self, block: Block) -> Block:
        out: list[Statement] = []
        for statement in block:
            self._statement(statement, out)
            if out and type(out[-1]) is Jump:
                break
        return tuple(out)

    def _symbol(self, symbol: Symbol) -> Symbol:
        renewed = self.values.get(symbol.id, symbol)
        assert isinstance(renewed, Symbol)
        return renewed

    def _declare(self, old: Symbol, known: Facts | None) -> Symbol:
        new = Symbol(old.dtype, old.width, known, next(self._ids), self._names.get(old.id, old.name), old.mutable)
        self._substitute(old, new)
        return new

    def _substitute(self, symbol: Symbol, value: Expr) -> None:
        if symbol.id in self.values:  # The parts of a split loop declare the same symbols.
            self._copies.clear()
        self.values[symbol.id] = value

    def _statement(self, statement: Statement, out: list[Statement]) -> None:
        expr = self.expr
        match statement:
            case Let(symbol, None):
                out.append(Let(self._declare(symbol, symbol.facts), None))
            case Let(symbol, Expr() as value):
                value = expr(value)
                if symbol.mutable:
                    out.append(Let(self._declare(symbol, symbol.facts), value))
                elif type(value) is Const or (is_alias(value) and symbol.id not in self._names):
                    self._substitute(symbol, value)
                else:
                    out.append(Let(self._declare(symbol, value.facts), value))
            case Assign(symbol, value, element):
                out.append(Assign(self._symbol(symbol), expr(value), element))
            case Store(address, stride, value, part):
                out.append(Store(expr(address), expr(stride), expr(value), tuple(map(expr, part))))
            case Call(_, args, outputs):
                out.append(replace(statement, args=tuple(map(expr, args)), outputs=tuple(map(self._symbol, outputs))))
            case If(condition, then, otherwise, interior):
                condition = expr(condition)
                if type(condition) is Const:
                    taken = self.block(then if condition.value else otherwise)
                    # A stage ends with its block, and no jump may come before that end.
                    out += [If(build.TRUE, taken)] if any(type(each) is Stage for each in taken) else taken
                else:
                    out.append(If(condition, self.block(then), self.block(otherwise), interior))
            case For(counter, start, stop, step, body, unroll):
                start, stop, step = expr(start), expr(stop), expr(step)
                if start != stop and (facts.of(step).low < 0 or build.less(start, stop) != build.FALSE):
                    counter = self._declare(counter, facts.of_counter(start, stop, step))
                    out.append(For(counter, start, stop, step, self.block(body), unroll))
            case Check(condition, coordinates, tensor, location, body):
                if Check not in self._dropped and (condition := expr(condition)) != build.TRUE:
                    out.append(Check(condition, tuple(map(expr, coordinates)), tensor, location, self.block(body)))
                else:
                    out += self.block(body)
            case Stage(slot, signal, ring, size, origin, fetch, commit, bulk, possible, location):
                slot, signal = self._declare(slot, slot.facts), self._declare(signal, signal.facts)
                copies = self.block(fetch), self.block(commit), self.block(bulk)
                out.append(Stage(slot, signal, ring, size, tuple(map(expr, origin)), *copies, expr(possible), location))
            case Product(start, wait, operands):
                start, wait = self.block(start), self.block(wait)
                out += start + wait if Product in self._dropped else [Product(start, wait, operands)]
            case _ if type(statement) not in self._dropped:
                out.append(replace(statement))  # Passes tell statements apart by identity.


def is_alias(value: Expr) -> bool:
    """Whether `value` is as good as a variable that holds it."""
    return type(value) is Param or (type(value) is Symbol and not value.mutable)
