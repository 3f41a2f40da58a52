"""The five static types and layouts, with numbers and with device values."""

import copy
import math
import operator

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import (
    ConstantMatrixDescriptor,
    Layout,
    MultiIndex,
    StaticallyIndexedArray,
    StaticBuffer,
    StaticBufferTupleOfVector,
)

ARRAYS = [StaticallyIndexedArray, MultiIndex]


@pytest.mark.parametrize("kind", ARRAYS)
def test_array_construction(kind):
    for given in ([4, 5, 6], (4, 5, 6), range(4, 7), np.arange(4, 7), iter([4, 5, 6]), kind(4, 5, 6)):
        assert list(kind(given)) == [4, 5, 6]
    assert (list(kind()), list(kind.zeros(0)), list(kind(7)), list(kind.zeros(2))) == ([], [], [7], [0, 0])
    assert repr(kind(1, -2)) == f"{kind.__name__}(1, -2)"
    assert kind(1, 2) == (1, 2) != kind(1, 3) != kind(1)


@pytest.mark.parametrize("kind", ARRAYS)
def test_array_indexing(kind):
    array = kind(4, 5, 6)
    array[-1] = 7
    assert (array[0], array[np.int8(2)], array[1:], type(array[1:])) == (4, 7, (5, 7), kind)
    for index in (3, -4, 1.0, True, "0"):
        with pytest.raises(IndexError):
            array[index]
        with pytest.raises(ckw.AuthorError):
            array[index] = 0


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_array_arithmetic(kind, name):
    plain, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    for other in ([1, 2, 3], (1, 2, 3), np.array([1, 2, 3]), kind(1, 2, 3), 3, np.int32(3)):
        array, model, others = kind(7, -8, 9), np.array([7, -8, 9]), np.array(other)
        assert type(plain(other, array)) is kind
        assert list(plain(array, other)) == list(plain(model, others))
        assert list(plain(other, array)) == list(plain(others, model))
        assert in_place(array, other) is array
        assert list(array) == list(plain(model, others))
    with pytest.raises(ckw.AuthorError, match="expected 2 values"):
        plain(kind(1, 2), (1, 2, 3))


def test_exp_and_maximum():
    assert list(MultiIndex(0, 1).exp()) == pytest.approx([1, math.e])
    assert MultiIndex(1, 5).maximum(3) == (3, 5)
    assert StaticallyIndexedArray(1.5, 5).maximum([2, 4]) == (2, 5)


def test_a_multi_index_holds_only_integers():
    w = ckw.KernelWriter("k")
    for value in (1.5, True, "1", None, w.constant(1.5), w.constant([1, 2])):
        with pytest.raises(ckw.AuthorError, match="a coordinate must be"):
            MultiIndex(0, value)


def test_copies_are_independent():
    for original in (MultiIndex(1, 2), StaticBuffer(2, [1, 2]), StaticBufferTupleOfVector(1, 2, [1, 2])):
        duplicate = copy.copy(original)
        duplicate[0] = 9
        assert (list(original), list(duplicate), type(duplicate)) == ([1, 2], [9, 2], type(original))


def test_buffer():
    buffer = StaticBuffer(3, space="local")
    assert (list(buffer), buffer.space, StaticBuffer(0).space) == ([0, 0, 0], "local", "private")
    buffer.assign([1, 2, 3])
    buffer[1] = 9
    assert repr(buffer) == "StaticBuffer(3, [1, 9, 3], space='local')"
    buffer.assign(4)
    assert list(buffer) == [4, 4, 4]
    buffer.clear()
    assert list(buffer) == [0, 0, 0]


