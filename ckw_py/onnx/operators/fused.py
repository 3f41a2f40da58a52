"""onnxruntime's fused norms, activations and products, taken apart. The graph fuses their steps again."""

from functools import partial

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions
from ckw_py.onnx.operators.products import matmul
from ckw_py.onnx.operators.reductions import layer_norm, rms_norm
from ckw_py.onnx.operators.registry import microsoft, operator


def _gelu(step: str, x: Value, bias: Value | None = None) -> Value:
    return apply(step, x + bias if bias else x)


microsoft("Gelu")(partial(_gelu, "gelu"))
microsoft("BiasGelu")(partial(_gelu, "gelu"))
microsoft("FastGelu")(partial(_gelu, "tanh_gelu"))
microsoft("QuickGelu")(lambda x, *, alpha=1.702: x * apply("sigmoid", x * alpha))
# onnxruntime has this one in ONNX's own domain.
operator("SimplifiedLayerNormalization", most_outputs=1, folds=False, is_standard=False, result_types=(1,))(rms_norm)


@microsoft("FusedMatMul", only={"transBatchA": (0,), "transBatchB": (0,)})
def scaled_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    return matmul(a.swap() if transA and a.rank > 1 else a, b.swap() if transB and b.rank > 1 else b) * alpha


@microsoft("SkipLayerNormalization", result_types=(0, dtypes.f32, dtypes.f32, 0))
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = x + skip + bias if bias else x + skip
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


@microsoft("SkipSimplifiedLayerNormalization", result_types=(0, dtypes.f32, dtypes.f32, 0))
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = x + skip + bias if bias else x + skip
    real = total.astype(dtypes.f32)
    inverse = 1 / apply("sqrt", calls.reduce("mean", real * real, [-1]) + epsilon)
    mean = constant(0, dtypes.f32).broadcast_to(inverse.shape)
    return rms_norm(total, scale, epsilon=epsilon), mean, inverse, total


@microsoft("EmbedLayerNormalization", only={"mask_index_type": (0, 1)}, result_types=(2, dtypes.i32, 2))
def embed(
    tokens: Value,
    segments: Value | None,
    of_tokens: Value,
    of_places: Value,
    of_segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    batch, length = tokens.shape
    total = calls.gather(of_tokens, tokens, 0) + calls.gather(of_places, places or positions((length,), 0), 0)
    if segments and of_segments:
        total += calls.gather(of_segments, segments, 0)
    counts = calls.reduce("sum", apply("equal", mask, 1), [1]) if mask else constant(0).broadcast_to((batch, 1))
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], counts.reshape(batch).astype(dtypes.i32), total
