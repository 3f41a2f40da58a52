"""Real networks with their published weights, from the Hugging Face hub."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def minilm_path(name: str = "model") -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """Random tokens. Each sentence is padded by up to half of its length."""
    random = np.random.default_rng(0)
    mask = (np.arange(length) < random.integers(-(-length // 2), length + 1, (batch, 1))).astype(np.int64)
    ids = random.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def resnet_weights(depth: int) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))


def resnet(weights: dict[str, np.ndarray]) -> onnx.ModelProto:
    """The hub has no ONNX file of it, so this spells it out from weights named as timm and torchvision name them."""
    nodes = []

    def node(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{kind}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x: str, convolution: str, norm: str, stride: int = 1) -> str:
        padding = weights[f"{convolution}.weight"].shape[-1] // 2
        x = node("Conv", x, f"{convolution}.weight", strides=[stride] * 2, pads=[padding] * 4)
        return node(
            "BatchNormalization", x, *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        )

    x = node("Relu", layer("pictures", "conv1", "bn1", 2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, number in itertools.product(range(1, 5), range(36)):
        block, stride = f"layer{stage}.{number}", 2 if stage > 1 and not number else 1
        if count := sum(f"{block}.conv{n}.weight" in weights for n in (1, 2, 3)):
            y = x
            for n in range(1, count + 1):
                y = layer(
                    y if n == 1 else node("Relu", y),
                    f"{block}.conv{n}",
                    f"{block}.bn{n}",
                    stride if n == count - 1 else 1,
                )
            if f"{block}.downsample.0.weight" in weights:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = node("Relu", node("Add", y, x))
    x = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("pictures", TensorProto.FLOAT, ("batch", 3, "height", "width"))],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, ("batch", len(weights["fc.bias"])))],
        [numpy_helper.from_array(data, name) for name, data in weights.items() if data.dtype.kind == "f"],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
