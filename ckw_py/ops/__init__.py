"""Ready operators with NumPy's meaning, made of kernels that the public writer API generates.

NumPy arrays in give a NumPy array out. Device arrays in give one out, with no copy and no wait.
"""

from ckw_py.ops._attention import attention
from ckw_py.ops._matmul import matmul

__all__ = ["attention", "matmul"]
