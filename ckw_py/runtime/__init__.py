"""Builds kernels and runs them with PyOpenCL."""

from ckw_py.runtime.device import Device
from ckw_py.runtime.timing import bench

__all__ = ["Device", "bench"]
