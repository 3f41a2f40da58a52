"""Time spent on the host: recording a kernel, launching one, and a first call with no cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks.harness import OURS, Bench, Row
from samples.quickstart import matmul

_FIRST_CALL = """
import time, numpy as np, ckw_py as ckw
device, a = ckw.Device.default(), np.ones((4096, 4096) if {on_gpu} else (256, 256), np.float16)
start = time.perf_counter()
assert ckw.ops.matmul(a, a, device=device)[-1, -1] == len(a)
print(time.perf_counter() - start)
"""


def run(bench: Bench) -> Iterator[Row]:
    for tile, goal in (((4, 8, 4), "20 ms"), ((40, 8, 4), ""), ((400, 8, 4), "")):
        lines = len(matmul(*tile).source.splitlines())
        timer = timeit.Timer(lambda tile=tile: matmul(*tile).source, setup="gc.enable()")
        seconds = statistics.median(timer.repeat(bench.rounds, number=1))
        yield Row(f"recording and emitting the quickstart's matmul, {lines} lines", {OURS: seconds}, goal=goal)
    yield _launch(bench)
    with tempfile.TemporaryDirectory() as cache:
        cold = os.environ | {"CKW_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        script = _FIRST_CALL.format(on_gpu=bench.on_gpu)
        seconds = float(subprocess.check_output([sys.executable, "-c", script], env=cold))
    yield Row("first f16 matmul, with no cache", {OURS: seconds}, goal="3 s" if bench.on_gpu else "")


def _launch(bench: Bench) -> Row:
    queue = bench.device.queue
    arrays = [pyopencl.array.to_device(queue, np.ones((4, 4), np.float32)) for _ in "abc"]
    bound = bench.device.compile(matmul()).bind(*arrays)
    bound()
    # The very same kernel object, with its arguments already set, is the least that PyOpenCL can do.
    (command,) = bound._schedule.commands
    (launch,) = getattr(command, "calls", [command])
    kernel, items, group = launch.function.kernel, launch.items, launch.group
    calls = {OURS: bound, "bare PyOpenCL": lambda: cl.enqueue_nd_range_kernel(queue, kernel, items, group)}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5 * bench.rounds):
        for name, call in calls.items():
            times[name].append(bench.opencl.host_seconds(call, 200))
    seconds = {name: statistics.median(each) for name, each in times.items()}
    return Row("host time of a bound launch", seconds, goal="5 µs more")
