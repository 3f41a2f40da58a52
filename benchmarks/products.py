"""One matrix product beside its peers."""

from importlib.util import find_spec
from typing import Any

import numpy as np

import ckw_py as ckw
from benchmarks import clblast, onnx_peer
from benchmarks.harness import Bench, Row, against
from benchmarks.timing import MOST_SETS, Contender

# Small operands rotate through this many bytes, so that a GPU's cache does not hold them.
_ROTATED_BYTES = 160e6


def compare(
    bench: Bench,
    dtype: ckw.DType,
    shape: tuple[int, int, int],
    goal: str = "",
    *,
    weights: bool = False,
    triton: bool = False,
    note: str = "",
) -> Row:
    """With `weights`, b is stored N x K, as a linear layer keeps it."""
    m, n, k = shape
    count = int(min(MOST_SETS, max(1, _ROTATED_BYTES // ((m + n) * k * dtype.itemsize)))) if bench.on_gpu else 1
    ours, theirs = [], []
    for _ in range(count):
        a, b = bench.random((m, k), dtype), bench.random((n, k) if weights else (k, n), dtype)
        for side, sets in enumerate((ours, theirs)):
            sets.append((a[side], b[side].T if weights else b[side]))
    out = bench.poisoned((m, n), ckw.i32 if dtype is ckw.i8 else dtype)

    def peer(stream: Any, function: Any) -> Contender:
        return Contender(stream, lambda call: function(*theirs[call % count]))

    if bench.on_gpu:
        import torch

        exact = theirs[0][0].double() @ theirs[0][1].double()
        peers = (
            {"torch._int_mm": peer(bench.cuda, torch._int_mm)}
            if dtype is ckw.i8
            else {"cuBLAS": peer(bench.cuda, torch.mm)}
        )
        if triton:
            options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
            peers["Triton"] = peer(bench.cuda, torch.compile(lambda a, b: a @ b, dynamic=False, options=options))
    else:
        exact = theirs[0][0].astype(np.float64) @ theirs[0][1].astype(np.float64)
        # NumPy has BLAS only for f32 and f64, so other types are converted there and back.
        if dtype is ckw.f32:
            peers = cpu_peers(bench, *theirs[0])
        else:
            peers = {"NumPy by f32": peer(bench.host, lambda a, b: (a.astype("f4") @ b.astype("f4")).astype(out.dtype))}
    rivals = ["cuBLAS"] if "Triton" in peers else [*peers]
    if dtype is ckw.f32:
        peers |= clblast.contender(bench, *ours[0])
    elif dtype is ckw.i8 and not bench.on_gpu:
        wide, wide_out = [each.astype(np.float32) for each in ours[0]], bench.poisoned((m, n), ckw.f32)
        peers["ours in f32"] = Contender(
            bench.opencl, lambda _: ckw.ops.matmul(*wide, out=wide_out, device=bench.device)
        )
        rivals.append("ours in f32")
    row = bench.compare(
        f"matmul {dtype} {m}x{n}x{k}{', b stored NxK' * weights}{note and ', '}{note}",
        lambda call: ckw.ops.matmul(*ours[call % count], out=out, device=bench.device),
        peers,
        exact,
        goal=goal,
        amount=2 * m * n * k,
    )
    return against(row, rivals)


def cpu_peers(bench: Bench, a: Any, b: Any) -> dict[str, Contender]:
    out = np.matmul(a, b)
    peers = {"NumPy": Contender(bench.host, lambda _: np.matmul(a, b, out=out))}
    if find_spec("torch"):
        import torch

        *factors, result = map(torch.from_numpy, (a, b, out))
        peers["PyTorch"] = Contender(bench.host, lambda _: torch.matmul(*factors, out=result).numpy())
    return peers | {"onnxruntime": onnx_peer.of_node(bench, "MatMul", a, b)}
