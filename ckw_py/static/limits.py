"""The bound on a static container, and the error for any limit that is passed while recording."""

from ckw_py.errors import AuthorError, LimitError

ITEMS = 2**20


class RecordingLimitError(AuthorError, LimitError):
    """A limit that was passed while recording."""


def enforce(what: str, amount: int, limit: int, fix: str) -> None:
    if amount > limit:
        raise RecordingLimitError(f"too much: {amount} {what}, where the limit is {limit}; {fix}")


def check_items(count: int) -> int:
    enforce("items in a static container or a sequence", count, ITEMS, "keep large data in a tensor")
    return count
