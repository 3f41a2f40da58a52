"""onnxruntime's product with weights of a few bits each."""

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant
from ckw_py.library.elementwise.op import Transpose
from ckw_py.library.quantisation.matmul import QuantisedMatmul
from ckw_py.onnx.operators.registry import microsoft, without


def _unpacked(packed: Value, bits: int) -> Value:
    """Along the last axis. The first of a byte's integers has its lowest bits."""
    shifts = constant(range(0, 8, bits), dtypes.u8)
    integers: Value = apply("right_shift", packed.reshape(*packed.shape, 1), shifts) & (2**bits - 1)
    return integers.reshape(*packed.shape[:-1], packed.shape[-1] * shifts.size)


def _words(packed: Value) -> Value:
    """Each four bytes of a row as a little-endian u32."""
    first, *rest = (apply("left_shift", packed.part(1, n, None, 4).astype(dtypes.u32), 8 * n) for n in range(4))
    return sum(rest, first)


# Products are in floats, whatever lower accuracy `accuracy_level` allows.
@microsoft("MatMulNBits", only={"bits": (2, 4, 8), "weight_prepacked": (0,)}, lacks=without("g_idx"))
def matmul_packed(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    g_idx: None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    if b.dtype is not dtypes.u8 or block_size < 16 or block_size % 16:
        raise ArgumentError(f"it needs u8 weights in blocks of a multiple of 16, not {b.dtype} in {block_size}")
    blocks = -(-K // block_size)
    b, scales = b.reshape(N, blocks * block_size * bits // 8), scales.reshape(N, blocks)
    if zeros and zeros.dtype is dtypes.u8:
        zeros = _unpacked(zeros.reshape(N, -(-blocks * bits // 8)), bits).part(1, 0, blocks)
    if bits == 4 and (not zeros or zeros.dtype is dtypes.u8):
        given = {"words": _words(b), "scales": scales, "zero_points": zeros}
        # The kernels read along N. A copy of weights is made once, when the model is set up.
        weights = {name: calls.call(Transpose((1, 0)), x=each) for name, each in given.items() if each}
        y = calls.call(QuantisedMatmul(K, block_size), a=a, **weights)
    else:
        levels = _unpacked(b, bits).reshape(N, blocks, block_size).astype(dtypes.f32)
        levels -= zeros.reshape(N, blocks, 1).astype(dtypes.f32) if zeros else 2 ** (bits - 1)
        matrix = (levels * scales.reshape(N, blocks, 1).astype(dtypes.f32)).astype(a.dtype)
        y = calls.matmul(a, matrix.reshape(N, blocks * block_size).part(1, 0, K).swap())
    return y + bias if bias else y
