"""Finds the fastest of several kernels for the same work, and remembers it. Nothing searches unless it is asked to."""

from ckw_py.runtime.winners import use_file
from ckw_py.tuning.searching import search
from ckw_py.tuning.tunable import Tunable

__all__ = ["Tunable", "search", "use_file"]
