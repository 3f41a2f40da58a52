"""The host's time for a repeated call of an operator on small device arrays."""

import statistics
from collections.abc import Callable, Iterator

import numpy as np
import pyopencl.array

from benchmarks.harness import OURS, Bench, Row
from ckw_py import ops

CALLS = 100


def run(bench: Bench) -> Iterator[Row]:
    values = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    x, row = (pyopencl.array.to_device(bench.device.queue, each) for each in (values, values[0]))
    operators = {
        "gelu": lambda out: ops.gelu(x, out=out),
        "sum": lambda out: ops.sum(x, 1, out=out),
        "softmax": lambda out: ops.softmax(x, out=out),
        "layer_norm": lambda out: ops.layer_norm(x, row, row, out=out),
        "matmul": lambda out: ops.matmul(x, x, out=out),
    }
    for name, operator in operators.items():
        for words, out in (("given", operator(None)), ("allocated", None)):
            yield Row(f"host time of {name}, output {words}", {OURS: _seconds(bench, operator, out)}, goal="30 µs")


def _seconds(bench: Bench, operator: Callable[[object], object], out: object) -> float:
    times = [bench.opencl.host_seconds(lambda: operator(out), CALLS) for _ in range(bench.rounds + 1)]
    return statistics.median(times[1:])
