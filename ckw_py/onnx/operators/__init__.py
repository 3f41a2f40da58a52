"""ONNX's operators, each as a function of graph values."""

from ckw_py.onnx.operators import elementwise, indexing, pictures, products, quantising, reductions, shapes
from ckw_py.onnx.operators.registry import OPERATORS, Operator

__all__ = [
    "OPERATORS", "Operator",
    "elementwise", "indexing", "pictures", "products", "quantising", "reductions", "shapes",
]  # fmt: skip
