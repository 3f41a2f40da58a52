"""Ready operators with NumPy's meaning, made of kernels that the public writer API generates.

NumPy arrays in give a NumPy array out. Device arrays in give one out, with no copy and no wait.
"""

from ckw_py.ops._activations import elu, gelu, hard_sigmoid, hard_swish, leaky_relu, relu, sigmoid, silu, softplus, tanh
from ckw_py.ops._attention import attention
from ckw_py.ops._convolution import conv2d, conv_transpose2d
from ckw_py.ops._elementwise import cast, copy, elementwise, transpose
from ckw_py.ops._matmul import matmul
from ckw_py.ops._pooling import avg_pool2d, max_pool2d

__all__ = [
    "attention",
    "avg_pool2d",
    "cast",
    "conv2d",
    "conv_transpose2d",
    "copy",
    "elementwise",
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "matmul",
    "max_pool2d",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
    "transpose",
]
