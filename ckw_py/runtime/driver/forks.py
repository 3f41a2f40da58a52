"""A forked child has its parent's drivers but none of their threads, so its work would wait for ever."""

import os
from typing import NoReturn

from ckw_py.errors import DeviceError

_first_user: int | None = None


def refuse() -> NoReturn:
    raise DeviceError(
        "OpenCL cannot be used in a process that was forked after its parent had listed or used a device; start it "
        'with spawn, as in multiprocessing.get_context("spawn"), or fork before the first use'
    )


def claim_drivers() -> None:
    """Call this before any use of a driver. Only the first process to do so may go on."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        refuse()
