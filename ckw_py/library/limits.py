"""Bounds on one call. They lie far above real use, and keep planning and the driver's compiler from hanging."""

from ckw_py.errors import LimitError

# As in NumPy's ufuncs.
ELEMENTWISE_ARRAYS = 64
# Each is loaded, with guards, for every element of a large register tile.
EPILOGUE_OPERANDS = 16
# Of concat and transposed convolution, which launch once for each of their parts.
CONCAT_ARRAYS, TRANSPOSED_PHASES = 16384, 4096
# Of a window's size, stride, dilation and padding. Kernels take them as i32, and TMA takes their sums so.
WINDOW_SETTING = 2**28


def enforce(what: str, amount: int, limit: int, fix: str) -> None:
    if amount > limit:
        raise LimitError(f"{amount} {what} are past the limit of {limit}; {fix}")


def check_operands(operands: int) -> None:
    enforce("'operands' of an epilogue", operands, EPILOGUE_OPERANDS, "apply the rest with ops.elementwise")


def check_parts(parts: int) -> None:
    enforce("arrays in one concat", parts, CONCAT_ARRAYS, "join them in several calls")
