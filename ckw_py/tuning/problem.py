"""One piece of work with its candidates, and how it is named in the tuning file."""

import hashlib
import warnings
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
from ckw_py.signature import ScalarArgument
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.tuning import winners
from ckw_py.tuning.winners import Key, key_of
from ckw_py.writer.memory.edge import Edge

_reported: set[tuple[Path, Key]] = set()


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

    @property
    def device(self) -> Device:
        assert isinstance(self.where, Device)
        return self.where

    @property
    def accesses(self) -> dict[str, str]:
        """For each argument in declared order: "input", "output", "inout" or "scalar"."""
        declared = self.default.arguments if isinstance(self.default, Kernel) else self.default.operands
        return {each.name: "scalar" if isinstance(each, ScalarArgument) else each.access for each in declared}

    @cached_property
    def sizes(self) -> str:
        """The size class: each extent, rounded up to a power of two. Outputs count only if nothing is read."""
        passed = {name: access for name, access in self.accesses.items() if hasattr(self.arguments.get(name), "shape")}
        read = [name for name, access in passed.items() if access in ("input", "inout")]
        parts = []
        for name in read or [name for name, access in passed.items() if access == "output"]:
            array = self.arguments[name]
            extents = "x".join(str(rounded_up(int(n))) for n in array.shape)
            parts.append(f"{name} {dtypes.BY_NUMPY.get(array.dtype, array.dtype)}[{extents}]")
        return ", ".join(parts)

    @cached_property
    def key(self) -> Key:
        kernels = [self.default] if isinstance(self.default, Kernel) else [step.kernel for step in self.default.steps]
        target = self.where if isinstance(self.where, Target) else self.where.target
        return Key(*self._setting, _digest("".join(kernel.emit(target) for kernel in kernels)))

    def entry(self, winner: Any, seconds: float) -> winners.Entry:
        found = {"settings": as_data(winner), "microseconds": round(seconds * 1e6, 1), "work": _digest(self.work)}
        return self.key._asdict() | found

    @property
    def _setting(self) -> tuple[str, str, str, str]:
        if isinstance(self.where, Target):
            return self.default.name.strip(), self.sizes, self.where.name, ""
        device = self.where.queue.device
        driver = f"{device.platform.name} {device.driver_version}"
        return self.default.name.strip(), self.sizes, device.name.strip(), driver.strip()

    def stored(self, warn_if_missing: bool) -> winners.Entry | None:
        """For a target, the winner of any device that had the same source, and first that of its own name."""
        setting = self._setting[: 2 if isinstance(self.where, Target) else 4]
        # The source is the slow part of the key, so it is emitted only if some entry matches the rest.
        near = [each for each in winners.entries(self.file, warn_if_missing) if key_of(each)[: len(setting)] == setting]
        if same := [each for each in near if key_of(each).source == self.key.source]:
            return min(same, key=lambda each: key_of(each).device != self.key.device)
        for each in near:
            is_ours = each.get("work") in (None, _digest(self.work)) and key_of(each).device == self.key.device
            if is_ours and (self.file, key_of(each)) not in _reported:
                _reported.add((self.file, key_of(each)))
                warnings.warn(
                    f"the kernel of {each['name']} ({each['sizes']}) has changed since its winner in {self.file} was "
                    "found, so the default is used; search again",
                    stacklevel=2,
                )
        return None

    def named(self, settings: Any) -> list[Any]:
        """The candidate that is written so in the file, if there is one."""
        return [each for each in self.candidates() if as_data(each) == settings][:1]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def rounded_up(extent: int) -> int:
    return extent and 1 << (extent - 1).bit_length()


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
