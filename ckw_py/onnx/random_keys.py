"""The keys from which a model's random nodes draw. They are one more input of its networks, new in each run."""

import secrets
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.graph.values import Input
from ckw_py.onnx.inlining import nodes_in
from ckw_py.onnx.support import attributes_of

_RANDOM = "Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"
# Odd, so that a node's keys never repeat, and irregular, so that they miss those of other seeds.
_STRIDE = 0x9E3779B97F4A7C15


class RandomKeys:
    def __init__(self, graph: onnx.GraphProto) -> None:
        """With its functions inlined, so that each call of one draws its own numbers."""
        nodes = [x for x in nodes_in(graph) if not x.domain and x.op_type in _RANDOM and x.output]
        # No input of a valid model has this name.
        self.input = Input("", dtype=dtypes.i64, shape=(len(nodes),))
        # By the name of the node's output.
        self.of_node = {x.output[0]: self.input.part(0, n, n + 1).reshape() for n, x in enumerate(nodes)}
        self._first = np.array([_first_key(attributes_of(each).get("seed")) for each in nodes], np.uint64)
        self._runs = count()

    def for_next_run(self) -> NDArray[Any]:
        return (self._first + np.uint64(next(self._runs) * _STRIDE % 2**64)).view(np.int64)


def _first_key(seed: float | None) -> int:
    return secrets.randbits(64) if seed is None else int(np.float64(seed).view(np.uint64))
