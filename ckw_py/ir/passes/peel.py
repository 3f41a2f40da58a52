"""Splits a loop into the steps whose tiles are whole, which test nothing, and the steps that are left."""

from dataclasses import replace

from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Op, Symbol, walk
from ckw_py.ir.passes.divergence import Divergence
from ckw_py.ir.statements import Block, Call, For, If, Jump, Let, Statement, flatten

_LARGEST_BOUND = 48  # nodes; a longer formula is not worth hoisting
_LARGEST_TERM = 2**61  # so that working out where to split cannot overflow


def peel(body: Block) -> Block:
    return _Peeler(body).block(body)[0]


class _Peeler:
    def __init__(self, body: Block) -> None:
        self._body = body
        self._divergence: Divergence | None = None

    def block(self, block: Block) -> tuple[Block, bool]:
        """The block, and whether a loop in it was split. Loops around such a one stay whole, to bound the growth."""
        out: list[Statement] = []
        any_split = False
        for statement in block:
            if type(statement) is If:
                (then, first), (otherwise, second) = self.block(statement.then), self.block(statement.otherwise)
                out.append(If(statement.condition, then, otherwise, statement.interior))
                any_split |= first or second
            elif type(statement) is For:
                body, inner_split = self.block(statement.body)
                loops = [replace(statement, body=body)] if inner_split else self._split(statement)
                out += loops
                any_split |= inner_split or len(loops) > 1
            else:
                out.append(statement)
        return tuple(out), any_split

    def _split(self, loop: For) -> list[Statement]:
        inside = list(flatten(loop.body))
        upward = facts.of(loop.step).low > 0 and facts.of(loop.step).high <= _LARGEST_TERM
        if not upward or any(type(each) is Jump and each.kind == "break" for each in inside):
            return [loop]
        together = any(isinstance(each, Call) and each.collective for each in inside)
        if together and self._divergence is None:
            self._divergence = Divergence(self._body)
        bounds = _Bounds(loop, inside, self._divergence if together else None)
        whole_body = bounds.assume_whole(loop.body)
        # With no limit to stop them, the whole steps might count past the largest i64.
        if not (bounds.limits or (bounds.conditions and not facts.may_overshoot(loop.stop, loop.step))):
            return [loop]
        # Negative ids are free: the writer counts upwards from 0.
        end_value = loop.stop
        for limit in bounds.limits.values():
            end_value = build.apply("minimum", end_value, limit)
        end_value = build.apply("where", build.all_of(bounds.conditions), end_value, loop.start)
        if facts.may_wrap(build.subtract(end_value, loop.start)):
            end_value = build.apply("maximum", end_value, loop.start)
        end = Symbol(end_value.dtype, 1, end_value.facts, -2 * loop.counter.id - 1, "whole_end")
        span = build.apply("maximum", build.subtract(end, loop.start), 0)
        steps = build.apply("floor_divide", build.add(span, build.subtract(loop.step, 1)), loop.step)
        resume_value = build.add(loop.start, build.multiply(steps, loop.step))
        resume = Symbol(end.dtype, 1, resume_value.facts, end.id - 1, "edge_start")
        return [
            Let(end, end_value),
            replace(loop, stop=end, body=whole_body),
            Let(resume, resume_value),
            replace(loop, start=resume, unroll=1),
        ]


class _Bounds:
    """Turns a loop's interior tests into conditions before the loop and upper limits on its counter."""

    def __init__(self, loop: For, inside: list[Statement], divergence: Divergence | None) -> None:
        self.conditions: dict[Expr, None] = {}
        self.limits: dict[Expr, Expr] = {}  # by the limit less its constant term
        self._loop, self._divergence = loop, divergence
        self._changing = {symbol.id for statement in inside for symbol in statement.writes}
        self._forms: dict[int, tuple[int, Expr]] = {loop.counter.id: (1, build.index(0))}

    def assume_whole(self, block: Block) -> Block:
        out: list[Statement] = []
        for statement in block:
            if type(statement) is Let and statement.value is not None and not statement.symbol.mutable:
                form = self._linear(statement.value) if statement.value.width == 1 else None
                if form is not None and sum(1 for _ in walk([form[1]])) <= _LARGEST_BOUND:
                    self._forms[statement.symbol.id] = form
            elif type(statement) is If:
                condition = statement.condition
                if statement.interior:
                    condition = build.all_of(term for term in build.conjuncts(condition) if not self._hoist(term))
                # An edge branch holds no interior test, so only an author's branch needs the search.
                otherwise = statement.otherwise if statement.interior else self.assume_whole(statement.otherwise)
                statement = If(condition, self.assume_whole(statement.then), otherwise, statement.interior)
            out.append(statement)
        return tuple(out)

    def _hoist(self, term: Expr) -> bool:
        if self._divergence and self._divergence.varies(term):
            return False  # The group would part ways around a barrier.
        if (form := self._linear(term)) is not None:
            self.conditions[form[1]] = None
            return True
        if not (type(term) is Op and term.name in ("less", "less_equal")):
            return False
        left, right = map(self._linear, term.args)
        if left is None or right is None:
            return False
        slope = left[0] - right[0]
        room = build.add(build.subtract(right[1], left[1]), int(term.name == "less_equal"))
        if max(-facts.of(room).low, facts.of(room).high, abs(slope)) > _LARGEST_TERM:
            return False
        # The term is now: slope * counter < room.
        if slope == 0:
            self.conditions[build.less(0, room)] = None
        elif slope < 0:
            before_first = build.apply("floor_divide", build.subtract(0, room), -slope)
            self.conditions[build.less(before_first, self._loop.start)] = None
        else:
            limit = build.ceil_divide(room, slope)
            rest, constant = build.split_constant(limit)
            if rest not in self.limits or constant < build.split_constant(self.limits[rest])[1]:
                self.limits[rest] = limit
        return True

    def _linear(self, node: Expr) -> tuple[int, Expr] | None:
        """`node` as slope * counter + rest, where the rest can be worked out before the loop."""
        if type(node) is Symbol:
            return self._forms.get(node.id) or (None if node.id in self._changing else (0, node))
        if type(node) is not Op:
            return 0, node
        forms = [form for arg in node.args if (form := self._linear(arg)) is not None]
        if len(forms) < len(node.args) or node.name in ("load", "texel"):
            return None
        slopes, rests = zip(*forms, strict=True)
        rest = build.make(node.name, node.dtype, node.width, rests, node.detail)
        if not any(slopes):
            return 0, rest
        if node.facts is None or facts.may_wrap(node) or facts.may_wrap(rest):
            return None
        if node.name in ("add", "subtract"):
            return slopes[0] + (slopes[1] if node.name == "add" else -slopes[1]), rest
        if node.name == "multiply":
            for factor, slope in zip(node.args, reversed(slopes), strict=True):
                if type(factor) is Const:
                    return slope * int(factor.value), rest
        return None
