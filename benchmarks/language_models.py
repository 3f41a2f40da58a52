"""Language models of published architectures, with random weights, as PyTorch exports them from transformers."""

import copy
import io
import warnings
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper

import ckw_py as ckw
from benchmarks import networks

_SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
DECODERS = {"SmolLM2-135M": transformers.LlamaConfig(**_SMOLLM2), "GPT-2": transformers.GPT2Config()}
MINILM = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
BERT_BASE = transformers.BertConfig()


def _with_own_biases(model: Any) -> Any:
    """A new model's biases and norms are all alike, so its export would hold each just once."""
    for vector in (each.data for each in model.parameters() if each.ndim == 1):
        vector += 0.02 * torch.randn_like(vector)
    return model


class Encoder(torch.nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.bert = _with_own_biases(transformers.BertModel(config, add_pooling_layer=False))

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        return self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state

    def export(self) -> bytes:
        inputs = networks.sentences(2, 16)
        return export(self, inputs, ["hidden"], {name: {0: "batch", 1: "tokens"} for name in inputs})


class Decoder(torch.nn.Module):
    """Takes and gives the KV cache as tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, config = model, model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._cache_shape = heads, config.hidden_size // config.num_attention_heads
        parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
        self.carry = {f"present.{part}": f"past_key_values.{part}" for part in parts}

    @staticmethod
    def of(config: Any) -> "Decoder":
        return Decoder(_with_own_biases(transformers.AutoModelForCausalLM.from_config(config))).eval()

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        given = {"attention_mask": attention_mask, "position_ids": position_ids, "past_key_values": cache}
        logits = self.model(input_ids, use_cache=True, **given).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def inputs(self, tokens: int, past: int) -> dict[str, np.ndarray]:
        random, (heads, width) = np.random.default_rng(0), self._cache_shape
        dtype = torch.empty(0, dtype=self.model.dtype).numpy().dtype
        return {
            "input_ids": random.integers(0, self.model.config.vocab_size, (1, tokens)),
            "attention_mask": np.ones((1, past + tokens), np.int64),
            "position_ids": np.arange(past, past + tokens)[None],
        } | {name: random.standard_normal((1, heads, past, width)).astype(dtype) for name in self.carry.values()}

    def export(self) -> bytes:
        inputs = self.inputs(2, 3)
        axes = {name: {0: "batch", 2: "past"} for name in self.carry.values()}
        axes |= {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "position_ids")}
        return export(self, inputs, ["logits", *self.carry], axes | {"attention_mask": {0: "batch", 1: "total"}})


def export(module: Any, inputs: dict[str, Any], outputs: list[str], free_axes: dict[str, dict[int, str]]) -> bytes:
    names = {"input_names": [*inputs], "output_names": outputs, "dynamic_axes": free_axes}
    module, weight = copy.deepcopy(module).eval(), next(module.parameters())
    for inner in module.children():
        # For halves, this exporter makes an invalid model of scaled_dot_product_attention.
        if isinstance(inner, transformers.PreTrainedModel) and weight.dtype == torch.float16:
            inner.set_attn_implementation("eager")
    tensors = tuple(torch.from_numpy(each).to(weight.device) for each in inputs.values())
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(module, tensors, file := io.BytesIO(), dynamo=False, **names)
    return file.getvalue()


def in_4_bits(exported: bytes) -> bytes:
    """With onnxruntime's MatMulNBits for each product with weights."""
    model = onnx.load_from_string(exported)
    graph, stored = model.graph, {each.name: each for each in model.graph.initializer}
    for node in graph.node:
        if node.op_type == "MatMul" and (name := node.input[1]) in stored:
            inner, columns = (matrix := numpy_helper.to_array(stored[name])).shape
            weights, names = ckw.ops.QuantisedWeights.from_floats(matrix, block_size=32), [name, f"{name}.scales"]
            levels = np.ascontiguousarray(weights.words.T).view(np.uint8).reshape(columns, -1, 16)
            stored[name].CopyFrom(numpy_helper.from_array(levels, name))
            graph.initializer.append(numpy_helper.from_array(weights.scales.T.copy(), names[1]))
            settings: dict[str, Any] = {"K": inner, "N": columns, "block_size": 32, "domain": "com.microsoft"}
            node.CopyFrom(helper.make_node("MatMulNBits", [node.input[0], *names], node.output, node.name, **settings))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()
