"""Results that are kept for later calls, within a budget of bytes."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from ckw_py.ir.statements import flatten
from ckw_py.kernel import Kernel

Value = TypeVar("Value")

# Estimates of the memory that a step, a recorded statement, and a program that PoCL has built take.
STEP_BYTES = 4096
_STATEMENT_BYTES, _CHARACTERS_IN_STATEMENT = 1024, 64
_PROGRAM_BYTES, _BYTES_PER_CHARACTER = 256 * 1024, 20


def program_bytes(source_length: int) -> int:
    return _PROGRAM_BYTES + _BYTES_PER_CHARACTER * source_length


def kernel_bytes(kernel: Kernel) -> int:
    """Its recording, and one build."""
    statements = sum(1 for _ in flatten(kernel.body))
    return statements * _STATEMENT_BYTES + program_bytes(statements * _CHARACTERS_IN_STATEMENT)


class Kept(Generic[Value]):
    """A cache whose entries may share parts, such as kernels or weights. Each part is weighed once.

    The newest entry always stays. The others may hold `most_bytes` that it does not share, and the oldest go first.
    Unlike an LRU list, this costs a hit nothing.
    """

    def __init__(
        self, most_entries: int, most_bytes: int = 256 * 2**20, weigh: Callable[[Any], int] = kernel_bytes
    ) -> None:
        self.most_entries, self.most_bytes, self._weigh = most_entries, most_bytes, weigh
        self._values: dict[Hashable, Value] = {}
        self.get, self.values = self._values.get, self._values.values
        # Each entry's own bytes and parts, oldest first.
        self._costs: dict[Hashable, tuple[int, frozenset[Hashable]]] = {}
        self._holders: Counter[Hashable] = Counter()
        self._part_bytes: dict[Hashable, int] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, key: Hashable, value: Value, own_bytes: int, parts: Iterable[Hashable] = ()) -> Value:
        parts = frozenset(parts)
        with self._lock:
            if key in self._costs:
                self._drop(key)
            new = {part: self._weigh(part) for part in parts if part not in self._part_bytes}
            self._part_bytes |= new
            self._holders.update(parts)
            self._bytes += own_bytes + sum(new.values())
            self._costs[key], self._values[key] = (own_bytes, parts), value
            allowed = self.most_bytes + own_bytes + sum(self._part_bytes[part] for part in parts)
            while len(self._costs) > 1 and (len(self._costs) > self.most_entries or self._bytes > allowed):
                self._drop(next(iter(self._costs)))
        return value

    def renew(self, key: Hashable) -> None:
        """Make an entry the last to go, where it is dear enough to make that worth a lock."""
        with self._lock:
            if key in self._costs:
                self._costs[key] = self._costs.pop(key)

    def clear(self) -> None:
        with self._lock:
            for key in list(self._costs):
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        self._values.pop(key, None)
        own_bytes, parts = self._costs.pop(key)
        self._bytes -= own_bytes
        for part in parts:
            self._holders[part] -= 1
            if self._holders[part] <= 0:
                del self._holders[part]
                self._bytes -= self._part_bytes.pop(part, 0)
