"""Kernel factories. They use the public writer API alone, and never launch."""
