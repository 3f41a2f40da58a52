"""Checks, times and tunes one workload. This runs in a child process, which a driver may crash."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ckw_py import comparison, dtypes, progress
from ckw_py.cli.survey.workloads import Example, Workload
from ckw_py.ops import QuantisedWeights
from ckw_py.runtime import Device, bench, mirror, winners
from ckw_py.tuning.searching import Search
from ckw_py.tuning.trials import first_difference

# The device holds the arguments, the tuner's copies, results and temporaries. On a phone NumPy's share its memory.
_MEMORY_PER_ARGUMENT_BYTE = 24
# Against exact results, where the tuner's tolerances are between two kernels that round their operands alike.
_TOLERANCE_FACTOR = 4


class Progress(NamedTuple):
    # The place of the example in its workload.
    number: int
    stage: str
    share: float = 0


class Finding(NamedTuple):
    """What is known of one example so far. A later one replaces it."""

    number: int
    # "ok", "wrong", "failed", "crashed", "hung" or "skipped".
    outcome: str
    problem: str | None = None
    seconds: float | None = None
    tuned_seconds: float | None = None
    entries: tuple[winners.Entry, ...] = ()
    # Candidates that gave another result than the default, each with its settings. They show a fault too.
    wrong_candidates: tuple[dict[str, Any], ...] = ()
    is_final: bool = True


Send = Callable[[Progress | Finding], object]


def measure(workload: Workload, longest_call: float, folder: Path, send: Send) -> None:
    """Goes up the sizes while they suit the device. An example that fails ends it."""
    progress.hide()
    seconds_per_effort = 0.0
    for number, example in enumerate(workload.examples):
        try:
            device = Device.default()
            if reason := _too_large(device, workload, example, seconds_per_effort * example.effort, longest_call):
                send(Finding(number, "skipped", reason))
                continue
            # A file of its own, so that the first time is the default's and no winner is kept before it is checked.
            with winners.editing(file := folder / f"{workload.name}-{number}.json"):
                winners.use_file(file)
            finding = _measure_example(device, workload, number, file, send)
        except Exception as error:
            finding = Finding(number, "failed", f"{type(error).__name__}: {error}")
        send(finding)
        if finding.outcome != "ok" or finding.seconds is None:
            return
        seconds_per_effort = finding.seconds / example.effort


def _too_large(device: Device, workload: Workload, example: Example, seconds: float, longest_call: float) -> str | None:
    sizes, limits = [prod(shape) * np.dtype(workload.dtype).itemsize for shape in example.shapes], device.queue.device
    if _MEMORY_PER_ARGUMENT_BYTE * sum(sizes) > limits.global_mem_size or 2 * max(sizes) > limits.max_mem_alloc_size:
        return "too large for the device's memory"
    return f"a call would take over {longest_call:g} s" if seconds > longest_call else None


def _measure_example(device: Device, workload: Workload, number: int, file: Path, send: Send) -> Finding:
    send(Progress(number, "checking"))
    example, random = workload.examples[number], np.random.default_rng(0)
    function, arguments, expected = example.make(
        *(random.standard_normal(shape, np.float32).astype(workload.dtype) for shape in example.shapes)
    )
    sent = [
        x.to_device(device) if isinstance(x, QuantisedWeights) else mirror.to_device(device.queue, x) for x in arguments
    ]
    rtol = _TOLERANCE_FACTOR * comparison.tolerance(dtypes.as_dtype(workload.dtype), None)

    def call() -> Any:
        return function(*sent)

    def mistake() -> str | None:
        return first_difference({"out": mirror.to_host(device.queue, call())}, {"out": expected}, rtol)

    if problem := mistake():
        return Finding(number, "wrong", problem)
    seconds = bench(call, warmup=0, duration=0.05, min_runs=3).seconds
    send(found := Finding(number, "ok", seconds=seconds, is_final=False))

    send(Progress(number, "tuning"))
    with Search(False, on_trial=lambda n, count: send(Progress(number, "tuning", n / count))).running() as reports:
        call()
    if not reports:  # The operator has one kernel for this work.
        return found._replace(is_final=True)
    if problem := mistake():
        return Finding(number, "wrong", f"once tuned, {problem}", seconds)
    (report,) = reports
    trials = report.trials
    return Finding(
        number,
        "ok",
        # These two were timed in turns, so they compare better.
        seconds=trials[0].seconds or seconds,
        tuned_seconds=next(each.seconds for each in trials if each.settings == report.winner),
        entries=tuple(winners.read(file)["winners"]),
        wrong_candidates=tuple(
            {"settings": each.settings, "problem": each.problem}
            for each in trials
            if (each.problem or "").startswith("wrong")
        ),
    )
