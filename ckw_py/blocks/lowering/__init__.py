"""Carries out a schedule by driving a KernelWriter."""
