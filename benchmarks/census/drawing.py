"""Draws cases from the layers of vision, speech and language models, and from the awkward ends."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import torch

import ckw_py as ckw
from benchmarks.census import cases
from benchmarks.census.cases import Case, Shape


class Transformer(NamedTuple):
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_dim: int
    vocabulary: int


_TRANSFORMERS = {
    "Whisper tiny": Transformer(384, 1536, 6, 6, 64, 51865),
    "MiniLM": Transformer(384, 1536, 12, 12, 32, 30522),
    "SmolLM2-135M": Transformer(576, 1536, 9, 3, 64, 49152),
    "GPT-2, BERT base, ViT-B and wav2vec2 base": Transformer(768, 3072, 12, 12, 64, 50257),
    "Qwen2-0.5B": Transformer(896, 4864, 14, 2, 64, 151936),
    "Whisper large": Transformer(1280, 5120, 20, 20, 64, 51866),
    "Gemma 2B": Transformer(2048, 16384, 8, 1, 256, 256000),
    "Phi-2": Transformer(2560, 10240, 32, 32, 80, 51200),
    "Llama 2 7B": Transformer(4096, 11008, 32, 32, 128, 32000),
    "Llama 3 8B": Transformer(4096, 14336, 32, 8, 128, 128256),
}
# The sides and channels of the stages of ResNets, MobileNets, ConvNeXt and U-Nets.
_STAGES = [(112, 32), (56, 64), (56, 96), (56, 144), (28, 128), (28, 192), (14, 256), (14, 384), (7, 512), (7, 960)]
_STAGES += [(256, 64), (64, 320), (32, 640), (8, 1280)]


class Band(NamedTuple):
    """Of the work in a case. Below it a call is all launch, and above it a run takes too long."""

    multiply_adds: tuple[float, float]
    elements: tuple[float, float]

    def holds(self, case: Case) -> bool:
        result = case.pytorch(*_placeholders(case))
        inputs = sum(map(math.prod, case.shapes))
        # A gather reads only what it takes.
        elements = result.numel() + (min(inputs, result.numel()) if case.index_limit else inputs)
        amounts = list(zip((case.multiply_adds, elements), self, strict=True))
        is_enough = any(n >= low for n, (low, _) in amounts)
        return is_enough and inputs <= self.elements[1] and all(n <= high for n, (_, high) in amounts)


ON_GPU, ON_CPU = Band((2e8, 1e11), (2e6, 1.5e8)), Band((2e7, 2e9), (1e6, 4e7))


def _placeholders(case: Case) -> list[torch.Tensor]:
    tensors = [torch.empty(shape, device="meta") for shape in case.shapes]
    return [*tensors[:-1], tensors[-1].long()] if case.index_limit else tensors


class _Draws:
    """Each public method draws one kind of case."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self._any = self.random.choice

    def _between(self, low: int, high: int) -> int:
        """Evenly in the logarithm."""
        return int(low * ((high + 1) / low) ** self.random.random())

    def _model(self) -> Transformer:
        return self._any([*_TRANSFORMERS.values()])

    def _batch(self) -> int:
        return 1 << self.random.randrange(8)

    def _tokens(self) -> int:
        return self._any([self._between(1, 16384), 128 << self.random.randrange(8), 1500, 197 * self._batch()])

    def _feature_maps(self) -> Shape:
        side, channels = self._any(_STAGES)
        return self._batch(), side, side, channels

    def _matrix(self) -> Shape:
        model = self._model()
        length = self._any([model.width, model.hidden, model.vocabulary, self._between(3, 200000)])
        return self._between(1, 2**20), length

    def _linear(self, rows: int) -> Case:
        width, hidden, heads, key_heads, head_dim, vocabulary = self._model()
        projections = (heads + 2 * key_heads) * head_dim
        n, k = self._any([(width, width), (projections, width), (hidden, width), (width, hidden), (vocabulary, width)])
        return cases.matmul(rows, n, k, weights=self._any([False, True]))

    def linear_layer(self) -> Case:
        return self._linear(self._tokens())

    def linear_layer_of_few_tokens(self) -> Case:
        return self._linear(self._any([1, self._between(1, 64)]))

    def skinny_product(self) -> Case:
        few, some, many = self._between(1, 64), self._between(8, 256), self._between(1000, 2**20)
        wide = self._between(256, 16384)
        return cases.matmul(*self._any([(many, few, wide), (few, some, many), (many, wide, few), (wide, 1, many)]))

    def batched_product(self) -> Case:
        most = self._any([16, 64, 512])
        m, n, k = (self._any([most // 2, self._between(most // 8, most)]) for _ in "mnk")
        return cases.matmul(m, n, k, (self._between(8, 2**17),), self._any([False, True]))

    def odd_product(self) -> Case:
        return cases.matmul(*(self._between(100, 5000) for _ in "mnk"))

    def attention(self) -> Case:
        model, length = self._model(), self._any([self._between(50, 8192), 197, 512, 1500, 2048])
        heads = self._batch(), model.heads, model.key_heads
        return cases.attention(*heads, length, length, model.head_dim, self._any([False, True]))

    def attention_over_a_cache(self) -> Case:
        model, queries = self._model(), self._any([1, 1, 1, self._between(2, 16)])
        heads = self._between(1, 32), model.heads, model.key_heads
        return cases.attention(*heads, queries, self._between(256, 32768), model.head_dim, False)

    def convolution(self) -> Case:
        x, size, stride = self._feature_maps(), self._any([1, 3, 3]), self._any([1, 1, 2])
        return cases.convolution(x, x[3] * self._any([1, 2, 4, 8]) // 2, (size, size), (stride, stride))

    def grouped_convolution(self) -> Case:
        x, stride = self._feature_maps(), self._any([1, 1, 2])
        size, groups = self._any([(3, x[3] // self._any([4, 8, 16])), (self._any([3, 3, 5, 7, 13]), x[3])])
        return cases.convolution(x, x[3], (size, size), (stride, stride), groups)

    def other_convolution(self) -> Case:
        """A stem, a layer of a speech model, or a decoder's."""
        (size, stride, outputs), x = self._any([(7, 2, 64), (3, 2, 32), (3, 1, 64)]), self._feature_maps()
        channels, taps, step = self._any([(80, 3, 1), (384, 3, 2), (512, 3, 2), (128, 7, 1), (32, 11, 1)])
        frames = self._batch(), 1, self._between(500, 50000), channels
        stem = cases.convolution((x[0], 224, 224, 3), outputs, (size, size), (stride, stride))
        speech = cases.convolution(frames, 384 if channels == 80 else channels, (1, taps), (1, step))
        return self._any([stem, speech, cases.transposed_convolution(x, x[3] // 2, self._any([2, 4]))])

    def normalisation(self) -> Case:
        return cases.normalisation(self._any(["softmax", "layer_norm", "rms_norm"]), *self._matrix())

    def reduction(self) -> Case:
        kind, (batch, side, _, channels) = self._any(["sum", "mean", "max", "min", "argmax"]), self._feature_maps()
        shape, axis = self._any([(self._matrix(), self._any([0, 1])), ((batch, side * side, channels), 1)])
        return cases.reduction(kind, shape, axis)

    def elementwise(self) -> Case:
        shape = self._any([self._matrix(), self._feature_maps()])
        kind = self._any(["relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "softplus", "hard_swish"])
        other = self._any([shape, shape[-1:], (*shape[:-1], 1)])
        return self._any([cases.activation(kind, shape), cases.addition(shape, other)])

    def movement(self) -> Case:
        x, matrix, model = self._feature_maps(), self._matrix(), self._model()
        heads = x[0], self._between(16, 2048), model.heads, model.head_dim
        return self._any(
            [
                cases.transposition(*self._any([(matrix, (1, 0)), (x, (0, 3, 1, 2)), (heads, (0, 2, 1, 3))])),
                cases.gathering(matrix, self._tokens(), self._any([0, 0, 1])),
                cases.concatenation(*self._any([(x, 3), (heads, 1), (matrix, 1)])),
                cases.padding(x, self._any([1, 3])),
            ]
        )

    def window(self) -> Case:
        x, (size, stride) = self._feature_maps(), self._any([(2, 2), (3, 2), (3, 1)])
        pooling = cases.pooling(self._any(["max_pool2d", "avg_pool2d"]), x, size, stride)
        return self._any([pooling, cases.resizing(self._any(["nearest", "bilinear"]), x)])


def draw(seed: int, count: int, band: Band, types: list[ckw.DType]) -> Iterator[tuple[Case, ckw.DType]]:
    """The kinds take turns. Only products are drawn in f64."""
    draws, seen = _Draws(seed), set()
    kinds = [kind for name, kind in vars(_Draws).items() if not name.startswith("_")]
    while len(seen) < count:
        case, dtype = kinds[len(seen) % len(kinds)](draws), draws.random.choice(types)
        if (case.work, dtype) not in seen and (dtype is not ckw.f64 or "matmul" in case.work) and band.holds(case):
            seen.add((case.work, dtype))
            yield case, dtype
