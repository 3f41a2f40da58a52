"""Times one case beside PyTorch on a GPU, and on a CPU beside NumPy and onnxruntime too."""

from typing import Any

import numpy as np
import torch

import ckw_py as ckw
from benchmarks import onnx_peer
from benchmarks.census.cases import Case
from benchmarks.harness import Bench, Row, against
from benchmarks.timing import Contender

_RESULT_TYPES = {torch.int64: ckw.i64}


def race(bench: Bench, case: Case, dtype: ckw.DType, goal: str = "") -> Row:
    made = [bench.random(shape, dtype) for shape in case.shapes]
    if case.index_limit:
        made[-1] = bench.both(np.random.default_rng(0).integers(0, case.index_limit, case.shapes[-1]))
    ours, theirs = zip(*made, strict=True)
    tensors = theirs if bench.on_gpu else [torch.from_numpy(each) for each in theirs]
    torch.backends.cudnn.benchmark = False
    exact = case.pytorch(*(each.double() if each.is_floating_point() else each for each in tensors))
    torch.backends.cudnn.benchmark = True  # cuDNN tries its kernels, and keeps the fastest.
    out = bench.poisoned(tuple(exact.shape), _RESULT_TYPES.get(exact.dtype, dtype))
    if bench.on_gpu:
        peers = {"PyTorch": Contender(bench.cuda, lambda _: case.pytorch(*tensors))}
    else:
        peers = {"PyTorch": Contender(bench.host, lambda _: case.pytorch(*tensors).numpy())}
        peers |= _other_peers(bench, case, theirs)
    row = bench.compare(
        f"{case.work}, {dtype}",
        lambda _: case.ours(*ours, out=out, device=bench.device),
        peers,
        exact.double() if bench.on_gpu else exact.double().numpy(),
        goal=goal or ("0.4" if dtype is ckw.f64 else "0.6"),
        amount=2 * case.multiply_adds,
    )
    return against(row, peers)


def _other_peers(bench: Bench, case: Case, arrays: Any) -> dict[str, Contender]:
    peers = {"NumPy": Contender(bench.host, lambda _: case.numpy(*arrays))} if case.numpy else {}
    if case.onnx:
        make = onnx_peer.in_nchw if case.onnx.is_nchw else onnx_peer.of_node
        peers["onnxruntime"] = make(bench, case.onnx.operator, *arrays, **case.onnx.attributes)
    return peers
