"""Builds kernels and runs them with PyOpenCL."""

from ckw_py.runtime.device import Device

__all__ = ["Device"]
