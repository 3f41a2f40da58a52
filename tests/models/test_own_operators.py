"""A user's kernels as nodes, against NumPy."""

import numpy as np
import pyopencl.array
import pytest
from onnx import helper, numpy_helper

import ckw_py as ckw
from ckw_py.onnx.own_operators import NodeInput

from .building import Graph, add_function, assert_agree


def scaled_pair(x, *, shift=0):
    w = ckw.BlockWriter("scaled_pair")
    block, shape = w.block_sizes("n"), [f"D{axis}" for axis in range(x.rank)]
    source = w.input("x", x.dtype, shape).sampler(block)
    scaled, shifted = (w.output(name, x.dtype, shape).sampler(block) for name in ("scaled", "shifted"))
    at = w.grid(scaled)
    scaled.store(at, source.load(at) * w.scalar("gain", x.dtype))
    shifted.store(at, source.load(at) + shift)
    return w.finish()


def graph_of(*used, inputs=1, **attributes):
    g = Graph()
    x = g.Transpose(g.input(g.normal(3, 5), dims=[3, "n"]))
    g.Pair(*[x] * inputs, outputs=["a", "b"], domain="local", **attributes)
    model = g.model(*(g.HardSwish(name) for name in used))
    model.graph.value_info.extend(helper.make_tensor_value_info(name, 1, None) for name in "ab")
    return g, model


@pytest.mark.parametrize("used", ["ab", "a", "b"])
def test_a_kernel_with_two_outputs_is_recorded_once_and_runs_once(device, used):
    (g, model), calls = graph_of(*used, gain=1.5, shift=2), []
    operators = {"local.Pair": lambda x, shift: calls.append(x) or scaled_pair(x, shift=shift)}
    prepared = ckw.onnx.prepare(model, device, operators=operators)
    for n in (5, 7, 20):
        x = g.normal(3, n)
        results = {"a": x.T * 1.5, "b": x.T + 2}
        assert_agree(prepared.run(x), [results[name] * np.clip(results[name] / 6 + 0.5, 0, 1) for name in used])
    assert calls == [(ckw.f32, 2)]
    assert [each.launches for each in prepared.profile(x) if each.name == "scaled_pair"] == [1]


def test_a_kernel_replaces_the_models_function_and_is_exported(device, tmp_path):
    g = Graph()
    model = g.model(g.Pair(g.input(g.normal(5, 3)), domain="local", gain=3.0))
    add_function(model, "Pair", [helper.make_node("Neg", ["a"], ["b"])])
    operators = {"local.Pair": scaled_pair(NodeInput(ckw.f32, 2))}
    assert_agree(ckw.onnx.run_model(model, g.inputs, device, operators=operators), [g.inputs["x0"] * 3])
    ckw.onnx.export(model, tmp_path, operators=operators)
    assert "scaled_pair" in (tmp_path / "model.0.cl").read_text()


@pytest.mark.parametrize(
    ("operators", "node", "message"),
    [
        ({"other.Pair": scaled_pair}, {}, "the operator 'local.Pair'"),
        ({"Pair": scaled_pair}, {}, "needs a domain"),
        ({"local.Pair": 3}, {}, "must be a kernel, or a function"),
        ({"local.Pair": lambda x: None}, {}, "Pair 'a': its function must return"),
        ({"local.Pair": scaled_pair}, {}, "no attribute for the scalar 'gain'"),
        ({"local.Pair": scaled_pair}, {"gain": 1.0, "mode": "odd"}, "attribute 'mode' is no parameter"),
        ({"local.Pair": lambda x, y: scaled_pair(x)}, {"inputs": 2}, "2 inputs and 2 outputs, but scaled_pair has 1"),
        ({"local.Pair": lambda x: scaled_pair(x._replace(dtype=ckw.f16))}, {}, "has type f16, but is given f32"),
        ({"local.Pair": lambda x: scaled_pair(x._replace(rank=1))}, {"gain": 1.0}, "must have rank 1"),
    ],
)
def test_what_does_not_fit_is_named(device, operators, node, message):
    g, model = graph_of("a", **node)
    with pytest.raises(ckw.CkwError, match=message):
        ckw.onnx.run_model(model, g.inputs, device, operators=operators)


def doubling(name="x"):
    w = ckw.KernelWriter("doubling")
    source, result = w.input(name, ckw.f32, "N").sampler(4), w.output("y", ckw.f32, "N").sampler(4)
    at = w.grid(result)
    result.store(at, source.load(at) * 2)
    return w.finish()


def run_doubling(device, operator, **attributes):
    g = Graph()
    model = g.model(g.Double(g.input(g.normal(5)), domain="local", **attributes))
    outputs = ckw.onnx.run_model(model, g.inputs, device, operators={"local.Double": operator})
    assert_agree(outputs, [g.inputs["x0"] * 2])


@pytest.mark.parametrize("name", ["kernel", "self"])
def test_a_tensor_may_have_any_name(device, name):
    run_doubling(device, doubling(name))


def test_lists_of_attributes_hold_what_single_ones_are(device):
    seen, table = [], numpy_helper.from_array(np.int32([4]))
    attributes = {"mode": "a", "modes": ["a", "b"], "table": table, "tables": [table]}
    run_doubling(device, lambda x, **given: seen.append(given) or doubling(), **attributes)
    assert seen == [{"mode": "a", "modes": ["a", "b"], "table": np.int32([4]), "tables": [np.int32([4])]}]


def test_a_compiled_kernel_is_not_taken_for_a_function(device):
    for kernel in (doubling(), scaled_pair(NodeInput(ckw.f32, 1))):
        with pytest.raises(ckw.ArgumentError, match=r"is a compiled kernel; pass what finish\(\) returned"):
            run_doubling(device, device.compile(kernel))


@pytest.mark.parametrize("is_output", [True, False])
def test_a_result_must_have_the_type_that_the_model_declares(device, is_output):
    g = Graph()
    g.Double(g.input(g.normal(5)), outputs=["a"], domain="local")
    model = g.model("a" if is_output else g.Cast("a", to=1))
    del model.graph.value_info[:]
    declared = model.graph.output[0] if is_output else model.graph.value_info.add()
    declared.CopyFrom(helper.make_tensor_value_info("a", 6, [5]))
    with pytest.raises(ckw.ArgumentError, match="its kernel gives 'a' as f32, but the model has i32"):
        ckw.onnx.run_model(model, g.inputs, device, operators={"local.Double": doubling()})


def test_run_node_takes_operators(device):
    node, x = helper.make_node("Pair", ["x"], ["a", "b"], domain="local", gain=3.0), Graph().normal(5, 3)
    assert_agree(ckw.onnx.run_node(node, [x], device, operators={"local.Pair": scaled_pair}), [x * 3, x])


def test_a_kernel_with_images_takes_an_input_that_starts_anywhere(device):
    w, g = ckw.KernelWriter("doubled"), Graph()
    source, result = (
        declare(name, ckw.f32, ("M", "N"), storage="image2d").sampler((1, 4))
        for declare, name in ((w.input, "x"), (w.output, "y"))
    )
    result.store(at := w.grid(result), 2 * source.load(at))
    model, x = g.model(g.Doubled(g.input(g.normal(3, 8), dims=["m", "n"]), domain="local")), g.normal(2, 3, 8)
    prepared = ckw.onnx.prepare(model, device, operators={"local.Doubled": w.finish()})
    assert_agree(prepared.run(x[1]), [2 * x[1]])
    assert_agree([prepared.run(pyopencl.array.to_device(device.queue, x)[1])[0].get()], [2 * x[1]])
