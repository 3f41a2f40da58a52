"""Text that generated code calls into: helpers in OpenCL C, and the C launcher."""
