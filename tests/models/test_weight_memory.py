"""Weights are resident once, whatever form the kernels want them in."""

import errno
import io
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py.onnx.model import Model
from tests.cases import slow

from .building import Graph, assert_agree, reference

f16, f32 = np.float16, np.float32


def layers(has_cache):
    g = Graph()
    x = g.input(f32(0), "x", [1, 1, "tokens", 256])
    for _ in range(4):
        x = g.MatMul(x, g.normal(256, 256) / 16)
    past = g.input(f32(0), "past", [1, 1, "past", 256])
    y = g.Identity(g.Concat(past, x, axis=2)) if has_cache else g.Add(x, past)
    return g.model(y), lambda n: {"x": g.normal(1, 1, n, 256), "past": g.normal(1, 1, 1, 256)}


def resident_bytes(prepared):
    """Of the weights' mapping as Linux counts them, and of the device's own memory."""
    address = min(each.ctypes.data for each in prepared._model.weight_memory.arrays.values())
    mapped = re.search(rf"^0*{address:x}-.*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S)
    held = {each.int_ptr: each for _, network in prepared._networks.values() for each in network.held}
    return 1024 * int(mapped[1]) + sum(
        each.size for each in held.values() if not each.flags & cl.mem_flags.USE_HOST_PTR
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("has_cache", "lengths"), [(False, (200, 20, 1)), (True, (200, 1))])
def test_weights_are_resident_once(device, has_cache, lengths):
    model, inputs_of = layers(has_cache)
    prepared = ckw.onnx.prepare(model, device)
    for length in lengths:
        assert_agree(prepared.run(inputs := inputs_of(length)), reference(model, inputs))
    assert 1 <= resident_bytes(prepared) / prepared._model.weight_bytes <= 1.25


def half_layers(inner, outputs):
    g = Graph()
    x = g.input(f16(0), "x", [1, "tokens", inner])
    return g.model(g.Cast(g.MatMul(x, weights := g.normal(inner, outputs).round().astype(f16)), to=1)), weights


@pytest.mark.parametrize("name", ["h100", "gfx1100", "mali-g52", "mali-g610", "adreno-750", "cpu"])
def test_one_row_and_many_read_the_same_form(name):
    model = Model.load(half_layers(256, 256)[0])
    plans = [model.network(ckw.Target.named(name), {"x": (1, rows, 256)}).plan for rows in (200, 3, 1)]
    (form,) = {plan.operands[2:] for plan in plans}
    assert [each.dtype for each in form] == [ckw.f16]


@pytest.mark.parametrize(("rows", "inner", "outputs"), [(1, 300, 70), (20, 45, 1100), slow(300, 777, 130)])
def test_weights_that_stay_halves_give_exact_products(device, rows, inner, outputs):
    model, weights = half_layers(inner, outputs)
    x = np.random.default_rng(0).integers(-2, 3, (1, rows, inner))
    (result,) = ckw.onnx.prepare(model, device).run([x.astype(f16)])
    np.testing.assert_array_equal(result, x @ weights.astype(np.int64))


def test_the_models_files_may_go_once_it_is_prepared(device, tmp_path):
    model, inputs_of = layers(False)
    expected = reference(model, inputs := inputs_of(20))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    prepared = ckw.onnx.prepare(tmp_path / "model.onnx", device)
    (tmp_path / "weights").write_bytes(b"")
    assert_agree(prepared.run(inputs), expected)


@pytest.mark.parametrize("room", [None, 0, 600_000])
def test_weights_stay_in_memory_if_the_temporary_folder_is_missing_or_full(device, monkeypatch, tmp_path, room):
    class Filling(io.FileIO):
        def write(self, data):
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: room - self.tell()])

    model, inputs_of = layers(False)
    with monkeypatch.context() as patch:
        path = tmp_path / ("missing/file" if room is None else "file")
        patch.setattr(tempfile, "TemporaryFile", lambda buffering: Filling(path, "w+"))
        prepared = ckw.onnx.prepare(model, device)
    assert_agree(prepared.run(inputs := inputs_of(20)), reference(model, inputs))
