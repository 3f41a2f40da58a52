"""Views, fusion, layouts and shared buffers, in graphs that nobody thought of. CKW_GRAPHS=1000 runs that many."""

import math
import os

import numpy as np
import pytest

from tests.models.building import Graph, check
from tests.models.node_suite import with_free_dims
from tests.retargeting import with_relays


class RandomGraph(Graph):
    def __init__(self, seed):
        super().__init__(seed=seed)
        self.shapes = {}
        shape = self.random.choice([1, 2, 3, 4, 6, 9, 16, 20], self.pick([2, 3, 4, 4])).tolist()
        self.shapes[self.input(self.normal(*shape))] = shape

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def operand(self, shape):
        """An earlier value, a weight or a new input."""
        if (earlier := [name for name, each in self.shapes.items() if each == shape]) and self.pick([0, 1, 1]):
            return self.pick(earlier)
        return self.pick([self.weight, self.weight, self.input])(self.normal(*shape))

    def grow(self):
        x = self.pick(list(self.shapes)[-self.pick([1, 1, 1, 4]) :])
        moves = [self.unary, self.binary, self.binary, self.binary, self.turn, self.reshape, self.reshape, self.part]
        moves += [self.product, self.product, self.lines, self.reduce, self.join, self.pick_rows, self.repeat]
        moves += [self.convolve, self.convolve, self.convolve, self.pool] * (len(self.shapes[x]) == 4)
        shape = list(self.shapes[x])
        y, shape = self.pick(moves)(x, shape, int(self.random.integers(len(shape))))
        if math.prod(shape) < 200_000:
            self.shapes[y] = shape

    def unary(self, x, shape, _):
        return self.pick([self.Relu, self.Neg, self.Sigmoid, self.Abs, self.Identity, self.Softsign])(x), shape

    def binary(self, x, shape, axis):
        other = self.pick([shape, shape[axis:], [], [self.pick([1, extent]) for extent in shape]])
        pair = [x, self.operand(other)][:: self.pick([1, -1])]
        return self.pick([self.Add, self.Mul, self.Sub, self.Max])(*pair), shape

    def turn(self, x, shape, _):
        order = self.random.permutation(len(shape)).tolist()
        return self.Transpose(x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape, axis):
        if len(shape) < 5 and self.pick([0, 1]):
            factor = self.pick([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        else:
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        return self.Reshape(x, shape), shape

    def part(self, x, shape, axis):
        start, step = int(self.random.integers(shape[axis])), self.pick([1, 1, 2, -1, -3])
        shape[axis] = len(range(shape[axis])[start::step])
        return self.Slice(x, [start], [step * 10**6], [axis], [step]), shape

    def product(self, x, shape, axis):
        columns = self.pick([1, 5, 8, 24, 33])
        other = self.operand([*shape[axis:-2], shape[-1], columns])
        return self.Mul(self.MatMul(x, other), shape[-1] ** -0.5), [*shape[:-1], columns]

    def lines(self, x, shape, axis):
        return self.pick([self.Softmax, self.LogSoftmax])(x, axis=axis), shape

    def reduce(self, x, shape, axis):
        shape[axis] = 1
        return self.pick([self.ReduceMean, self.ReduceMax])(x, [axis]), shape

    def join(self, x, shape, axis):
        other = self.operand(list(shape))
        shape[axis] *= 2
        return self.Concat(*[x, other][:: self.pick([1, -1])], axis=axis), shape

    def pick_rows(self, x, shape, axis):
        indices = self.random.integers(-shape[axis], shape[axis], self.pick([1, 2, 7]))
        shape[axis] = len(indices)
        return self.Gather(x, self.pick([self.weight, self.input])(indices), axis=axis), shape

    def repeat(self, x, shape, _):
        shape = [3 if extent == 1 else extent for extent in shape]
        return self.Expand(x, shape), shape

    def convolve(self, x, shape, _):
        groups, size, stride = self.pick([1, 1, shape[1]]), self.pick([1, 3]), self.pick([1, 2])
        outputs = groups * self.pick([1, 2] if groups > 1 else [3, 16])
        weights = self.operand([outputs, shape[1] // groups, size, size])
        y = self.Conv(x, weights, self.normal(outputs), group=groups, strides=[stride] * 2, pads=[size // 2] * 4)
        return y, [shape[0], outputs, *(-(-extent // stride) for extent in shape[2:])]

    def pool(self, x, shape, _):
        y = self.pick([self.MaxPool, self.AveragePool])(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return y, [*shape[:2], *(-(-extent // 2) for extent in shape[2:])]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("CKW_GRAPHS", 4))))
@pytest.mark.parametrize("in_relays", [False, True])
def test_a_random_graph_agrees_with_onnxruntime(seed, in_relays, device, monkeypatch):
    g, device = RandomGraph(seed), with_relays(device, monkeypatch) if in_relays else device
    for _ in range(10):
        g.grow()
    names = list(g.shapes)
    outputs = dict.fromkeys([names[-1], *(g.pick(names) for _ in range(g.pick([0, 1, 2])))])
    inputs = {name: np.asarray(each) for name, each in g.inputs.items()}
    model = g.model(*outputs)
    check(with_free_dims(model) if seed % 2 else model, inputs, device, tolerance=2e-4)
