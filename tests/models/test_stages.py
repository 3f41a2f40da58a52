"""Shapes, settings and branches that depend on what the device works out, against onnxruntime."""

import numpy as np
import pyopencl.array
import pytest

import ckw_py as ckw
from tests.models.building import Graph, assert_agree, branch, check, reference

f32, i64 = np.float32, np.int64


def positive_part():
    g = Graph()
    doubled = g.Mul(g.input(g.normal(8), "x", [None]), 2.0)
    return g.model(g.Compress(doubled, g.Greater(doubled, 0.0)))


def with_positives(count):
    return {"x": f32([*[-1] * (8 - count), *range(1, count + 1)])}


def test_one_plan_serves_a_size_class_of_counts(device):
    model = positive_part()
    prepared = ckw.onnx.prepare(model, device)
    for count in (5, 7, 6):
        assert_agree(prepared.run(with_positives(count)), reference(model, with_positives(count)))
    assert len(prepared._networks.values()) == 2
    assert prepared.run(with_positives(0))[0].shape == (0,)


@pytest.mark.slow
def test_device_arrays_warming_and_profiles_go_through_all_stages(device):
    prepared = ckw.onnx.prepare(positive_part(), device)
    prepared.warm(**{"x[0]": range(5, 9)})
    (y,) = prepared.run(pyopencl.array.to_device(device.queue, with_positives(3)["x"]))
    assert y.get().tolist() == [2, 4, 6]
    assert {name for row in prepared.profile(with_positives(3)) for name in row.nodes} == {"v0", "v1", "v2"}


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 0), (1,)])
def test_the_places_of_elements_that_are_not_zero(shape, device):
    g = Graph()
    x = g.input(g.normal(*shape).round(), dims=[None] * len(shape))
    check(g.model(g.NonZero(x), element=7), g.inputs, device)


@pytest.mark.slow
def test_a_range_a_count_and_a_branch_that_the_device_decides(device):
    g = Graph()
    x = g.input(g.normal(2, 3), "x")
    length = g.Cast(largest := g.ReduceMax(x, keepdims=0), to=7)
    line = g.Add(g.Cast(g.Range(i64(-1), length, i64(1)), to=1), largest)
    top, _ = g.TopK(line, g.Reshape(length, i64([1])), outputs=["top", "places"])
    ways = {"then_branch": branch(("Neg", [top], "a")), "else_branch": branch(("Exp", [line], "b"))}
    model = g.model(g.If(g.Greater(largest, 3.0), **ways), g.Range(0.5, largest, 0.5))
    prepared = ckw.onnx.prepare(model, device)
    for scale in (1.1, 0.5, 0.55):
        inputs = {"x": f32([[0, 1, 2], [5, 4, 3]]) * f32(scale)}
        assert_agree(prepared.run(inputs), reference(model, inputs))


@pytest.mark.slow
def test_a_session_carries_a_cache_that_an_early_stage_reads(device):
    g = Graph()
    x, past = g.input(g.normal(4), "x"), g.input(g.normal(3), "past", ["length"])
    present = g.Concat(past, g.Compress(x, g.Greater(x, g.ReduceMean(past))), axis=0)
    model = g.model(g.Neg(present), present)
    session, state = ckw.onnx.prepare(model, device).session({present: past}), f32([0, 1, 2, 3, 4])
    for step, new in enumerate(f32([[0, 9, 0, 0], [0, 0, 8, 0], [1, 1, 1, 1], [7, 0, 9, 8]])):
        got = session.run({"x": new} if step else {"x": new, "past": state})
        expected, state = reference(model, {"x": new, "past": state})
        assert isinstance(got[0], np.ndarray)
        assert_agree(got, [expected])


@pytest.mark.slow
def test_all_stages_of_a_run_see_the_same_noise(device):
    g = Graph()
    noise = g.RandomUniform(shape=[100])
    prepared = ckw.onnx.prepare(g.model(noise, g.Compress(noise, g.Less(noise, 0.5))), device)
    (first, small), (second, _) = prepared.run({}), prepared.run({})
    assert small.tolist() == first[first < 0.5].tolist() and (first != second).any()


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [0, 1])
def test_non_maximum_suppression(is_centred, device):
    g = Graph()
    boxes, scores = g.input(abs(g.normal(2, 150, 4)), dims=[2, "n", 4]), g.normal(2, 3, 150).round(1) + 0
    floor = g.input(f32([0]), "floor")
    chosen = g.NonMaxSuppression(
        boxes, g.input(scores, dims=[2, 3, "n"]), i64([22]), f32([0.3]), floor, center_point_box=is_centred
    )
    model = g.model(chosen, element=7)
    prepared = ckw.onnx.prepare(model, device)
    for inputs in (g.inputs, g.inputs | {"floor": f32([9])}):
        np.testing.assert_array_equal(prepared.run(inputs)[0], reference(model, inputs)[0], strict=True)


@pytest.mark.slow
def test_suppression_and_selection_have_no_races(oclgrind):
    g = Graph()
    chosen = g.NonMaxSuppression(g.input(abs(g.normal(1, 9, 4))), g.input(g.normal(1, 2, 9)), i64([4]), f32([0.2]))
    check(g.model(chosen, element=7), g.inputs, oclgrind)


def test_an_export_is_refused(tmp_path):
    with pytest.raises(ckw.UnsupportedError, match=r"cannot be exported.*device works out.*the size of v2"):
        ckw.onnx.export(positive_part(), tmp_path, shapes={"x": [8]})
    assert not list(tmp_path.iterdir())
