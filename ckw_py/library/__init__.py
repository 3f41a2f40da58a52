"""The operators, which need no device. Each family has a folder with its Op, its configurations and its kernels."""
