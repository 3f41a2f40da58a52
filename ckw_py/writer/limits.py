"""Bounds on a recording. They lie far above real use, and keep a runaway kernel from hanging a compiler."""

from ckw_py.static.limits import RecordingLimitError, enforce

__all__ = ["RecordingLimitError", "enforce"]

TILE_REGISTERS = 4096
STATEMENTS = 200_000
NESTING = 64
UNROLL = 1024
RANK = 32
# Of arrays in each work-item. A CPU keeps them on a thread's stack.
PRIVATE_BYTES = {"cpu": 2**22, "gpu": 2**16}
