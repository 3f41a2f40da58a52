"""Writes the figures in benchmarks/results into the README, the performance page and the chart.

A page has `<!-- figures: DEVICE SUITE ... -->` and `<!-- end -->` around each table. With `ranges` before the device,
a kernel's sizes share a line. The README's is `headline`, and that of every device's census is `census`.
"""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

ROOT = Path(__file__).parents[1]
OURS = "ckw_py"
DEVICES = {"h100": "H100", "h200": "H200", "plain": "H100, plain OpenCL"}
DEVICES |= {"cpu": "Two CPU cores", "cpu16": "16 CPU cores"}
# Each is a device, a suite, how its row's work begins, and shorter words for it.
HEADLINE = [
    ("h100", "block_products", "matmul f16 4096x4096x4096", "the block matmul, f16, 4096³"),
    ("h100", "block_products", "matmul f16 4095x4097x4093", "the block matmul, f16, 4095x4097x4093"),
    ("h100", "block_products", "matmul f32 4096x4096x4096", "the block matmul, f32, 4096³"),
    ("h100", "attention", "attention f16 4x32x4096x128", "f16 attention"),
    ("h100", "memory_unaligned", "softmax f16 32768x4099", "f16 softmax, rows of 4099"),
    ("h100", "resnet_f16", "ResNet-50's convolutions", "ResNet-50's convolutions, f16"),
    ("h100", "models", "all-MiniLM-L6-v2", "MiniLM from ONNX, f32"),
    ("h100", "models", "ResNet-50, batch", "ResNet-50 from ONNX, f32"),
    ("h100", "serving", "SmolLM2-135M", "a token of SmolLM2-135M, f16"),
    ("plain", "main_operators", "matmul f32 4096x4096x4096", "f32 matmul, 4096³"),
    ("cpu", "block_products", "matmul f32 1536x1536x1536", "the block matmul, f32, 1536³"),
    ("cpu", "models", "all-MiniLM-L6-v2", "MiniLM from ONNX, f32"),
    ("cpu", "models", "ResNet-50, batch", "ResNet-50 from ONNX, f32"),
    ("cpu", "serving", "SmolLM2-135M", "a token of SmolLM2-135M, f32"),
]
_WORST = 5
_PEERS = {"scaled_dot_product_attention": "PyTorch", "copy": "a plain copy"}


def _rows(device: str, *suites: str) -> list[dict[str, Any]]:
    rows = json.loads((ROOT / "benchmarks" / "results" / f"{device}.json").read_text(encoding="utf-8"))["rows"]
    return [row for suite in suites for row in rows if row["suite"] == suite]


def _time(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{max(0, 2 - math.floor(math.log10(seconds * scale)))}f} {unit}"


def _table(device: str, *suites: str) -> list[list[str]]:
    # Of a network's layers, only the mean.
    rows = [row for row in _rows(device, *suites) if not row["suite"].startswith("resnet") or "mean" in row["work"]]
    lines = [["Work", "Ours", "Peers", "Speed over the first"]]
    for row in rows:
        seconds, ratio = row["seconds"], row["ratio"]
        peers = sorted((name for name in seconds if name != OURS), key=lambda name: name != row["peer"])
        others = "; ".join(f"{name} {_time(seconds[name])}" for name in peers)
        lines.append([row["work"], _time(seconds[OURS]) if seconds else "", others, f"{ratio:.2f}" if ratio else ""])
    filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*filled, strict=True)]


def _ranges(device: str, *suites: str) -> list[list[str]]:
    ratios = defaultdict(list)
    for row in _rows(device, *suites):
        kernel = re.split(r"(?<=f16|f32) ", row["work"])[0]
        ratios[kernel, _PEERS.get(row["peer"], row["peer"])].append(row["ratio"])
    lines = [["Work", "Peer", "Cases", "Speed over the peer"]]
    for names, each in ratios.items():
        ends = dict.fromkeys(f"{end:.2f}" for end in (min(each), max(each)))
        lines.append([*names, str(len(each)), " to ".join(ends)])
    return lines


def _census() -> list[list[str]]:
    lines = [["Device", "Work", "Ours", "Speed over the fastest peer"]]
    for device, name in (each for each in DEVICES.items() if _rows(each[0], "census")):
        *rows, mean = _rows(device, "census")
        slow = sum(row["ratio"] < 0.6 for row in rows)
        lines.append([f"**{name}**", f"{mean['work']}; {slow} are under 0.6", "", f"**{mean['ratio']:.2f}**"])
        lines += [["", row["work"], _time(row["seconds"][OURS]), f"{row['ratio']:.2f}"] for row in rows[:_WORST]]
    return lines


def headline() -> list[tuple[str, str, str, float]]:
    found = []
    for device, suite, start, words in HEADLINE:
        row = next(row for row in _rows(device, suite) if row["work"].startswith(start) and row["ratio"])
        found.append((words, DEVICES[device], _PEERS.get(row["peer"], row["peer"]), row["ratio"]))
    return found


def _fill(found: re.Match[str]) -> str:
    if found[1] == "headline":
        lines = [["Work", "Device", "Peer", "Speed over the peer"]]
        lines += [[*words, f"{ratio:.2f}"] for *words, ratio in headline()]
    elif found[1] == "census":
        lines = _census()
    elif found[1].startswith("ranges"):
        lines = _ranges(*found[1].split()[1:])
    else:
        lines = _table(*found[1].split())
    table = tabulate(lines, headers="firstrow", tablefmt="github", disable_numparse=True, stralign=None)
    return f"<!-- figures: {found[1]} -->\n\n{table}\n\n<!-- end -->"


def draw_chart(path: Path) -> None:
    from matplotlib import pyplot, rcParams  # Only ckw_py[dev] has it.

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckw_py"})
    words, devices, peers, ratios = zip(*headline(), strict=True)
    figure, axes = pyplot.subplots(figsize=(8, 0.3 * len(words) + 0.6), layout="constrained")
    labels = [f"{device}: {each}" for device, each in zip(devices, words, strict=True)]
    bars = axes.barh(labels, ratios, color=[f"C{[*DEVICES.values()].index(device)}" for device in devices])
    axes.bar_label(bars, [f"{ratio:.2f} of {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=4)
    axes.axvline(1, color="black", linestyle=":", linewidth=1, zorder=0)
    axes.set(xlabel="Speed over the peer's", xlim=(0, 1.3 * max(ratios)))
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def render() -> dict[Path, str]:
    pages = {}
    for page in (ROOT / "README.md", ROOT / "docs" / "performance.md"):
        text = page.read_text(encoding="utf-8")
        pages[page] = re.sub(r"<!-- figures: (.*?) -->.*?<!-- end -->", _fill, text, flags=re.DOTALL)
    return pages


if __name__ == "__main__":
    for path, content in render().items():
        path.write_text(content, encoding="utf-8")
    draw_chart(ROOT / "docs" / "speed.svg")
