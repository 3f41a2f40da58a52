"""ONNX's operators, each as a function of graph values."""

from ckw_py.onnx.operators import elementwise, indexing, products, quantising, reductions, resizing, shapes, windows
from ckw_py.onnx.operators.registry import OPERATORS, Operator, find_operator

__all__ = [
    "OPERATORS", "Operator",
    "elementwise", "find_operator", "indexing", "products", "quantising", "reductions",
    "resizing", "shapes", "windows",
]  # fmt: skip
