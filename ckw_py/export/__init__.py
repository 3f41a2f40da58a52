"""Writes kernels as OpenCL and C for programs that have no Python, and loads them back. It needs no device."""

from ckw_py.export.kernels import load, write

__all__ = ["load", "write"]
