"""The usual activations. Given an array each is an operator, and given a tile it is a step of the caller's function."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.elementwise.kernels import activations
from ckw_py.library.elementwise.op import Elementwise
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.ops import calling
from ckw_py.runtime.device import Device
from ckw_py.tiles import functions
from ckw_py.tiles.tile import Tile, TileOperators


def relu(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """max(x, 0)."""
    return _apply(activations.relu, x, out, device)


def leaky_relu(x: Any, slope: float = 0.01, *, out: Any = None, device: Device | None = None) -> Any:
    """x, or slope * x where that is negative."""
    return _apply(activations.leaky_relu, x, out, device, calling.as_float("slope", slope))


def elu(x: Any, alpha: float = 1.0, *, out: Any = None, device: Device | None = None) -> Any:
    """x, or alpha * (exp(x) - 1) where that is negative."""
    return _apply(activations.elu, x, out, device, calling.as_float("alpha", alpha))


def gelu(x: Any, *, approximate: str = "none", out: Any = None, device: Device | None = None) -> Any:
    """x * (1 + erf(x / sqrt(2))) / 2, to the precision of the type. `approximate="tanh"` gives GPT-2's form."""
    calling.check_choice("approximate", approximate, ("none", "tanh"))
    return _apply(activations.gelu if approximate == "none" else activations.tanh_gelu, x, out, device)


def sigmoid(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """1 / (1 + exp(-x))."""
    return _apply(activations.sigmoid, x, out, device)


def silu(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """x * sigmoid(x), also known as swish."""
    return _apply(activations.silu, x, out, device)


def tanh(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """The hyperbolic tangent."""
    return _apply(functions.tanh, x, out, device)


def softplus(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """log(1 + exp(x)), without overflow."""
    return _apply(activations.softplus, x, out, device)


def hard_sigmoid(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """clip(x / 6 + 1 / 2, 0, 1)."""
    return _apply(activations.hard_sigmoid, x, out, device)


def hard_swish(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """x * hard_sigmoid(x)."""
    return _apply(activations.hard_swish, x, out, device)


def _apply(function: Callable[..., Tile], x: Any, out: Any, device: Device | None, *numbers: float) -> Any:
    if isinstance(x, TileOperators):
        if out is not None or device is not None:
            raise ArgumentError("'out' and 'device' are for arrays, but 'x' is a tile")
        return function(x, *numbers)
    arrays = calling.as_arrays({"x": x}, {})
    fusion = _fused(function, calling.dtype_of("x", arrays["x"]), numbers)
    return calling.call(Elementwise, arrays, out, device, fusion)


@lru_cache
def _fused(function: Callable[..., Tile], dtype: DType, numbers: tuple[float, ...]) -> Fusion:
    return fuse("activation", lambda tile: function(tile, *numbers), [dtype], lifts=bool(numbers))
