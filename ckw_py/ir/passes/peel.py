"""Splits a loop into the steps whose tiles are whole, which test nothing, and the steps that are left."""

from dataclasses import replace
from functools import partial, reduce

from ckw_py.dtypes import i64
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Op, Symbol, walk
from ckw_py.ir.passes.divergence import Divergence
from ckw_py.ir.statements import Block, Call, For, If, Jump, Let, Statement, flatten

_LARGEST_BOUND = 48  # nodes; a longer formula is not worth hoisting
_LARGEST_TERM = 2**61  # so that working out where to split cannot overflow


def peel(body: Block, on_cpu: bool) -> Block:
    """On a CPU, a loop whose first steps are not whole, as a stencil's, takes those apart too."""
    return _Peeler(body, on_cpu).block(body)[0]


class _Peeler:
    def __init__(self, body: Block, on_cpu: bool) -> None:
        self._body, self._on_cpu = body, on_cpu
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
        whole_body = bounds.assume_whole(loop.body, self._on_cpu)
        is_bounded = all(max(-x.low, x.high) <= _LARGEST_TERM for x in map(facts.of, (loop.start, loop.stop)))
        heads = bounds.heads if self._on_cpu and not together and is_bounded else {}
        bounds.conditions |= {build.less(each, loop.start): None for each in bounds.heads if not heads}
        if heads:
            return self._split_after_head(loop, bounds, whole_body)
        # With no limit to stop them, the whole steps might count past the largest i64.
        if not (bounds.limits or (bounds.conditions and not facts.may_overshoot(loop.stop, loop.step))):
            return [loop]
        (end, resume), lets = _whole_steps(loop, bounds, loop.start)
        return [lets[0], replace(loop, stop=end, body=whole_body), lets[1], replace(loop, start=resume, unroll=1)]

    def _split_after_head(self, loop: For, bounds: "_Bounds", whole_body: Block) -> list[Statement]:
        """The head and the tail share one copy of the code for edges, in the two passes of an outer loop."""
        after = reduce(partial(build.apply, "maximum"), (build.add(each, 1) for each in bounds.heads))
        first = _let(_first_step_from(loop, build.apply("minimum", after, loop.stop)), loop, 3, "whole_start")
        (end, resume), lets = _whole_steps(loop, bounds, first.symbol)
        two = build.ZERO, build.index(2), build.ONE
        part = Symbol(i64, 1, facts.of_counter(*two), first.symbol.id - 1, "part")
        is_head = build.apply("equal", part, 0)
        start = build.apply("where", is_head, loop.start, resume)
        stop = build.apply("where", is_head, build.apply("minimum", first.symbol, loop.stop), loop.stop)
        whole = If(is_head, (replace(loop, start=first.symbol, stop=end, body=whole_body),))
        return [first, *lets, For(part, *two, (replace(loop, start=start, stop=stop, unroll=1), whole), unroll=1)]


def _whole_steps(loop: For, bounds: "_Bounds", start: Expr) -> tuple[list[Symbol], list[Let]]:
    """Where the whole steps from `start` end, and the first step that is left."""
    value = reduce(partial(build.apply, "minimum"), bounds.limits.values(), loop.stop)
    value = build.apply("where", build.all_of(bounds.conditions), value, start)
    if facts.may_wrap(build.subtract(value, start)):
        value = build.apply("maximum", value, start)
    end = _let(value, loop, 1, "whole_end")
    resume = _let(_first_step_from(replace(loop, start=start), end.symbol), loop, 2, "edge_start")
    return [end.symbol, resume.symbol], [end, resume]


def _first_step_from(loop: For, place: Expr) -> Expr:
    span = build.apply("maximum", build.subtract(place, loop.start), 0)
    steps = build.apply("floor_divide", build.add(span, build.subtract(loop.step, 1)), loop.step)
    return build.add(loop.start, build.multiply(steps, loop.step))


def _let(value: Expr, loop: For, number: int, name: str) -> Let:
    # Negative ids are free: the writer counts upwards from 0.
    return Let(Symbol(value.dtype, 1, value.facts, -4 * loop.counter.id - number, name), value)


class _Bounds:
    """Turns a loop's interior tests into conditions before the loop and upper limits on its counter."""

    def __init__(self, loop: For, inside: list[Statement], divergence: Divergence | None) -> None:
        self.conditions: dict[Expr, None] = {}
        # The counter must lie past each of these.
        self.heads: dict[Expr, None] = {}
        self.limits: dict[Expr, Expr] = {}  # by the limit less its constant term
        self._loop, self._divergence = loop, divergence
        self._changing = {symbol.id for statement in inside for symbol in statement.writes}
        self._forms: dict[int, tuple[int, Expr]] = {loop.counter.id: (1, build.index(0))}

    def assume_whole(self, block: Block, on_cpu: bool) -> Block:
        out: list[Statement] = []
        for statement in block:
            if type(statement) is Let and statement.value is not None and not statement.symbol.mutable:
                form = self._linear(statement.value) if statement.value.width == 1 else None
                if form is not None and sum(1 for _ in walk([form[1]])) <= _LARGEST_BOUND:
                    self._forms[statement.symbol.id] = form
            elif type(statement) is If:
                condition = statement.condition
                if statement.interior and (on_cpu or build.feature("cpu") not in build.conjuncts(condition)):
                    condition = build.all_of(term for term in build.conjuncts(condition) if not self._hoist(term))
                # An edge branch holds no interior test, so only an author's branch needs the search.
                then, otherwise = statement.blocks
                otherwise = otherwise if statement.interior else self.assume_whole(otherwise, on_cpu)
                statement = If(condition, self.assume_whole(then, on_cpu), otherwise, statement.interior)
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
            if build.less(before_first, self._loop.start) != build.TRUE:
                self.heads[before_first] = None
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
        if node.name == "below":
            return forms[0]
        if node.facts is None or facts.may_wrap(node) or facts.may_wrap(rest):
            return None
        if node.name in ("add", "subtract"):
            return slopes[0] + (slopes[1] if node.name == "add" else -slopes[1]), rest
        if node.name == "multiply":
            for factor, slope in zip(node.args, reversed(slopes), strict=True):
                if type(factor) is Const:
                    return slope * int(factor.value), rest
        return None
