"""Chooses block sizes, pieces and launches for a target and a size class."""
