"""Settings for libraries that read the environment once, as they start."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set a variable that the user has not set, and take it back so that child processes do not inherit it."""
    unset = name not in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if unset:
            os.environ.pop(name, None)
