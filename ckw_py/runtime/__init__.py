"""Builds kernels and runs them with PyOpenCL."""

from ckw_py.runtime.driver.environment import default_variable

# Every kernel object would go through PyOpenCL's SQLite cache, which fails in a read-only home and which
# we have no use for. A program that imported PyOpenCL first keeps it.
with default_variable("PYOPENCL_NO_CACHE", "1"):
    from ckw_py.runtime.device import Device

__all__ = ["Device"]
