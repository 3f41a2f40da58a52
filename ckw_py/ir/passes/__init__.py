"""Analyses and rewritings of a kernel's statements."""
