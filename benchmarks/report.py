"""Writes the figures in benchmarks/results into the README, the performance page and the chart.

A page has `<!-- figures: DEVICE SUITE ... -->` and `<!-- end -->` around each table. The README's is `headline`.
"""

import json
import math
import re
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

ROOT = Path(__file__).parents[1]
OURS = "ckw_py"
DEVICES = {"h100": "H100", "cpu": "Two CPU cores"}
# Each is a device, how its row's work begins, and shorter words for it.
HEADLINE = [
    ("h100", "matmul f32 4096x4096x4096", "f32 matmul, 4096³"),
    ("h100", "matmul f16 4096x4096x4096", "f16 matmul, 4096³"),
    ("h100", "matmul f16 4095x4097x4093", "f16 matmul, 4095x4097x4093"),
    ("h100", "attention f16 4x32x4096x128", "f16 attention"),
    ("h100", "softmax f16 32768x4099", "f16 softmax, rows of 4099"),
    ("h100", "ResNet-50's convolutions, f16", "ResNet-50's convolutions, f16"),
    ("h100", "all-MiniLM-L6-v2", "MiniLM from ONNX, f32"),
    ("h100", "ResNet-50, batch", "ResNet-50 from ONNX, f32"),
    ("cpu", "matmul f32 1536x1536x1536", "f32 matmul, 1536³"),
    ("cpu", "all-MiniLM-L6-v2", "MiniLM from ONNX, f32"),
    ("cpu", "ResNet-50, batch", "ResNet-50 from ONNX, f32"),
]
_PEERS = {"scaled_dot_product_attention": "PyTorch", "copy": "a plain copy"}


def _rows(device: str) -> list[dict[str, Any]]:
    return json.loads((ROOT / "benchmarks" / "results" / f"{device}.json").read_text(encoding="utf-8"))["rows"]


def _time(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.{max(0, 2 - math.floor(math.log10(seconds * scale)))}f} {unit}"


def _misses(row: dict[str, Any]) -> bool:
    if row["ratio"] is not None:
        return bool(row["goal"]) and round(row["ratio"], 2) < float(row["goal"])
    if not (goal := re.fullmatch(r"(\d+) (µs|ms|s)( more)?", row["goal"])):
        return False
    others = sum(seconds for name, seconds in row["seconds"].items() if name != OURS and goal[3])
    return row["seconds"][OURS] - others > int(goal[1]) * {"µs": 1e-6, "ms": 1e-3, "s": 1}[goal[2]]


def _table(device: str, *suites: str) -> list[str]:
    rows = [row for suite in suites for row in _rows(device) if row["suite"] == suite]
    # Of a network's layers, only the mean.
    rows = [row for row in rows if not row["suite"].startswith("resnet") or "mean" in row["work"]]
    lines = [["Work", "Ours", "Peers", "Speed over the first", "Goal"], ["---"] * 5]
    for row in rows:
        seconds, ratio = row["seconds"], row["ratio"]
        peers = sorted((name for name in seconds if name != OURS), key=lambda name: name != row["peer"])
        cells = [_time(seconds[OURS]) if seconds else "", "" if ratio is None else f"{ratio:.2f}"]
        if _misses(row):
            cells[ratio is not None] = f"**{cells[ratio is not None]}**"
        others = "; ".join(f"{name} {_time(seconds[name])}" for name in peers)
        lines.append([row["work"], cells[0], others, cells[1], row["goal"]])
    filled = [column for column in zip(*lines, strict=True) if any(column[2:])]
    return [f"| {' | '.join(line)} |" for line in zip(*filled, strict=True)]


def _headline() -> list[tuple[str, str, str, float]]:
    found = []
    for device, start, words in HEADLINE:
        row = next(row for row in _rows(device) if row["work"].startswith(start) and row["ratio"])
        found.append((words, DEVICES[device], _PEERS.get(row["peer"], row["peer"]), row["ratio"]))
    return found


def _chart() -> str:
    rows, left, unit, pitch = _headline(), 330, 110, 22
    width, height = left + round(unit * max(ratio for *_, ratio in rows)) + 130, pitch * len(rows) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" style="font: 12px sans-serif">',
        "<title>Speed over the peer's</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for number, (words, device, peer, ratio) in enumerate(rows):
        top, colour = 10 + pitch * number, "#2b6cb0" if device == DEVICES["h100"] else "#b7791f"
        parts += [
            f'<text x="{left - 8}" y="{top + 12}" text-anchor="end">{escape(f"{device}: {words}")}</text>',
            f'<rect x="{left}" y="{top}" width="{unit * ratio:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{left + unit * max(ratio, 1) + 6:.0f}" y="{top + 12}">{ratio:.2f} of {escape(peer)}</text>',
        ]
    parts += [
        f'<path d="M{left + unit} 4V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{left + unit}" y="{height - 12}" text-anchor="middle">level with the peer</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])


def _fill(found: re.Match[str]) -> str:
    if found[1] == "headline":
        rows = [f"| {words} | {device} | {peer} | {ratio:.2f} |" for words, device, peer, ratio in _headline()]
        lines = ["| Work | Device | Peer | Speed over the peer |", "|---|---|---|---|", *rows]
    else:
        lines = _table(*found[1].split())
    return "\n".join([f"<!-- figures: {found[1]} -->", "", *lines, "", "<!-- end -->"])


def render() -> dict[Path, str]:
    pages = {ROOT / "docs" / "speed.svg": _chart()}
    for page in (ROOT / "README.md", ROOT / "docs" / "performance.md"):
        text = page.read_text(encoding="utf-8")
        pages[page] = re.sub(r"<!-- figures: (.*?) -->.*?<!-- end -->", _fill, text, flags=re.DOTALL)
    return pages


if __name__ == "__main__":
    for path, content in render().items():
        path.write_text(content, encoding="utf-8")
