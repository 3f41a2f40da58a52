"""Checks each result against float64, times us and the peers in turns, and prints a table and JSON."""

import argparse
import json
import pkgutil
import platform
from dataclasses import asdict
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import ckw_py as ckw
from benchmarks import suites
from benchmarks.harness import OURS, Bench, Row, plain_profile

FORMAT_VERSION = 1
_NEED_PYTORCH = "block_products", "block_streaming", "census", "main_operators", "older_tensor_cores"


def describe(row: Row, name: str) -> str:
    seconds = row.seconds[name]
    text = f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
    if row.amount:
        text += f", {row.amount / seconds / 1e9:,.0f} G{row.unit}/s"
    return text + (f", error {row.errors[name]:.1e}" if name in row.errors else "")


def table_line(row: Row) -> str:
    ours = describe(row, OURS) if OURS in row.seconds else ""
    peers = "; ".join(f"{name}: {describe(row, name)}" for name in row.seconds if name != OURS)
    return f"| {row.work} | {ours} | {peers} | {'' if row.ratio is None else f'{row.ratio:.3f}'} | {row.goal} |"


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(known)}; all by default")
    parser.add_argument("--rounds", type=int, default=9, help="turns that each contender gets")
    parser.add_argument("--json", type=Path, help="write the JSON here, in place of printing it")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--plain", action="store_true", help="give an NVIDIA GPU the code that other GPUs get")
    parser.add_argument("--seed", type=int, default=0, help="of the census's shapes")
    parser.add_argument("--only", default="", help="of the census, just the work whose name has this text")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"no suite is named {', '.join(unknown)}")

    device = ckw.Device.default()
    device = plain_profile(device) if options.plain else device
    bench, rows = Bench(device, options.rounds, not options.no_compile, options.seed, options.only), []
    driver = bench.device.queue.device.driver_version
    print(f"{bench.device.target.name}, driver {driver}\n")
    print("| Work | Ours | Peers | Our speed over the first peer's | Goal |\n|---|---|---|---|---|")
    report = {"version": FORMAT_VERSION, "device": bench.device.target.name, "driver": driver}
    report |= {"python": platform.python_version(), "rounds": options.rounds, "rows": rows}
    for name in options.suites or known:
        if name in _NEED_PYTORCH and not find_spec("torch"):
            print(f"{name} is left out: it needs PyTorch.")
            continue
        for row in import_module(f"benchmarks.suites.{name}").run(bench):
            print(table_line(row), flush=True)
            rows.append({"suite": name, **asdict(row)})
            if options.json:  # After each row, so that an interrupted run keeps what it has.
                options.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    if not options.json:
        print(f"\n{json.dumps(report, indent=1)}")


main()
