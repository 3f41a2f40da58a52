"""Ready operators with NumPy's meaning, made of kernels that the public writer API generates.

NumPy arrays in give a NumPy array out. Device arrays in give one out, with no copy and no wait.
"""

from ckw_py.ops._activations import elu, gelu, hard_sigmoid, hard_swish, leaky_relu, relu, sigmoid, silu, softplus, tanh
from ckw_py.ops._attention import attention
from ckw_py.ops._convolution import avg_pool2d, conv2d, conv_transpose2d, max_pool2d
from ckw_py.ops._elementwise import cast, copy, elementwise, transpose
from ckw_py.ops._indexing import concat, gather, pad
from ckw_py.ops._matmul import matmul, quantised_matmul
from ckw_py.ops._normalising import layer_norm, rms_norm, softmax
from ckw_py.ops._ordering import argsort, sort, topk
from ckw_py.ops._quantise import dequantise, quantise
from ckw_py.ops._reductions import argmax, argmin, cumsum, max, mean, min, prod, sum
from ckw_py.ops._resize import resize
from ckw_py.ops.quantised_weights import QuantisedWeights

__all__ = [
    "QuantisedWeights",
    "argmax",
    "argmin",
    "argsort",
    "attention",
    "avg_pool2d",
    "cast",
    "concat",
    "conv2d",
    "conv_transpose2d",
    "copy",
    "cumsum",
    "dequantise",
    "elementwise",
    "elu",
    "gather",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "layer_norm",
    "leaky_relu",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "pad",
    "prod",
    "quantise",
    "quantised_matmul",
    "relu",
    "resize",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sort",
    "sum",
    "tanh",
    "topk",
    "transpose",
]
