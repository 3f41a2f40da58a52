"""Finds, on any device, the faults that would break a kernel on a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ckw_py.testing.report import CheckError

if TYPE_CHECKING:
    from ckw_py.testing.checking import check
    from ckw_py.testing.simulator import oclgrind

__all__ = ["CheckError", "check", "oclgrind"]

_MODULES = {"check": "checking", "oclgrind": "simulator"}


def __getattr__(name: str) -> Any:
    # Every pytest run loads the plugin, and with it this package, so PyOpenCL is imported only when it is needed.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("ckw_py.runtime")  # It sets PyOpenCL up, so it has to be the first to import it.
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
