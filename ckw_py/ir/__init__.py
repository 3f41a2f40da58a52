"""A small, typed, immutable statement tree over scalars and vectors, and the passes over it."""
