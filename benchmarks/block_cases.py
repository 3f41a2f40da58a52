"""The block kernels beside their peers, for the suites that time them."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import ckw_py as ckw
from benchmarks import block_kernels as kernels
from benchmarks import products
from benchmarks.harness import Bench, Row, against
from benchmarks.timing import Contender
from ckw_py import ops


@cache
def _kernel(factory: Callable[..., ckw.Kernel], *settings: Any) -> ckw.Kernel:
    return factory(*settings)


def _exact(bench: Bench, function: Callable[..., Any], arrays: Any) -> Any:
    """`function` takes and gives PyTorch's tensors."""
    tensors = [each if bench.on_gpu else torch.from_numpy(each) for each in arrays]
    result = function(*(each.double() if each.is_floating_point() else each for each in tensors))
    return result if bench.on_gpu else result.numpy()


def _race(bench: Bench, work: str, kernel: ckw.Kernel, ours: Any, exact: Any, peers: dict[str, Any], **row: Any) -> Row:
    out = bench.poisoned(tuple(exact.shape), kernel.arguments[-1].dtype)
    launch = bench.device.compile(kernel).bind(*ours, out) if bench.on_gpu else None
    run = bench.device.compile(kernel)
    return bench.compare(work, lambda _: (launch(), out)[1] if launch else run(*ours, out), peers, exact, **row)


def _library(bench: Bench, call: Callable[..., Any], exact: Any, dtype: ckw.DType) -> Contender:
    out = bench.poisoned(tuple(exact.shape), dtype)
    return Contender(bench.opencl, lambda _: call(out=out, device=bench.device))


def _size(shape: Any) -> str:
    return "x".join(map(str, shape))


def matmul(bench: Bench, dtype: ckw.DType, m: int, n: int, k: int, form: str = "", batch: int = 0) -> Row:
    """`form` has the operands that are stored transposed."""
    lead = (batch,) * bool(batch)
    shapes = (*lead, *((k, m) if "a" in form else (m, k))), (*lead, *((n, k) if "b" in form else (k, n)))
    ours, theirs = zip(*(bench.random(shape, dtype) for shape in shapes), strict=True)
    theirs = [x.swapaxes(-1, -2) if name in form else x for name, x in zip("ab", theirs, strict=True)]
    views = [
        x.transpose((*range(len(lead)), -1 % x.ndim, -2 % x.ndim)) if name in form else x
        for name, x in zip("ab", ours, strict=True)
    ]
    exact = _exact(bench, torch.matmul, theirs)
    peers = {"ops": _library(bench, lambda **options: ops.matmul(*views, **options), exact, dtype)}
    if bench.on_gpu:
        peers = {"cuBLAS": Contender(bench.cuda, lambda _: torch.matmul(*theirs))} | peers
    elif dtype is ckw.f32:
        peers = products.cpu_peers(bench, *theirs) | peers
    work = f"matmul {dtype} {_size((*lead, m, n, k))}" + "".join(f", {name}.T" for name in form)
    kernel = _kernel(kernels.matmul, dtype, "a" in form, "b" in form, ("B",) * len(lead))
    row = _race(
        bench,
        work,
        kernel,
        ours,
        exact,
        peers,
        goal="0.9" if bench.on_gpu else "0.85",
        amount=2 * max(batch, 1) * m * n * k,
    )
    return against(row, ["ops"] if bench.is_plain else (peers.keys() - {"ops"}) or ["ops"])


def attention(bench: Bench, dtype: ckw.DType, shape: tuple[int, ...], causal: bool) -> Row:
    ours, theirs = zip(*(bench.random(shape, dtype) for _ in "qkv"), strict=True)

    def attend(*arrays: Any) -> Any:
        return functional.scaled_dot_product_attention(*arrays, is_causal=causal)

    exact = _exact(
        bench, lambda *all: torch.cat([attend(*each) for each in zip(*(x.split(1) for x in all), strict=True)]), theirs
    )
    peers = {"ops": _library(bench, lambda **options: ops.attention(*ours, causal=causal, **options), exact, dtype)}
    if bench.on_gpu and not bench.is_plain:
        peers = {"PyTorch": Contender(bench.cuda, lambda _: attend(*theirs))} | peers
    goal = "0.7" if "PyTorch" in peers else "0.9" if bench.on_gpu else "0.85"
    work, amount = (
        f"attention {dtype} {_size(shape)}{', causal' * causal}",
        4 * math.prod(shape) * shape[2] / (1 + causal),
    )
    return _race(
        bench, work, _kernel(kernels.attention, dtype, shape[3], causal), ours, exact, peers, goal=goal, amount=amount
    )


