"""A generated token and other brief runs, beside onnxruntime on a CPU and PyTorch replayed as a CUDA graph on a GPU."""

import copy
import itertools
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyopencl.array

import ckw_py as ckw
from benchmarks.harness import OURS, Bench, Row
from benchmarks.timing import Contender, race

_PAST = 130
# A host that has slept is slower for a while, and on a GPU brief runs are bound by the host.
_RESTS = {"": 0.01, ", with no rest": 0.0}


def run(bench: Bench) -> Iterator[Row]:
    needs = "onnx", "transformers", "torchvision" if bench.on_gpu else "onnxruntime"
    if not all(map(find_spec, needs)):
        print(f"Serving is left out: it needs {', '.join(needs)}.")
        return
    from benchmarks import language_models

    for name in language_models.DECODERS:
        yield from (_token_on_gpu if bench.on_gpu else _tokens_on_cpu)(bench, name)
    if bench.on_gpu:
        wholes = "BERT base, 1x128 tokens", "BERT base, 64x128 tokens", "ResNet-50, batch 1"
        yield from (row for name in wholes for row in _whole_on_gpu(bench, name))
    else:
        yield from _tokens_on_cpu(bench, "SmolLM2-135M", "4-bit")
        yield from (_quantised(bench, *shape) for shape in ((1, 16), (8, 128)))


def _generating(prepared: Any, decoder: Any, inputs: dict[str, Any]) -> Callable[[int], Any]:
    """Each call adds a token to the cache, and brings its logits to the host."""
    prepared.warm(past=range(_PAST, 3 * _PAST), total=lambda dims: dims["past"] + 1)
    session, places = prepared.session(decoder.carry), itertools.count(_PAST)

    def step(_: int) -> Any:
        if (place := next(places)) == _PAST:
            return session.run(inputs)[0]
        grown = {"attention_mask": np.ones((1, place + 1), np.int64), "position_ids": np.int64([[place]])}
        return session.run({"input_ids": inputs["input_ids"], **grown})[0]

    return step


def _row(
    bench: Bench, work: str, ours: Contender, peer: tuple[str, Contender], exact: Any, goal: str, rest: float = 0.01
) -> Row:
    """Rounding adds up over a model's layers, so our error may be as large as twice the peer's."""
    contenders = dict([(OURS, ours), peer])
    errors = {name: bench.error(each.call(0), exact) for name, each in contenders.items()}
    if not errors[OURS] <= max(2 * errors[peer[0]], 1e-5):
        raise SystemExit(f"{work}: our result is wrong, with a relative error of {errors[OURS]:.2e}")
    seconds = race(contenders, bench.rounds, rest)
    return Row(work, seconds, errors, peer[0], seconds[peer[0]] / seconds[OURS], goal)


def _tokens_on_cpu(bench: Bench, name: str, weights: str = "f32") -> Iterator[Row]:
    import onnxruntime

    from benchmarks import language_models

    decoder, options = language_models.Decoder.of(language_models.DECODERS[name]), onnxruntime.SessionOptions()
    options.intra_op_num_threads, model = bench.device.target.compute_units, decoder.export()
    model = language_models.in_4_bits(model) if weights == "4-bit" else model
    prepared, theirs = ckw.onnx.prepare(model, bench.device), onnxruntime.InferenceSession(model, options)
    token, prompt = decoder.inputs(1, _PAST), decoder.inputs(128, 0)
    for work, inputs, ours, goal in (
        ("a token in a session", token, _generating(prepared, decoder, token), "0.9"),
        ("a token by run", token, lambda _: prepared.run(token)[0], "0.6"),
        ("a prompt of 128 tokens", prompt, lambda _: prepared.run(prompt)[0], ""),
    ):
        peer = Contender(bench.host, lambda _, inputs=inputs: theirs.run(None, inputs)[0])
        exact = peer.call(0).astype(np.float64)
        yield _row(bench, f"{name} {weights}, {work}", Contender(bench.host, ours), ("onnxruntime", peer), exact, goal)


