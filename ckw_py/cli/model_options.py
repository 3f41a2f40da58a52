"""Reads `--shape`, `--dim` and `--carry`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ckw_py.errors import ArgumentError

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_LONGEST_FORMULA = 200


def read_shapes(given: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in given:
        if not (match := re.fullmatch(r"(.+)=(\d+(?:[x,]\d+)*|)", text, re.DOTALL)):
            raise ArgumentError(f"--shape {text!r} must be an input's name and its extents, as in image=1x3x224x224")
        if match[1] in shapes:
            raise ArgumentError(f"--shape is given twice for {match[1]!r}")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2])))
    return shapes


def read_dims(given: list[str]) -> dict[str, Any]:
    dims: dict[str, Any] = {}
    names = {text.rpartition("=")[0] for text in given} - {""}
    for text in given:
        name, _, values = text.rpartition("=")
        if name in dims:
            raise ArgumentError(f"--dim is given twice for {name!r}")
        if name and (ends := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})", values)):
            dims[name] = range(int(ends[1]), int(ends[2]) + 1)
        elif name and re.fullmatch(r"\d{1,18}(,\d{1,18})*", values):
            dims[name] = list(map(int, values.split(",")))
        elif name and (formula := _formula(values, names - {name})):
            dims[name] = formula
        else:
            raise ArgumentError(
                f"--dim {text!r} must be a dim and its values, as in tokens=1..512, batch=1,8 or total=past+tokens"
            )
    return dims


def read_carry(given: list[str]) -> dict[str, str]:
    carry = {}
    for text in given:
        output, _, name = text.partition("=")
        if not output or not name:
            raise ArgumentError(
                f"--carry {text!r} must be an output and the input that it feeds, as in 'present*=past*'"
            )
        if output in carry:
            raise ArgumentError(f"--carry is given twice for {output!r}")
        carry[output] = name
    return carry


def _formula(text: str, names: set[str]) -> Callable[[Mapping[str, int]], int] | None:
    """The `names` of dims need not be identifiers, as `x[1]` and `seq-len` are not."""
    aliases = {name: f"_dim_{n}" for n, name in enumerate(sorted(names, key=len, reverse=True)) if not name.isdigit()}
    pattern = rf"(?<!\w)(?:{'|'.join(map(re.escape, aliases))})(?!\w)"
    plain = re.sub(pattern, lambda match: aliases[match[0]], text) if aliases else text
    try:
        tree = ast.parse(plain.strip(), mode="eval").body if len(text) <= _LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
    allowed = ast.BinOp, ast.Name, ast.Load, *_OPERATORS
    if tree and all(isinstance(x, allowed) or type(getattr(x, "value", None)) is int for x in ast.walk(tree)):
        originals = {alias: name for name, alias in aliases.items()}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = originals.get(node.id, node.id)
        return partial(_value, text, tree)
    return None


def _value(text: str, node: ast.expr, dims: Mapping[str, int]) -> Any:
    if isinstance(node, ast.BinOp):
        try:
            return _OPERATORS[type(node.op)](_value(text, node.left, dims), _value(text, node.right, dims))
        except ZeroDivisionError:
            raise ArgumentError(f"the formula {text!r} divides by 0") from None
    if isinstance(node, ast.Name) and node.id not in dims:
        raise ArgumentError(f"the formula {text!r} needs {node.id!r}, but the dims with values are {list(dims)}")
    return dims[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
