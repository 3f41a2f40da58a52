"""Bounds on a recording. They lie far above real use, and keep a runaway kernel from hanging a compiler."""

from ckw_py.errors import AuthorError, LimitError

TILE_REGISTERS = 4096
STATEMENTS = 200_000
NESTING = 64
RANK = 32


class RecordingLimitError(AuthorError, LimitError):
    """A limit that was passed while recording."""


def enforce(what: str, amount: int, limit: int, fix: str) -> None:
    if amount > limit:
        raise RecordingLimitError(f"too much: {amount} {what}, where the limit is {limit}; {fix}")
