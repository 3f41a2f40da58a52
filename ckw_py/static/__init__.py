"""Containers and maps whose sizes are known while a kernel is recorded."""
