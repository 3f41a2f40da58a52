"""ops.attention."""

import math
from numbers import Real
from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.attention.op import Attention
from ckw_py.ops import calling
from ckw_py.runtime.device import Device


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    mask: Any = None,
    scale: float | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """softmax(scale * q @ k.T + mask) @ v over (batch, heads, length, head dimension), in memory linear in the length.

    `k` and `v` may have fewer heads, each shared by a run of query heads. `scale` is 1 / sqrt(depth) by default.
    `causal` lines up the last query with the last key. `mask` broadcasts to (batch, heads, queries, keys), and is
    either bools that say which keys count or floats to add. A query that sees no key gives zeros.
    """
    if scale is not None and not (isinstance(scale, Real) and math.isfinite(scale)):
        raise ArgumentError(f"'scale' must be a finite number, not {scale!r}")
    arrays = calling.as_arrays({"q": q, "k": k, "v": v}, {"mask": mask})
    return calling.call(Attention, arrays, out, device, bool(causal), None if scale is None else float(scale))
