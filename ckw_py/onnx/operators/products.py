"""Matrix products."""

import math
import re
import string

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, common_shape, constant, positions, widest_float
from ckw_py.onnx.operators.quantised_pairs import matmul_of_levels
from ckw_py.onnx.operators.registry import operator


@operator("MatMul", folds=False)
def matmul(a: Value, b: Value) -> Value:
    return matmul_of_levels(a, b) or calls.matmul(a, b).astype(a.dtype)


@operator("Gemm", folds=False)
def gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    product = matmul_of_levels(a, b, bool(transA), bool(transB))
    product = product or matmul(a.swap() if transA and a.rank > 1 else a, b.swap() if transB else b)
    are_whole = float(alpha).is_integer() and float(beta).is_integer()
    dtype = a.dtype if a.dtype.kind == "f" or are_whole else widest_float()
    result = product.astype(dtype) if alpha == 1 else product.astype(dtype) * alpha
    if c and beta:
        c.broadcast_to(product.shape)  # Refuses one that is larger than the product.
        result += c.astype(dtype) if beta == 1 else c.astype(dtype) * beta
    return result.astype(a.dtype)


# ONNX's own definition fails for a batch of one.
@operator("AffineGrid", settings=["size"], folds=False)
def affine_grid(theta: Value, size: list[int], *, align_corners: int = 0) -> Value:
    batch, _, *extents = size
    shape, real = tuple(extents), dtypes.compute_type(theta.dtype)
    places = [(2 * positions(shape, axis) + 1 - n).astype(real) for axis, n in enumerate(shape)]
    lines = [(x / (n - 1) if n > 1 else x - 1) if align_corners else x / n for x, n in zip(places, shape, strict=True)]
    columns = [x.broadcast_to(shape).reshape(math.prod(shape), 1) for x in (*lines[::-1], constant(1, real))]
    return matmul(calls.concat(columns, 1).astype(theta.dtype), theta.swap()).reshape(batch, *shape, len(shape))


@operator("Einsum", folds=False)
def einsum(*operands: Value, equation: str) -> Value:
    """From left to right, one batched product for each further operand."""
    terms, wanted = _parse(equation, operands)
    (x, labels), *rest = (_diagonal(*each) for each in zip(operands, terms, strict=True))
    for number, (y, others) in enumerate(rest, 1):
        kept = wanted + "".join(later for _, later in rest[number:])
        (x, labels), (y, others) = _summed(x, labels, kept + others), _summed(y, others, kept + labels)
        batch, inner = ([c for c in labels if c in others and (c in kept) == stays] for stays in (True, False))
        rows, columns = [c for c in labels if c not in others], [c for c in others if c not in labels]
        x, y = (
            x.transpose(*map(labels.index, batch + rows + inner)),
            y.transpose(*map(others.index, batch + inner + columns)),
        )
        first, middle = len(batch), len(batch) + len(inner)
        heights, widths = x.shape[first : first + len(rows)], y.shape[middle:]
        depths = common_shape(x.shape[first + len(rows) :], y.shape[first:middle])
        x = x.broadcast_to((*x.shape[:first], *heights, *depths)).reshape(
            *x.shape[:first], *map(math.prod, (heights, depths))
        )
        y = y.broadcast_to((*y.shape[:first], *depths, *widths)).reshape(
            *y.shape[:first], *map(math.prod, (depths, widths))
        )
        product = matmul(x, y)
        x, labels = product.reshape(*product.shape[:first], *heights, *widths), "".join(batch + rows + columns)
    x, labels = _summed(x, labels, wanted)
    return x.transpose(*map(labels.index, wanted))


def _parse(equation: str, operands: tuple[Value, ...]) -> tuple[list[str], str]:
    """A label for each axis of each operand and of the result. Digits and signs stand for those of an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    wrong = ArgumentError(f"{equation!r} does not fit operands of shapes {[each.shape for each in operands]}")
    if len(terms) != len(operands) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*terms, right)):
        raise wrong
    counts = [x.rank - len(term) + 3 if "..." in term else 0 for x, term in zip(operands, terms, strict=True)]
    hidden = (string.digits + string.punctuation)[: max(counts)]
    terms = [term.replace("...", hidden[len(hidden) - count :]) for term, count in zip(terms, counts, strict=True)]
    once = "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted = right.replace("...", hidden) if arrow else hidden + once
    ranks_fit = all(len(term) == x.rank for x, term in zip(operands, terms, strict=True))
    if not ranks_fit or len(set(wanted) & set("".join(terms))) != len(wanted):
        raise wrong
    return terms, wanted


def _diagonal(x: Value, labels: str) -> tuple[Value, str]:
    while label := next((each for each in labels if labels.count(each) > 1), ""):
        pair = labels.index(label), labels.rindex(label)
        others = [axis for axis in range(x.rank) if axis not in pair]
        x, extent = x.transpose(*others, *pair), x.shape[pair[0]]
        x = x.reshape(*x.shape[:-2], extent * extent).part(-1, 0, None, extent + 1)
        labels = "".join(labels[axis] for axis in others) + label
    return x, labels


def _summed(x: Value, labels: str, kept: str) -> tuple[Value, str]:
    if not (axes := [axis for axis, label in enumerate(labels) if label not in kept]):
        return x, labels
    shape = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    return calls.reduce("sum", x, axes).astype(x.dtype).reshape(*shape), "".join(c for c in labels if c in kept)
