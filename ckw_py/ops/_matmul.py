"""ops.matmul and ops.quantised_matmul."""

from collections.abc import Callable, Sequence
from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.library.matmul.op import Matmul, biased_type
from ckw_py.library.quantisation.matmul import QuantisedMatmul
from ckw_py.ops import calling
from ckw_py.ops.quantised_weights import QuantisedWeights
from ckw_py.runtime.device import Device
from ckw_py.tiles.tile import Tile


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(a @ b + bias, *operands)`, with NumPy's meaning for `@`, except that i8 gives i32.

    `bias` and `operands` broadcast against the result. `epilogue` is an elementwise function of tiles.
    Pass a transposed operand as a view, such as `b.T`.
    """
    arrays, fusion = product_arguments({"a": a, "b": b}, bias, epilogue, operands)
    return calling.call(Matmul, arrays, out, device, fusion)


def product_arguments(
    factors: dict[str, Any], bias: Any, epilogue: Callable[..., Tile] | None, operands: Sequence[Any]
) -> tuple[dict[str, Any], Fusion | None]:
    """The arrays of a call that multiplies two `factors`, and its recorded epilogue."""
    arrays = calling.with_operands(calling.as_arrays(factors, {"bias": bias}), epilogue, operands)
    if epilogue is None:
        return arrays, None
    types = [(name, calling.dtype_of(name, each)) for name, each in arrays.items()]
    own = len(types) - len(operands)
    return arrays, fuse("epilogue", epilogue, [biased_type(dict(types[:own])), *(each for _, each in types[own:])])


def quantised_matmul(
    a: Any,
    weights: QuantisedWeights,
    *,
    bias: Any = None,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`ops.matmul` of `a`, which is f16, bf16 or f32 of shape (..., K), and a (K, N) matrix of 4-bit weights."""
    if not isinstance(weights, QuantisedWeights):
        raise ArgumentError(f"'weights' must be an ops.QuantisedWeights, not {type(weights).__name__}")
    # Unpacked, the weights have the type of `a`, so it can stand for them.
    arrays, fusion = product_arguments({"a": a, "b": a}, bias, epilogue, operands)
    del arrays["b"]
    arrays |= calling.as_arrays(
        {"words": weights.words, "scales": weights.scales}, {"zero_points": weights.zero_points}
    )
    return calling.call(QuantisedMatmul, arrays, out, device, weights.rows, weights.block_size, fusion)