def test_tuple_of_vectors():
    buffer = StaticBufferTupleOfVector(2, 4, range(8))
    assert all(buffer[i] == buffer.vector(i // 4)[i % 4] == i for i in range(8))
    assert (buffer.get(6, 2), buffer.get(4, 4), buffer.get(3, 1)) == ((6, 7), (4, 5, 6, 7), (3,))
    buffer.set(2, [20, 30])
    buffer.set_vector(1, 5)
    assert list(buffer) == [0, 1, 20, 30, 5, 5, 5, 5]
    buffer.clear()
    assert list(buffer) == [0] * 8


def test_descriptor():
    padded = ConstantMatrixDescriptor(3, 4, 5)
    assert (padded.lengths, padded.element_count, padded.element_space, padded.offset(2, 3)) == ((3, 4), 12, 15, 13)
    assert ConstantMatrixDescriptor(3, 4).row_stride == 4
    assert padded.sub_matrix(2, 2) == ConstantMatrixDescriptor(2, 2, 5)
    assert repr(padded) == "ConstantMatrixDescriptor(rows=3, columns=4, row_stride=5)"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: MultiIndex.zeros(-1),
        lambda: StaticBuffer(2, space="heap"),
        lambda: StaticBuffer(2.0),
        lambda: StaticBuffer(2).assign([1, 2, 3]),
        lambda: StaticBuffer(2)[2],
        lambda: StaticBufferTupleOfVector(2, 0),
        lambda: StaticBufferTupleOfVector(2, 4).get(1, 2),
        lambda: StaticBufferTupleOfVector(2, 4).get(0, 3),
        lambda: StaticBufferTupleOfVector(2, 4).get(0, 8),
        lambda: StaticBufferTupleOfVector(2, 4).get(8, 4),
        lambda: StaticBufferTupleOfVector(2, 4).set(0, []),
        lambda: StaticBufferTupleOfVector(2, 4).set(0, 1),
        lambda: StaticBufferTupleOfVector(2, 4).vector(2),
        lambda: ConstantMatrixDescriptor(2, 4, 3),
        lambda: ConstantMatrixDescriptor(2, 4, 8).sub_matrix(2, 5),
        lambda: Layout.lanes(0, 4),
    ],
)
def test_misuse(misuse):
    with pytest.raises(ckw.AuthorError):
        misuse()


def test_layouts():
    blocked, interleaved = Layout.lanes(2, 2) * Layout.registers(1, 2), Layout.registers(1, 2) * Layout.lanes(2, 2)
    assert (blocked.shape, blocked.lane_count) == (interleaved.shape, interleaved.lane_count) == ((2, 4), 4)
    assert blocked.elements(3) == [(1, 2), (1, 3)]
    assert interleaved.elements(3) == [(1, 1), (1, 3)]
    assert blocked.T.elements(1) == [(2, 0), (3, 0)]
    assert Layout.lanes(1, 2) * Layout.lanes(1, 4) == Layout.lanes(1, 8)
    assert Layout.registers(2, 1) * Layout.registers(2, 3) == Layout.registers(4, 3)


def test_with_device_values(probe):
    five, x = probe.tile(5, np.int32), probe.tile(0.5, np.float32)
    at = 2 * (MultiIndex(five, 3) + MultiIndex(1, five)) - five
    at += (1, 1)
    for got, wanted in zip([*at, *(five - at), *at.maximum(9)], [8, 12, -3, -7, 9, 12], strict=True):
        probe.expect(got, wanted)
    assert MultiIndex(five, 1) == (five, 1) != MultiIndex(five + 0, 2)
    probe.expect(MultiIndex(five, 1) == (5, 1), True)
    probe.expect(MultiIndex(five, 1) != (4, 1), True)

    powers = (StaticallyIndexedArray(x, 2) * (2, x)).exp()
    probe.expect(powers[0] + powers[1], 2 * math.e, rtol=1e-6)

    buffer = StaticBufferTupleOfVector(2, 2, x)
    buffer.set(2, [x + 1, x + 2])
    probe.expect(sum(buffer.vector(1)) * buffer[0], 2)
    probe.expect(sum(StaticBuffer(3, five)), 15)

    descriptor = ConstantMatrixDescriptor(8, 64, 65)
    probe.expect(descriptor.offset(five, five), 330)
    probe.expect(descriptor.offset(five.astype(ckw.u8), 1), 326)
    probe.expect(descriptor.offset(7, five.astype(ckw.i8)), 460)
    probe.check()
