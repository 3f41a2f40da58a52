"""Whole networks through the ONNX back end, beside onnxruntime on a CPU and PyTorch's eager mode on a GPU."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyopencl.array

import ckw_py as ckw
from benchmarks.harness import Bench, Row
from benchmarks.timing import Contender


def run(bench: Bench) -> Iterator[Row]:
    needs = (
        ("onnx", "transformers", "torchvision")
        if bench.on_gpu
        else ("onnx", "onnxruntime", "huggingface_hub", "safetensors")
    )
    if not all(map(find_spec, needs)):
        print(f"Models are left out: they need {', '.join(needs)}.")
        return
    for work, model, inputs, peers, expected in (_beside_pytorch if bench.on_gpu else _beside_onnxruntime)(bench):
        prepared = ckw.onnx.prepare(model, bench.device)
        if bench.on_gpu:
            inputs = {name: pyopencl.array.to_device(bench.device.queue, each) for name, each in inputs.items()}
        launches = sum(each.launches for each in prepared.profile(inputs))
        yield bench.compare(
            f"{work}, {launches} launches",
            lambda _, prepared=prepared, inputs=inputs: prepared.run(inputs)[0],
            peers,
            expected,
            goal="0.9" if bench.on_gpu else "1.0",
        )


def _pictures(batch: int) -> dict[str, np.ndarray]:
    return {"pictures": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def _beside_onnxruntime(bench: Bench) -> Iterator[tuple[Any, ...]]:
    """With the published weights. Results are checked against the peer's."""
    import onnxruntime

    from benchmarks import networks

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = bench.device.target.compute_units
    cases = [("all-MiniLM-L6-v2, 8x128 tokens", networks.minilm_path(), networks.sentences(8, 128))]
    for depth in (18, 50):
        model = networks.resnet(networks.resnet_weights(depth)).SerializeToString()
        cases.append((f"ResNet-{depth}, batch 1", model, _pictures(1)))
    for work, model, inputs in cases:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        peer = Contender(bench.host, lambda _, session=session, inputs=inputs: session.run(None, inputs)[0])
        yield work, model, inputs, {"onnxruntime": peer}, peer.call(0).astype(np.float64)


def _beside_pytorch(bench: Bench) -> Iterator[tuple[Any, ...]]:
    """With random weights, and with inputs and outputs on the device for both."""
    import torch
    import torchvision

    from benchmarks import language_models, networks

    def eager(module: Any, inputs: list[Any]) -> Contender:
        return Contender(bench.cuda, torch.inference_mode()(lambda _: module(*inputs)))

    def in_float64(module: Any, inputs: list[Any]) -> Any:
        torch.backends.cudnn.benchmark = False
        with torch.no_grad():
            exact = module.double()(*(each.double() if each.is_floating_point() else each for each in inputs))
        module.float()
        torch.backends.cudnn.benchmark = True  # cuDNN tries its kernels, and keeps the fastest.
        return exact

    encoder, inputs = language_models.Encoder(language_models.MINILM).eval().cuda(), networks.sentences(64, 128)
    model, tensors = encoder.export(), [torch.from_numpy(each).cuda() for each in inputs.values()]
    exact = in_float64(encoder, tensors)
    yield "all-MiniLM-L6-v2's architecture, 64x128 tokens", model, inputs, {"PyTorch": eager(encoder, tensors)}, exact

    inputs = _pictures(64)
    pictures = torch.from_numpy(inputs["pictures"]).cuda()
    for depth in (18, 50):
        module = torchvision.models.get_model(f"resnet{depth}").eval()
        model = networks.resnet({name: each.numpy() for name, each in module.state_dict().items()})
        exact = in_float64(module.cuda(), [pictures])
        yield f"ResNet-{depth}, batch 64", model, inputs, {"PyTorch": eager(module, [pictures])}, exact
