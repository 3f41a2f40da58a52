"""Each way to convert f16, against NumPy."""

import numpy as np
import pytest

import ckw_py as ckw
from tests.retargeting import emitting_for, hide_instructions

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.fixture(params=["own", "without_fp16", "on_a_gpu", pytest.param("simulated", marks=pytest.mark.oclgrind)])
def converter(request, device):
    if request.param == "simulated":
        return request.getfixturevalue("oclgrind")
    changes = {"own": {}, "without_fp16": {"fp16": False}, "on_a_gpu": {"fp16": False, "kind": "gpu", "cuda_arch": 0}}
    return emitting_for(device, **changes[request.param])


def assert_same_numbers(got, expected):
    np.testing.assert_array_equal(got, expected)
    # NVIDIA's conversions drop the sign of a NaN.
    np.testing.assert_array_equal(np.signbit(got[got == got]), np.signbit(expected[got == got]))


def converted(device, values, dtype, width):
    w = ckw.KernelWriter("convert")
    x, y = w.input("x", values.dtype, "N").sampler(width), w.output("y", dtype, "N").sampler(width)
    at = w.grid(y)
    y.store(at, x.load(at).astype(dtype))
    return device.compile(w.finish())(values)


@pytest.mark.parametrize("width", [1, 8])
def test_every_half_and_every_tie(converter, width):
    assert_converts(converter, width)


@pytest.mark.parametrize("hidden", [(), ("AVX512F",), ("F16C",)], ids=["own", "avx2", "sse"])
def test_a_cpus_widest_vectors(device, monkeypatch, hidden):
    hide_instructions(monkeypatch, hidden)
    assert_converts(emitting_for(device, fp16=False), 16)


def assert_converts(converter, width):
    halves = EVERY_HALF[:: 61 if converter._session.is_simulator else 1]
    assert_same_numbers(converted(converter, halves, ckw.f32, width), halves.astype(np.float32))
    with np.errstate(all="ignore"):
        ties = (halves.astype(np.float32) + np.nextafter(halves, halves * np.float16(np.inf))) / 2
        ties = np.float32([*ties[np.isfinite(ties)], 65520, 2**-25, 1e30, 1e-30, np.inf, np.nan, -0.0])
        floats = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
        assert_same_numbers(converted(converter, floats, ckw.f16, width), floats.astype(np.float16))


def test_a_half_that_is_held_across_a_barrier(converter):
    w = ckw.KernelWriter("held")
    x, y = w.input("x", ckw.f32, 64).sampler(4), w.output("y", ckw.f32, 64).sampler(4)
    at = w.grid(y, group=16)
    rounded = x.load(at).astype(ckw.f16)
    w.barrier()
    y.store(at, rounded.astype(ckw.f32))
    values = np.linspace(-9, 9, 64, dtype=np.float32)
    assert_same_numbers(converter.compile(w.finish())(values), values.astype(np.float16).astype(np.float32))
