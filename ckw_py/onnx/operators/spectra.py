"""Fourier transforms, each as a product with a matrix of waves that the device makes once."""

import math
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, positions, where, widest_float
from ckw_py.library.indexing.op import Gather
from ckw_py.onnx.operators.registry import operator, single

# The matrix grows with its square.
LONGEST_TRANSFORM = 4096


def _inverts_to_complex(given: dict[str, Any], _: Any) -> str | None:
    return "with inverse = 1 and onesided = 0" if given.get("inverse") and not given.get("onesided") else None


@operator("DFT", settings=["dft_length", "axis"], lacks=_inverts_to_complex, folds=False)
def transform(
    x: Value, dft_length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Value:
    axis = x.axis((-2 if opset >= 20 else 1) if axis is None else single(axis))
    parts = x.shape[-1]
    if axis == x.rank - 1 or parts not in ((1, 2) if not onesided else (2,) if inverse else (1,)):
        raise ArgumentError(f"a tensor of shape {x.shape} has no such transform along axis {axis}")
    default = 2 * (x.shape[axis] - 1) if inverse else x.shape[axis]
    if (length := int(default if dft_length is None else single(dft_length))) < 1:
        raise ArgumentError(f"a transform's length must be at least 1, not {length}")
    if length > LONGEST_TRANSFORM:
        raise LimitError(f"a Fourier transform may have at most {LONGEST_TRANSFORM:,} points, but this has {length:,}")
    half = length // 2 + 1
    lines = x.swap(axis, -2).part(-2, 0, half if inverse else length).astype(dtypes.compute_type(x.dtype))
    terms, count = int(lines.shape[-2]), half if onesided and not inverse else length
    waves = _waves(length, (terms, int(parts), count, 1 if inverse else 2), bool(inverse))
    if inverse:  # Each term stands for its mirror image too, unless it is its own.
        waves = where(apply("equal", 2 * positions(waves.shape, 0) % length, 0), waves, 2 * waves)
    matrix = (waves / length if inverse else waves).astype(lines.dtype).reshape(terms * parts, count * waves.shape[3])
    y = calls.matmul(lines.reshape(math.prod(lines.shape[:-2]), terms * parts), matrix)
    return y.astype(x.dtype).reshape(*lines.shape[:-2], *waves.shape[2:]).swap(axis, -2)


def _waves(length: int, shape: tuple[int, ...], inverse: bool) -> Value:
    """What each part of each term adds to each part of each result."""
    term, part_in, result, part_out = (positions(shape, axis) for axis in range(4))
    # In integers, and folded into the first quarter of a turn, so that a wave's zeros are exact.
    angle = (4 * term * result * (1 if inverse else -1) + (part_in - part_out) * length) % (4 * length)
    return apply("sin", (abs(angle - 2 * length) - length).astype(widest_float()) * (math.pi / 2 / length))


@operator("STFT", settings=["frame_step", "frame_length"], folds=False)
def transform_frames(
    x: Value, frame_step: Any, window: Value | None = None, frame_length: Any = None, *, onesided: int = 1
) -> Value:
    x, step = x.reshape(*x.shape, 1) if x.rank == 2 else x, single(frame_step)
    length = single(frame_length) if frame_length is not None else window.size if window else x.shape[1]
    if x.rank != 3 or step < 1 or not 1 <= length <= x.shape[1] or (window and window.shape != (length,)):
        shown = f"a window of shape {window.shape}" if window else "no window"
        raise ArgumentError(
            f"frames of {length}, {step} apart and with {shown}, do not fit a signal of shape {x.shape}"
        )
    shape = (x.shape[1] - length) // step + 1, length
    frames = calls.call(Gather(1), x=x, indices=positions(shape, 0) * step + positions(shape, 1))
    return transform(frames * window.reshape(length, 1) if window else frames, onesided=onesided, opset=20)
