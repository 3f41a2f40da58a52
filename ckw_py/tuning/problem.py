"""One piece of work with its candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.kernel import Kernel
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.runtime.identity import Identity, accesses_of, size_class
from ckw_py.runtime.winners import Entry, Key
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.writer.memory.edge import Edge


@dataclass
class Problem:
    # An export has only a target.
    where: Device | Target
    # What runs when nothing is stored.
    default: Kernel | Plan
    # The arguments of one call by name, or anything with their `dtype` and `shape`.
    arguments: dict[str, Any]
    # The default comes before any other that fits.
    candidates: Callable[[], Sequence[Any]]
    build: Callable[[Any], Kernel | Plan]
    file: Path
    # Tells this work from other work of the same name and size class, even once its kernel has changed.
    work: str
    reference: Callable[..., Any] | None = None
    rtol: float | None = None
    # Gives the OpenCL C that stands for the default, where that changes with the sizes.
    source: Callable[[], str] | None = None
    # Whether the call goes ahead if no candidate is left.
    is_optional: bool = False

    @property
    def device(self) -> Device:
        assert isinstance(self.where, Device)
        return self.where

    @property
    def accesses(self) -> dict[str, str]:
        """For each argument in declared order: "input", "output", "inout" or "scalar"."""
        return accesses_of(self.default)

    @cached_property
    def identity(self) -> Identity:
        where = self.where if isinstance(self.where, Target) else self.where.queue.device
        sizes = size_class(self.default, self.arguments)
        return Identity(self.default.name, sizes, where, self.source or self._emit, self.work, self.file)

    @property
    def key(self) -> Key:
        return self.identity.key

    def stored(self, warn_if_missing: bool) -> Entry | None:
        return self.identity.stored(warn_if_missing)

    def _emit(self) -> str:
        kernels = [self.default] if isinstance(self.default, Kernel) else [step.kernel for step in self.default.steps]
        target = self.where if isinstance(self.where, Target) else self.where.target
        return "".join(kernel.emit(target) for kernel in kernels)

    def named(self, settings: Any) -> list[Any]:
        """The candidate that is written so in the file, if there is one."""
        return [each for each in self.candidates() if as_data(each) == settings][:1]


def as_data(settings: Any) -> Any:
    """A candidate as JSON holds it. It is only ever compared, never turned back."""
    if isinstance(settings, np.generic):
        settings = settings.item()
    if settings is None or isinstance(settings, int | str) or (isinstance(settings, float) and np.isfinite(settings)):
        return settings
    # The fields of our own classes are private, so those go by their repr.
    if is_dataclass(settings) and not isinstance(settings, type | dtypes.DType | Edge | Layout):
        settings = {field.name: getattr(settings, field.name) for field in fields(settings)}
    elif isinstance(settings, tuple) and hasattr(settings, "_asdict"):
        settings = settings._asdict()
    if isinstance(settings, dict):
        return {str(name): as_data(value) for name, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [as_data(each) for each in settings]
    return getattr(settings, "__qualname__", None) or repr(settings)