def gated_mlp(bench: Bench, dtype: ckw.DType, m: int, n: int, k: int) -> Row:
    ours, theirs = zip(*(bench.random(shape, dtype) for shape in ((m, k), (k, n), (k, n))), strict=True)
    exact = _exact(bench, lambda x, gate, up: functional.silu(x @ gate) * (x @ up), theirs)
    gates = bench.poisoned((m, n), dtype)

    def separate(**options: Any) -> Any:
        ops.matmul(ours[0], ours[1], out=gates, device=bench.device)
        return ops.matmul(ours[0], ours[2], epilogue=lambda u, g: ops.silu(g) * u, operands=[gates], **options)

    peers, work = {"ops": _library(bench, separate, exact, dtype)}, f"gated MLP {dtype} {m}x{n}x{k}"
    return _race(bench, work, _kernel(kernels.gated_mlp, dtype), ours, exact, peers, goal="0.8", amount=4 * m * n * k)


def dequantised(bench: Bench, dtype: ckw.DType, m: int, n: int, k: int) -> Row:
    """`k` is a multiple of 128."""
    made = bench.random((m, k), dtype), bench.random((k, n), ckw.i8), bench.random((k // 128, n), dtype)
    (x, weights, scales), theirs = zip(*made, strict=True)
    exact = _exact(bench, lambda x, weights, scales: x @ (weights * scales.repeat_interleave(128, 0)), theirs)
    wide = bench.poisoned((k, n), dtype)
    groups = weights.reshape(-1, 128, n), scales.reshape(-1, 1, n)

    def separate(**options: Any) -> Any:
        ops.elementwise(lambda q, scale: q * scale, *groups, out=wide.reshape(-1, 128, n), device=bench.device)
        return ops.matmul(x, wide, **options)

    peers, work = {"ops": _library(bench, separate, exact, dtype)}, f"product of i8 weights, {dtype} {m}x{n}x{k}"
    kernel = _kernel(kernels.dequantised_matmul, dtype)
    return _race(bench, work, kernel, (x, weights, scales), exact, peers, goal="0.8", amount=2 * m * n * k)


def _stencil(x: Any) -> Any:
    wide = functional.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * x


def _stencil_in_numpy(x: Any) -> Any:
    wide = np.pad(x, 1, mode="edge")
    return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * x


# The kernel, the same in PyTorch, and the library's nearest call. For cross-entropy that is the softmax that it needs.
_STREAMING: dict[str, tuple[Any, Any, Any]] = {
    "softmax": (kernels.softmax, lambda x: x.softmax(-1), ops.softmax),
    "layer norm": (kernels.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), ops.layer_norm),
    "cross-entropy": (
        kernels.cross_entropy,
        lambda x, y: functional.cross_entropy(x, y.long(), reduction="none"),
        None,
    ),
    "elementwise": (
        kernels.elementwise,
        lambda x: (2 * x + 1).relu(),
        lambda x, **options: ops.elementwise(lambda x: ckw.maximum(2 * x + 1, 0), x, **options),
    ),
    "transpose": (kernels.transpose, lambda x: x.T, ops.transpose),
    "column sums": (kernels.column_sums, lambda x: x.sum(0), lambda x, **options: ops.sum(x, 0, **options)),
    "column sums in a loop": (
        kernels.column_sums_in_a_loop,
        lambda x: x.sum(0),
        lambda x, **options: ops.sum(x, 0, **options),
    ),
    "stencil": (kernels.stencil, _stencil, None),
}


def streaming(bench: Bench, name: str, dtype: ckw.DType, rows: int, columns: int) -> Row:
    """On a GPU the first peer is a copy that moves as many bytes."""
    factory, function, call = _STREAMING[name]
    made = [bench.random(shape, dtype) for shape in [(rows, columns), *[(columns,)] * 2 * (name == "layer norm")]]
    if name == "cross-entropy":
        made.append(bench.both(np.random.default_rng(0).integers(0, columns, rows, np.int32)))
    ours, theirs = zip(*made, strict=True)
    exact, peers = _exact(bench, function, theirs), {}
    if bench.on_gpu:
        source = theirs[0].flatten()[: (theirs[0].numel() + exact.numel()) // 2]
        spare = torch.empty_like(source)
        peers["copy"] = Contender(bench.cuda, lambda _: (spare.copy_(source), None)[1])
    if call:
        peers["ops"] = _library(bench, lambda **options: call(*ours, **options), exact, dtype)
    elif name == "cross-entropy":
        softmax = _library(bench, lambda **options: ops.softmax(ours[0], **options), theirs[0], dtype)
        peers["ops.softmax"] = softmax._replace(call=lambda number: (softmax.call(number), None)[1])
    elif not bench.on_gpu:
        peers["NumPy"] = Contender(bench.host, lambda _: _stencil_in_numpy(*theirs))
    goal = "0.85" if bench.on_gpu or name in ("softmax", "layer norm", "cross-entropy") else "1"
    amount = (rows * columns + math.prod(exact.shape)) * dtype.itemsize
    work = f"{name} {dtype} {rows}x{columns}"
    return _race(bench, work, _kernel(factory, dtype), ours, exact, peers, goal=goal, amount=amount, unit="B")
