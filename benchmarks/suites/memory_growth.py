"""How much memory 100,000 operator calls over 1,000 shapes add, once each shape has been seen. It needs Linux."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyopencl.array

import ckw_py as ckw
from benchmarks.harness import OURS, Bench, Row

_CALLS = 100_000


def run(bench: Bench) -> Iterator[Row]:
    queue = bench.device.queue
    whole = pyopencl.array.to_device(queue, np.ones((64, 64), np.float32))
    pairs = [(whole[:m, :9], whole[:9, :n]) for m in range(17, 57) for n in range(33, 58)]

    def call_each() -> None:
        for a, b in pairs:
            ckw.ops.relu(ckw.ops.matmul(a, b, device=bench.device), device=bench.device)
        queue.finish()

    call_each()
    call_each()
    before, start = _bytes_in_use(bench), time.perf_counter()
    for _ in range(_CALLS // (2 * len(pairs))):
        call_each()
    seconds = (time.perf_counter() - start) / _CALLS
    host, device = (now - then for now, then in zip(_bytes_in_use(bench), before, strict=True))
    growth = f"{host / 1e6:.1f} MB on the host" + f" and {device / 1e6:.1f} MB on the device" * bench.on_gpu
    yield Row(f"{_CALLS:,} calls over {len(pairs):,} shapes add {growth}", {OURS: seconds}, goal="flat")


def _bytes_in_use(bench: Bench) -> tuple[int, int]:
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    if not bench.on_gpu:
        return host, 0
    import torch

    free, total = torch.cuda.mem_get_info()
    return host, total - free
