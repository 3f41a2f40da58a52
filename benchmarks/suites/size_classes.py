"""MiniLM at a length that it has not met, within a size class that it has."""

import statistics
import time
from collections.abc import Iterator

import ckw_py as ckw
from benchmarks import networks
from benchmarks.harness import OURS, Bench, Row


def run(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:  # The published weights need a download.
        return
    prepared = ckw.onnx.prepare(networks.minilm_path(), bench.device)

    def seconds(inputs: dict) -> float:
        start = time.perf_counter()
        prepared.run(inputs)
        return time.perf_counter() - start

    prepared.run(networks.sentences(1, 100))
    pairs = [[seconds(inputs), seconds(inputs)] for inputs in (networks.sentences(1, n) for n in range(66, 99))]
    first, again = map(statistics.median, zip(*pairs, strict=True))
    work, peer = "all-MiniLM-L6-v2, the first run at each length from 66 to 98, after one at 100", "its second run"
    yield Row(work, {OURS: first, peer: again}, peer=peer, ratio=again / first, goal="0.5")
