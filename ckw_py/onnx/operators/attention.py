"""onnxruntime's attention operators and rotary embedding. Heads are (batch, heads, length, head dimension)."""

import math
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, UnsupportedError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, constant, positions, where
from ckw_py.library.attention.op import Attention
from ckw_py.library.indexing.op import Append
from ckw_py.onnx.operators.registry import microsoft, single, without
from ckw_py.onnx.operators.shapes import split, squeeze, unsqueeze
from ckw_py.sizes import maximum


def _heads(x: Value, count: int) -> Value:
    batch, length, width = x.shape
    return x.reshape(batch, length, count, width // count).swap(1, 2)


def _joined(heads: Value) -> Value:
    batch, count, length, width = heads.shape
    return heads.swap(1, 2).reshape(batch, length, count * width)


def _attend(q: Value, k: Value, v: Value, mask: Value | None, causal: bool, scale: float) -> Value:
    return _joined(calls.call(Attention(causal, scale or None), q=q, k=k, v=v, **{"mask": mask} if mask else {}))


def _rotated(x: Value, cos: Value, sin: Value, is_interleaved: int) -> Value:
    """The angles are (batch or 1, length, pairs). Elements past the pairs stay as they are."""
    batch, length, count = cos.shape
    axis, halves = (-1, (count, 2)) if is_interleaved else (-2, (2, count))
    tokens = x.swap(1, 2)
    pairs = tokens.part(3, 0, 2 * count).reshape(*tokens.shape[:3], *halves)
    cos, sin = (each.reshape(batch, length, 1, 1, count).swap(axis, -2) for each in (cos, sin))
    signs = constant([[-1], [1]], x.dtype).swap(axis, -2)
    turned = (pairs * cos + pairs.part(axis, None, None, -1) * sin * signs).reshape(*tokens.shape[:3], 2 * count)
    return calls.concat([turned, tokens.part(3, 2 * count, None)], 3).swap(1, 2)


@microsoft("RotaryEmbedding", only={"is_packed_batching": (0,), "scale": (1.0,)})
def rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    heads = x if x.rank == 4 else _heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if places.rank < 2:  # That of the first token.
        places = places.reshape(1, 1) + positions(heads.shape[2:3], 0)
    count = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (calls.gather(each.part(1, 0, count), places, 0) for each in (cos, sin))
    turned = _rotated(heads, cos, sin, interleaved)
    return turned if x.rank == 4 else _joined(turned)


def _with_past(past: Value | None, new: Value, starts: Value, total: int) -> Value:
    """A cache with room to spare keeps its length. A start that leaves a gap, or no room, is out of range."""
    kept = past.shape[2] if past else 0
    length = maximum(kept, total)
    last = kept - maximum(kept - (length - new.shape[2]), 0)
    like = constant(False).broadcast_to((length,))
    starts = where(starts < 0, 2**62, starts)
    return calls.call(Append(), last + 1, past=past if past and kept else new, starts=starts, new=new, like=like)


@microsoft(
    "GroupQueryAttention",
    settings=["total"],
    only={"causal": (1,), "qk_output": (0,), "smooth_softmax": (0, -1), "softcap": (0,)},
    most_outputs=3,
    lacks=without("head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"),
)
def grouped_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Any,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    bias: Value | None = None,
    head_sink: None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: None = None,
    k_norm_weight: None = None,
    query_seqlens: None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
) -> tuple[Value, Value, Value]:
    if key and value:
        q, k, v = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    else:
        packed, middle = _heads(query, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        q, k, v = packed.part(1, 0, num_heads), packed.part(1, num_heads, middle), packed.part(1, middle, None)
    (batch, _, length, _), total = q.shape, single(total)
    if total < length or k.shape[2] != length:
        raise ArgumentError(f"{length} queries need as many new keys and no lower total, not {k.shape[2]} and {total}")
    # A prompt is padded at its end. Later tokens follow each sequence's own last one.
    is_prompt = total == length
    starts = (
        constant(0).broadcast_to((batch,)) if is_prompt else last_places.reshape(batch).astype(dtypes.i64) + 1 - length
    )
    own_places = positions((length,), 0).reshape(1, length) + (0 if is_prompt else starts.reshape(batch, 1))
    if do_rotary:
        if not cos or not sin:
            raise ArgumentError("'do_rotary' needs the cosines and the sines")
        if places and is_prompt:  # Only the first counts.
            places = places.reshape(-1).part(0, 0, 1) + own_places
        cos, sin = (calls.gather(each, places or own_places, 0) for each in (cos, sin))
        q, k = (_rotated(each, cos, sin, rotary_interleaved) for each in (q, k))
    k, v = _with_past(past_key, k, starts, total), _with_past(past_value, v, starts, total)
    mask = bias and bias.part(3, 0, total)
    if local_window_size >= 0 or not is_prompt:
        behind = own_places.reshape(own_places.shape[0], 1, length, 1) - positions((total,), 0)
        seen = (behind >= 0) & (behind < local_window_size) if local_window_size >= 0 else behind >= 0
        mask = where(seen, mask, -math.inf) if mask else seen
    return _attend(q, k.part(2, 0, total), v.part(2, 0, total), mask, is_prompt, scale), k, v


def _seen_keys(padding: Value, batch: int, keys: int) -> Value:
    """From a count of keys for each sequence, the ends followed by the starts, or a flag for each key."""
    if padding.rank in (2, 3):
        return padding.reshape(batch, 1, padding.shape[1] if padding.rank == 3 else 1, padding.shape[-1]) > 0
    if padding.shape not in ((batch,), (2 * batch,)):
        raise UnsupportedError(f"a key padding mask of shape {padding.shape} is not supported")
    ends, places = padding.astype(dtypes.i64).reshape(-1, 1, 1, 1), positions((keys,), 0)
    seen = places < ends.part(0, 0, batch)
    return seen if padding.size == batch else seen & (places >= ends.part(0, batch, None))


@microsoft("MultiHeadAttention", most_outputs=3, ranks=(3,), lacks=without("past_sequence_length", "cache_indirection"))
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    padding: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Value, Value, Value]:
    if not key or not value:
        raise UnsupportedError("packed keys and values are not supported")
    width = query.shape[2]
    q = _heads(query + bias.part(0, 0, width) if bias else query, num_heads)
    k, v = key, value
    if key.rank == 3:  # Otherwise they come from a cache, and have had their bias.
        k = _heads(key + bias.part(0, width, 2 * width) if bias else key, num_heads)
        v = _heads(value + bias.part(0, 2 * width, None) if bias else value, num_heads)
    causal = bool(unidirectional) and q.shape[2] > 1
    if causal and k.shape[2] != q.shape[2]:
        raise UnsupportedError("'unidirectional' is not supported unless there are as many new keys as queries")
    if past_key and past_value:
        k, v = calls.concat([past_key, k], 2), calls.concat([past_value, v], 2)
    mask = attention_bias
    if padding:
        hidden = where(_seen_keys(padding, q.shape[0], k.shape[2]), constant(0, q.dtype), mask_filter_value)
        mask = mask + hidden if mask else hidden
    return _attend(q, k, v, mask, causal, scale), k, v


@microsoft(
    "Attention",
    only={"do_rotary": (0,), "past_present_share_buffer": (0,)},
    lacks=without("past_sequence_length"),
)
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    padding: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Any = None,
    scale: float = 0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Value]:
    projected = calls.matmul(x, weights) + bias if bias else calls.matmul(x, weights)
    q, k, v = split(projected, qkv_hidden_sizes, axis=2, outputs=3)
    past_key, past_value = (past and squeeze(past.part(0, n, n + 1), [0]) for n in (0, 1))
    settings: dict[str, Any] = {
        "mask_filter_value": mask_filter_value,
        "scale": scale,
        "unidirectional": unidirectional,
    }
    y, *cache = multi_head_attention(
        q, k, v, None, padding, attention_bias, past_key, past_value, num_heads=num_heads, **settings
    )
    return [y, calls.concat([unsqueeze(each, 0) for each in cache], 0)] if outputs > 1 else [y]
