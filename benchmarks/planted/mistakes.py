"""Makes every variant of a kernel's function that has one ordinary mistake in it."""

import ast
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import NamedTuple

_ACCESSES = {"load": 0, "store": 0, "valid": 0, "stage": 0, "atomic": 1}
_LOOSER = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}


class Mistake(NamedTuple):
    kind: str
    line: int
    code: str
    function: Callable


def planted_in(function: Callable) -> Iterator[Mistake]:
    lines, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse("".join(lines)), first - 1)
    for number, node in enumerate(ast.walk(tree)):
        for kind, code in _variants(node):
            changed = copy.deepcopy(tree)
            _Replace(list(ast.walk(changed))[number], code).visit(changed)
            names = dict(function.__globals__)
            exec(compile(ast.fix_missing_locations(changed), function.__code__.co_filename, "exec"), names)
            yield Mistake(kind, node.lineno, code, names[function.__name__])


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, code: str) -> None:
        self._old, (self._new,) = old, ast.parse(code).body
        ast.increment_lineno(self._new, old.lineno - 1)

    def visit(self, node: ast.AST) -> ast.AST:
        if node is self._old:
            return self._new if isinstance(node, ast.stmt) else self._new.value
        return self.generic_visit(node)


def _variants(node: ast.AST) -> Iterator[tuple[str, str]]:
    match node:
        case ast.AugAssign(target, _, value):
            yield "= for +=", f"{ast.unparse(target)}[...] = {ast.unparse(value)}"
        case ast.Expr(ast.Call(ast.Attribute(acc, "mma"), [left, right])):
            name = ast.unparse(acc)
            yield "= for +=", f"if True: {name}[...] = 0; {name}.mma({ast.unparse(left)}, {ast.unparse(right)})"
        case ast.Expr(ast.Call(ast.Attribute(_, "barrier"))):
            yield "dropped barrier", "pass"
        case ast.Compare(left, [operator], right) if type(operator) in _LOOSER:
            yield "bound off by one", ast.unparse(ast.Compare(left, [_LOOSER[type(operator)]()], right))
        case ast.Attribute(ast.Attribute(_, "Edge"), "CLAMP"):
            yield "wrong fill", "ckw.Edge.fill(0)"
        case ast.Call(ast.Attribute(_, method)):
            yield from _call_variants(node, method)


def _call_variants(call: ast.Call, method: str) -> Iterator[tuple[str, str]]:
    def with_argument(position: int, code: str) -> str:
        arguments = [*call.args[:position], ast.parse(code, mode="eval").body, *call.args[position + 1 :]]
        return ast.unparse(ast.Call(call.func, arguments, call.keywords))

    texts = list(map(ast.unparse, call.args))
    for keyword in call.keywords:
        if keyword.arg in ("mask", "init"):
            others = [each for each in call.keywords if each is not keyword]
            yield f"dropped {keyword.arg}", ast.unparse(ast.Call(call.func, call.args, others))
    if method in ("fill", "var") and isinstance(call.args[0], ast.Constant | ast.UnaryOp | ast.Attribute):
        yield "wrong fill", with_argument(0, "1" if texts[0] in ("0", "0.0") else "0")
    if method == "range":
        for position, text in enumerate(texts[:2]):
            yield from (("bound off by one", with_argument(position, f"{text} {sign} 1")) for sign in "+-")
    if method in _ACCESSES:
        position = _ACCESSES[method]
        origin = call.args[position]
        parts = list(map(ast.unparse, origin.elts)) if isinstance(origin, ast.Tuple) else [texts[position]]
        for axis in range(len(parts)):
            for sign in "+-":
                moved = [f"({part}) {sign} 1" if at == axis else part for at, part in enumerate(parts)]
                yield "index off by one", with_argument(position, ", ".join(moved))
        if len(parts) > 1:
            yield "swapped axes", with_argument(position, ", ".join([*parts[:-2], parts[-1], parts[-2]]))
