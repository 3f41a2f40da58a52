"""A model's small NumPy arrays go to a GPU in one copy, and come back in one."""

import numpy as np
import pyopencl as cl
import pytest
from onnx import TensorProto

import ckw_py as ckw
from tests.retargeting import emitting_for

from .building import Graph, assert_agree, reference


@pytest.fixture
def gpu(device):
    return device if device.target.kind == "gpu" else emitting_for(device, kind="gpu", max_group_size=256)


def test_arrays_of_any_type_and_size_share_a_copy(gpu, monkeypatch):
    g = Graph()
    x, flags, rows = (g.input(kind(0), dims=["n"]) for kind in (np.float32, np.bool_, np.int64))
    scale, large = g.input(np.float16(0)), g.input(np.float32(0), dims=[70_000])
    scaled = g.Mul(g.Where(flags, x, 1.0), g.Cast(scale, to=TensorProto.FLOAT))
    model = g.model(scaled, g.Gather(large, rows), g.Neg(large))
    prepared, copies, copy, results = ckw.onnx.prepare(model, gpu), [], cl.enqueue_copy, []
    monkeypatch.setattr(cl, "enqueue_copy", lambda *given, **options: copies.append(1) or copy(*given, **options))
    for n in 17, 32, 23:
        arrays = g.normal(n), g.normal(n) > 0, g.random.integers(0, 70_000, n), np.array(n, "f2"), g.normal(70_000)
        inputs = dict(zip(prepared.input_names, arrays, strict=True))
        copies.clear()
        results.append((prepared.run(inputs), reference(model, inputs)))
    assert len(copies) == 4
    for outputs, expected in results:
        assert_agree(outputs, expected)
    arrays[2][-1] = 70_000
    with pytest.raises(ckw.OutOfBoundsError):
        prepared.run(inputs)


def test_a_result_that_is_filled_first_keeps_its_own_memory(gpu):
    g = Graph()
    x, rows = g.input(g.normal(5), "x"), g.input(np.int64(0), "rows", [9000])
    model, inputs = g.model(g.Gather(x, rows), g.Neg(x)), {"x": g.normal(5), "rows": g.random.integers(0, 5, 9000)}
    prepared = ckw.onnx.prepare(model, gpu)
    with pytest.raises(ckw.OutOfBoundsError):
        prepared.run(inputs | {"rows": inputs["rows"] + 1})
    assert_agree(prepared.run(inputs), reference(model, inputs))
