"""How a piece of work is named in the tuning file, and found there."""

import hashlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyopencl as cl

from ckw_py import dtypes
from ckw_py.kernel import Kernel
from ckw_py.plan import Plan
from ckw_py.runtime import winners
from ckw_py.runtime.winners import Entry, Key, key_of
from ckw_py.signature import ScalarArgument
from ckw_py.targets.target import Target

_reported: set[tuple[Path, Key]] = set()


@dataclass
class Identity:
    name: str
    # As `size_class` gives it.
    sizes: str
    # An export has only a target.
    where: cl.Device | Target
    # Gives the default's OpenCL C.
    source: Callable[[], str]
    # Tells this work from other work of the same name and size class, even once its kernel has changed.
    work: str
    file: Path

    @cached_property
    def key(self) -> Key:
        return Key(*self._setting, _digest(self.source()))

    def entry(self, settings: Any, seconds: float) -> Entry:
        found = {"settings": settings, "microseconds": round(seconds * 1e6, 1), "work": _digest(self.work)}
        return self.key._asdict() | found

    def stored(self, warn_if_missing: bool) -> Entry | None:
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

    @property
    def _setting(self) -> tuple[str, str, str, str]:
        if isinstance(self.where, Target):
            return self.name.strip(), self.sizes, self.where.name, ""
        return self.name.strip(), self.sizes, *device_and_driver(self.where)


def device_and_driver(device: cl.Device) -> tuple[str, str]:
    return device.name.strip(), f"{device.platform.name} {device.driver_version}".strip()


def accesses_of(work: Kernel | Plan) -> dict[str, str]:
    """For each argument in declared order: "input", "output", "inout" or "scalar"."""
    declared = work.arguments if isinstance(work, Kernel) else work.operands
    return {each.name: "scalar" if isinstance(each, ScalarArgument) else each.access for each in declared}


def size_class(work: Kernel | Plan, arguments: Mapping[str, Any]) -> str:
    """Each extent, rounded up to a power of two. Outputs count only if nothing is read.

    `arguments` are those of one call by name, or anything with their `dtype` and `shape`.
    """
    passed = {name: access for name, access in accesses_of(work).items() if hasattr(arguments.get(name), "shape")}
    read = [name for name, access in passed.items() if access in ("input", "inout")]
    counted = read or [name for name, access in passed.items() if access == "output"]
    parts = []
    for name in counted:
        array = arguments[name]
        extents = "x".join(str(rounded_up(int(n))) for n in array.shape)
        parts.append(f"{name} {dtypes.BY_NUMPY.get(array.dtype, array.dtype)}[{extents}]")
    return ", ".join(parts)


def rounded_up(extent: int) -> int:
    return extent and 1 << (extent - 1).bit_length()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
