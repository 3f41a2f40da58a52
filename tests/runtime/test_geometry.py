"""Overlap, alignment and group sizes, against brute force."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ckw_py as ckw
from ckw_py.launching.limits import choose_group
from ckw_py.launching.memory_layout import MemoryLayout

quickly = settings(derandomize=True, deadline=None, max_examples=200)
axes = st.lists(st.tuples(st.integers(1, 4), st.integers(-12, 12) | st.just(1)), max_size=4)
layouts = st.builds(
    lambda axes, offset, skew: MemoryLayout(
        ckw.f32, tuple(n for n, _ in axes), tuple(s for _, s in axes), offset, skew
    ),
    axes,
    st.integers(0, 8),
    st.sampled_from([0, 4, 8]),
)


def positions(layout):
    return [layout.offset + sum(map(int.__mul__, index, layout.strides)) for index in np.ndindex(layout.shape)]


@quickly
@given(layouts, layouts)
def test_overlap_is_exact(first, second):
    own = positions(first)
    assert first.bounds == (min(own), max(own) + 1)
    assert first.overlaps_itself() == (len(set(own)) < len(own))
    assert first.overlaps(second, 4 * (second.offset - first.offset)) == bool(set(own) & set(positions(second)))


@quickly
@given(layouts.filter(lambda layout: layout.shape))
def test_form_says_what_the_addresses_show(layout):
    normalised = layout.normalised()
    assert positions(normalised) == positions(layout)
    addresses = layout.skew + 4 * np.reshape(positions(layout), layout.shape)
    form = normalised.form()
    assert form.contiguous == (np.diff(addresses) == 4).all()
    # A driver may move the buffer, so an offset cannot make up for a misaligned host pointer.
    assert form.aligned == (form.contiguous and not layout.skew % 16 and not (addresses[..., 0] % 16).any())
    if len(layout.shape) >= 3:
        rows = addresses[..., 0].reshape(-1, math.prod(layout.shape[-3:-1]))[0]
        assert form.joined == (len(set(np.diff(rows))) <= 1)


@quickly
@given(st.lists(st.integers(1, 5000), min_size=1, max_size=3), st.sampled_from([1, 48, 256, 1024]))
def test_groups_fit_and_keep_the_device_busy(items, limit):
    gpu = choose_group(tuple(items), ckw.Target(name="gpu"), limit, [1024, 1024, 64])
    assert math.prod(gpu) <= min(limit, 256)
    assert all(size < 2 * count for size, count in zip(gpu, items, strict=True))
    assert limit < 128 or math.prod(gpu) >= min(64, math.prod(items))
    cpu = choose_group(tuple(items), ckw.Target(name="cpu", kind="cpu", compute_units=8), limit, [4096] * 3)
    assert math.prod(cpu) <= limit
    assert math.prod(items) / math.prod(cpu) >= min(math.prod(items), 8 * 8)
