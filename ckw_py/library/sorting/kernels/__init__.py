"""Kernel factories, which use the public API alone."""
