"""Convolutions beside cuDNN on a GPU, and beside onnxruntime on a CPU."""

import statistics
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import ckw_py as ckw
from benchmarks import onnx_peer
from benchmarks.harness import OURS, Bench, Row
from benchmarks.timing import Contender


class Layer(NamedTuple):
    side: int
    inputs: int
    outputs: int
    size: int = 1
    stride: int = 1
    groups: int = 1

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.size // 2, "groups": self.groups}


def _stage(side: int, width: int) -> list[Layer]:
    """The bottlenecks that work on feature maps of this side, of which the first halves its input."""
    first = [Layer(2 * side, 2 * width, width), Layer(2 * side, width, width, 3, 2)]
    rest = [Layer(side, width, 4 * width), Layer(side, 4 * width, width), Layer(side, width, width, 3)]
    return [*first, Layer(2 * side, 2 * width, 4 * width, 1, 2), *rest]


# Each distinct convolution of ResNet-50 v1.5, once.
RESNET_50 = [
    Layer(224, 3, 64, 7, 2),
    *(Layer(56, 64, 64), Layer(56, 64, 256), Layer(56, 256, 64), Layer(56, 64, 64, 3)),
    *_stage(28, 128),
    *_stage(14, 256),
    *_stage(7, 512),
]


def resnet_50(bench: Bench, dtype: ckw.DType, goal: str) -> Iterator[Row]:
    rows = []
    for layer in RESNET_50:
        rows.append(compare(bench, layer, dtype))
        yield rows[-1]
    seconds = {name: statistics.geometric_mean(row.seconds[name] for row in rows) for name in rows[0].seconds}
    peer = rows[0].peer
    assert peer
    work = f"ResNet-50's convolutions, {dtype}, geometric mean"
    yield Row(work, seconds, peer=peer, ratio=seconds[peer] / seconds[OURS], goal=goal)


def has_peer(bench: Bench) -> bool:
    found = bench.on_gpu or bool(find_spec("onnx") and find_spec("onnxruntime"))
    if not found:
        print("Convolutions are left out: they need onnx and onnxruntime.")
    return found


def compare(bench: Bench, layer: Layer, dtype: ckw.DType, goal: str = "") -> Row:
    batch, side = 64 if bench.on_gpu else 1, -(-layer.side // layer.stride)
    x, their_x = bench.random((batch, layer.side, layer.side, layer.inputs), dtype)
    w, their_w = bench.random((layer.outputs, layer.size, layer.size, layer.inputs // layer.groups), dtype)
    peers, exact = (_cudnn if bench.on_gpu else _onnxruntime)(bench, layer, their_x, their_w)
    out = bench.poisoned((batch, side, side, layer.outputs), dtype)
    kind = f"{'depthwise ' * (layer.groups > 1)}{layer.size}x{layer.size}{f'/{layer.stride}' * (layer.stride > 1)}"
    return bench.compare(
        f"{kind} {dtype}, {'x'.join(map(str, x.shape))} to {layer.outputs}",
        lambda _: ckw.ops.conv2d(x, w, **layer.options, out=out, device=bench.device),
        peers,
        exact,
        goal=goal,
        amount=2 * batch * side * side * w.size,
    )


def _cudnn(bench: Bench, layer: Layer, x: Any, w: Any) -> tuple[dict[str, Contender], Any]:
    import torch

    def convolve(x: Any, w: Any) -> Any:
        return torch.conv2d(x, w, **layer.options).permute(0, 2, 3, 1)

    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)  # The memory stays NHWC.
    torch.backends.cudnn.benchmark = False
    exact = convolve(x.double(), w.double())
    torch.backends.cudnn.benchmark = True  # cuDNN tries its kernels, and keeps the fastest.
    return {"cuDNN": Contender(bench.cuda, lambda _: convolve(x, w))}, exact


def _onnxruntime(bench: Bench, layer: Layer, x: Any, w: Any) -> tuple[dict[str, Contender], Any]:
    padding = layer.size // 2
    peer = onnx_peer.in_nchw(bench, "Conv", x, w, strides=[layer.stride] * 2, pads=[padding] * 4, group=layer.groups)
    padded = np.pad(x.astype(np.float64), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[1:3], (1, 2))[
        :, :: layer.stride, :: layer.stride
    ]
    windows = windows.reshape(*windows.shape[:3], layer.groups, -1, *w.shape[1:3])
    exact = np.einsum("nhwgcij,goijc->nhwgo", windows, w.reshape(layer.groups, -1, *w.shape[1:]), optimize=True)
    return {"onnxruntime": peer}, exact.reshape(*exact.shape[:3], -1)
