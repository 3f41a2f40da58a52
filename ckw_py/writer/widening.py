"""Floats that come from integers and Python's numbers alone have no type of their own, as in `1 / w.dim("N")`.

They are worked out in f32. Where one meets f64, its steps are recorded again in f64.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ckw_py.dtypes import Number, f32
from ckw_py.writer.values import Value


@dataclass(eq=False)
class _Recipe:
    # Gives the f64 result, from the operands with any untyped ones in f64.
    step: Callable[..., Value]
    operands: Sequence[Value | Number]


class Untyped:
    def __init__(self) -> None:
        self._recipes: dict[Value, _Recipe] = {}
        # Each with the test of whether the block that it was recorded in is still open.
        self._wide: dict[Value, tuple[Value, Callable[[], bool]]] = {}

    def __contains__(self, operand: Value | Number) -> bool:
        return operand in self._recipes

    def note(self, result: Value, step: Callable[..., Value], *operands: Value | Number) -> Value:
        """Takes `result` to be untyped, unless one of the operands has given it its type."""
        if result.dtype is f32 and not any(
            isinstance(each, Value) and each.dtype.kind == "f" and each not in self._recipes for each in operands
        ):
            self._recipes.setdefault(result, _Recipe(step, operands))
        return result

    def widen(self, value: Value, is_open: Callable[[], bool]) -> Value:
        pending = [value]
        while pending:  # A chain of steps may be longer than Python's stack.
            if self._is_ready(pending[-1]):
                pending.pop()
                continue
            recipe = self._recipes[pending[-1]]
            untyped = [each for each in recipe.operands if isinstance(each, Value) and each in self._recipes]
            if missing := [each for each in untyped if not self._is_ready(each)]:
                pending += missing
            else:
                wide = {id(each): self._wide[each][0] for each in untyped}
                self._wide[pending.pop()] = recipe.step(*(wide.get(id(x), x) for x in recipe.operands)), is_open
        return self._wide[value][0]

    def _is_ready(self, value: Value) -> bool:
        return value in self._wide and self._wide[value][1]()
