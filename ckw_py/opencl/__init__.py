"""Emits the IR as OpenCL C, for one target and variant."""
