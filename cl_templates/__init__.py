"""OpenCL text that generated kernels call into: numeric helpers and PTX wrappers."""