def _quantised(bench: Bench, batch: int, tokens: int) -> Row:
    """Rounding to levels makes any two int8 runs differ, so both are held against the f32 model."""
    import onnxruntime

    from benchmarks import networks

    paths, inputs = [networks.minilm_path(x) for x in ("model_quantized", "model")], networks.sentences(batch, tokens)
    ours, in_f32 = (ckw.onnx.prepare(path, bench.device) for path in paths)
    exact = in_f32.run(inputs)[0].astype(np.float64)
    errors = {OURS: bench.error(ours.run(inputs)[0], exact)}
    errors["onnxruntime"] = bench.error(onnxruntime.InferenceSession(paths[0]).run(None, inputs)[0], exact)
    if not errors[OURS] <= 1.5 * errors["onnxruntime"]:
        raise SystemExit(f"our int8 MiniLM is wrong: the relative errors are {errors}")
    models = {OURS: ours, (peer := "ours in f32"): in_f32}
    contenders = {name: Contender(bench.host, lambda _, x=x: x.run(inputs)) for name, x in models.items()}
    seconds = race(contenders, bench.rounds, rest=0.01)
    work = f"all-MiniLM-L6-v2 int8, {batch}x{tokens} tokens"
    return Row(work, seconds, errors, peer, seconds[peer] / seconds[OURS], "1")


def _replayed(module: Any, inputs: dict[str, Any]) -> tuple[Callable[[], Any], Any]:
    """A replay of its CUDA graph that gives the first output, and that output in f64."""
    import torch

    def first(outputs: Any) -> Any:
        return outputs[0] if isinstance(outputs, tuple) else outputs

    tensors, graph = [torch.from_numpy(each).cuda() for each in inputs.values()], torch.cuda.CUDAGraph()
    with torch.no_grad():
        torch.backends.cudnn.benchmark = False
        exact = first(copy.deepcopy(module).double()(*(x.double() if x.is_floating_point() else x for x in tensors)))
        torch.backends.cudnn.benchmark = True  # cuDNN tries its kernels, and keeps the fastest.
        module(*tensors)
        with torch.cuda.graph(graph):
            output = first(module(*tensors))
    return lambda held=(module, tensors): graph.replay() or output, exact


def _token_on_gpu(bench: Bench, name: str) -> Iterator[Row]:
    """Both wait for each token's logits on the host. The peer's cache keeps its length."""
    import torch

    from benchmarks import language_models

    with torch.device("cuda"):
        decoder = language_models.Decoder.of(language_models.DECODERS[name]).half()
    inputs, prepared = decoder.inputs(1, _PAST), ckw.onnx.prepare(decoder.export(), bench.device)
    replay, exact = _replayed(decoder, inputs)
    peer = "CUDA graph", Contender(bench.host, lambda _: replay().cpu().numpy())
    for words, rest in _RESTS.items():
        ours = Contender(bench.host, _generating(prepared, decoder, inputs))
        yield _row(bench, f"{name} f16, a token in a session{words}", ours, peer, exact, "0.9", rest)


def _whole_on_gpu(bench: Bench, name: str) -> Iterator[Row]:
    """With inputs and outputs on the device. Each run is waited for, so the host's time counts."""
    import torch
    import torchvision

    from benchmarks import language_models, networks

    if name.startswith("BERT"):
        with torch.device("cuda"):
            module = language_models.Encoder(language_models.BERT_BASE).half().eval()
        inputs, model = networks.sentences(64 if "64x" in name else 1, 128), module.export()
    else:
        module = torchvision.models.resnet50().eval()
        for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            torch.nn.init.uniform_(norm.weight, 0.5, 1)  # With ones, random weights come near overflowing f16.
        inputs = {"pictures": np.random.default_rng(0).standard_normal((1, 3, 224, 224)).astype(np.float16)}
        model = language_models.export(module.half().cuda(), inputs, ["scores"], {"pictures": {0: "batch"}})
    replay, exact = _replayed(module, inputs)
    prepared, queue = ckw.onnx.prepare(model, bench.device), bench.device.queue
    arrays = {name: pyopencl.array.to_device(queue, each) for name, each in inputs.items()}
    ours = Contender(bench.host, lambda _: (prepared.run(arrays)[0], queue.finish())[0])
    peer = Contender(bench.host, lambda _: (replay(), torch.cuda.synchronize())[0])
    goal = "0.6" if "1x128" in name else "0.9"
    for words, rest in _RESTS.items():
        yield _row(bench, f"{name}, f16{words}", ours, ("CUDA graph", peer), exact, goal, rest)
