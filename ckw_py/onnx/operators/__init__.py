"""ONNX's operators, each as a function of graph values."""

from ckw_py.onnx.operators import (
    attention,
    elementwise,
    fused,
    indexing,
    integer_products,
    packed_weights,
    patches,
    products,
    quantised_pairs,
    quantising,
    random_numbers,
    recurrent,
    reductions,
    resizing,
    selecting,
    shapes,
    spectra,
    windows,
)
from ckw_py.onnx.operators.registry import OPERATORS, Operator, find_operator

__all__ = [
    "OPERATORS", "Operator",
    "attention", "elementwise", "find_operator", "fused", "indexing", "integer_products", "packed_weights",
    "patches", "products", "quantised_pairs", "quantising", "random_numbers", "recurrent", "reductions",
    "resizing", "selecting", "shapes", "spectra", "windows",
]  # fmt: skip
