"""Loop and Scan, against onnxruntime."""

import numpy as np
import onnx.parser
import pyopencl.array
import pytest

import ckw_py as ckw
from ckw_py.onnx import running
from tests.cases import slow
from tests.models.building import assert_agree, launches, reference, refusal

f32, i64 = np.float32, np.int64


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')


def rows(count, width=2):
    return np.random.default_rng(count).standard_normal((count, width)).astype(f32)


def agree(model, device, *runs):
    prepared = ckw.onnx.prepare(model, device)
    for inputs in runs:
        assert_agree(prepared.run(inputs), reference(model, inputs))
    return prepared


def counted(trips="n", inputs=", int64 n"):
    return parse(f"""
        m (float[2] x {inputs}) => (float[2] y, float[?, 2] all) <int64 three = {{3}}, float half = {{0.5}}> {{
            step = Neg(x)
            y, all = Loop({trips}, "", x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] u) {{
                d = Identity(c)
                u = Mul(s, half)
                t = Add(u, step)
            }}>
        }}""")


# As PyTorch exports `while x.sum() < 100: x = x * 2`.
DOUBLING = """
    m (float[n] x) => (float[n] y) <int64 most = {9223372036854775807}, float top = {100}> {
        first = ReduceSum <keepdims = 0> (x)
        starts = Less(first, top)
        y = Loop(most, starts, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {
            t = Add(s, s)
            total = ReduceSum <keepdims = 0> (t)
            d = Less(total, top)
        }>
    }"""
# As PyTorch exports `for i in range(len(x)): h = tanh(h @ w + x[i]); hs.append(h)`, with a stack and a cat of `hs`.
APPENDING = """
    m (float[t, 2] x) => (float[2, t] y, float[?] z)
    <int64 zero = {0}, bool yes = {1}, float[2] h0 = {0, 1}, float[2, 2] w = {1, 2, -1, 0.5}> {
        shape = Shape(x)
        count = Gather(shape, zero)
        none = SequenceEmpty <dtype = 1> ()
        hs, last = Loop(count, yes, none, h0) <
            body = b (int64 i, bool c, seq(float[2]) old, float[2] h) => (bool d, seq(float[2]) new, float[2] g) {
                row = Gather(x, i)
                product = MatMul(h, w)
                total = Add(product, row)
                g = Tanh(total)
                new = SequenceInsert(old, g)
                d = Identity(yes)
            }>
        y = ConcatFromSequence <axis = -1, new_axis = 1> (hs)
        z = ConcatFromSequence <axis = -1> (hs)
    }"""
# The trip's number decides a slice, and what is carried grows.
GROWING = """
    m (float[t, 2] x) => (float[?, 2] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        length = Shape <end = 1> (x)
        count = Squeeze(length)
        seed = Slice(x, zero, one)
        grown = Loop(count, "", seed) <body = b (int64 i, bool c, float[?, 2] s) => (bool d, float[?, 2] r) {
            d = Identity(c)
            end = Add(i, one)
            so_far = Slice(x, zero, end)
            top = ReduceMax(so_far, zero)
            r = Concat <axis = 0> (s, top)
        }>
        y = Neg(grown)
    }"""
# A loop in a branch in a loop, whose branch and trips the device decides.
NESTED = """
    m (float[t, 2] x) => (float[2] y) <float[2] start = {1, 2}, float zero = {0}, float two = {2}> {
        y = Scan(start, x) <num_scan_inputs = 1, body = outer (float[2] s, float[2] row) => (float[2] r) {
            top = ReduceMax <keepdims = 0> (row)
            is_up = Greater(top, zero)
            r = If(is_up) <
                then_branch = up () => (float[2] a) {
                    doubled = Mul(top, two)
                    count = Cast <to = 7> (doubled)
                    a = Loop(count, "", s) <body = inner (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
                        d = Identity(c)
                        q = Add(p, row)
                    }>
                },
                else_branch = down () => (float[2] b) { b = Neg(s) }>
        }>
    }"""
# Each trip keeps what is above the mean, until one element is left.
SHRINKING = """
    m (float[t, 2] x) => (float[?] y, float[?] means) <int64[1] flat = {-1}, int64 one = {1}, bool yes = {1}> {
        all = Reshape(x, flat)
        y, means = Loop("", yes, all) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] r, float mean) {
            mean = ReduceMean <keepdims = 0> (s)
            above = Greater(s, mean)
            r = Compress(s, above)
            left = Size(r)
            d = Greater(left, one)
        }>
    }"""
SCANNING = """
    m (float[t, 2] x) => (float[2] y, float[2, t] z) <float[2] start = {0, 1}> {
        columns = Transpose(x)
        y, z = Scan(start, x, columns) <
            num_scan_inputs = 2, scan_input_axes = [0, -1], scan_input_directions = [0, 1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] s, float[2] a, float[2] e) => (float[2] r, float[2] out) {
                r = Add(s, a)
                out = Mul(r, e)
            }>
    }"""


def test_trips_share_one_plan(device):
    prepared = agree(counted(), device, *({"x": f32([1, 2]), "n": np.array(n)} for n in (3, 600, 1000)))
    assert len(prepared._networks.values()) == 4  # The start, a trip, and the end in two size classes.
    y, stack = prepared.run([f32([1, 2]), np.array(0)])
    assert y.tolist() == [1, 2] and stack.shape == (0, 2)


def test_a_condition_that_depends_on_data(device):
    prepared = agree(parse(DOUBLING), device, *({"x": f32([x, 1, 2])} for x in (0, 60, 200)))
    prepared.warm(n=3)  # Zeros would double for ever.


@pytest.mark.parametrize("text", [APPENDING, *map(slow, (GROWING, NESTED, SHRINKING, SCANNING))], ids=range(5))
def test_loops_agree(text, device):
    agree(parse(text), device, *({"x": rows(count)} for count in (2, 21, 30)))


@pytest.mark.slow
def test_a_growing_tensor_is_planned_for_each_size_class(device):
    prepared = agree(parse(GROWING), device, {"x": rows(300)})
    assert len(prepared._networks.values()) < 30


def test_a_short_loop_is_unrolled_and_exported(device, tmp_path):
    model, inputs = counted("three", ""), {"x": f32([1, 2])}
    assert len(agree(model, device, inputs)._networks.values()) == 1
    assert launches(model, inputs) and ckw.onnx.export(model, tmp_path).exists()


@pytest.mark.parametrize(("text", "shape"), [(DOUBLING, [3]), (SCANNING, [10**6, 2])], ids=["data", "length"])
def test_an_export_that_cannot_unroll_is_refused(text, shape, tmp_path):
    with pytest.raises(ckw.ModelError, match=r"'y'.*exported only if.*10,000 nodes"):
        ckw.onnx.export(parse(text), tmp_path, shapes={"x": shape})


@pytest.mark.slow
def test_device_arrays_profiles_and_sessions(device):
    prepared, inputs = ckw.onnx.prepare(counted(), device), {"x": f32([1, 2]), "n": np.array(5)}
    outputs = prepared.run(inputs | {"x": pyopencl.array.to_device(device.queue, inputs["x"])})
    assert_agree([each.get() for each in outputs], expected := reference(counted(), inputs))
    assert [row.launches for row in prepared.profile(inputs) if "t" in row.nodes] == [5]
    session = prepared.session({"y": "x"})
    assert_agree(session.run(inputs), expected[1:])
    assert_agree(session.run({"n": inputs["n"]}), reference(counted(), inputs | {"x": expected[0]})[1:])


@pytest.mark.slow
def test_a_loop_reads_a_sessions_cache(device):
    model = parse("""
        m (float[1, 2] x, float[l, 2] past, int64 n) => (float[?, 2] present, float[1, 2] y) <int64[1] axes = {0}> {
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[1, 2] s) => (bool d, float[1, 2] t) {
                d = Identity(c)
                mean = ReduceMean(past, axes)
                t = Add(s, mean)
            }>
            present = Concat <axis = 0> (past, y)
        }""")
    session, past = ckw.onnx.prepare(model, device).session({"present": "past"}), rows(3)
    for step in range(5):
        inputs = {"x": rows(1) + step, "n": np.array(step % 3)}
        got = session.run(inputs if step else inputs | {"past": past})
        past, expected = reference(model, inputs | {"past": past})
        assert_agree(got, [expected])


@pytest.mark.slow
def test_each_trip_draws_new_numbers(device):
    model = parse("""
        m () => (float[3, 4] inner, float[3, 4] outer, float[4] noise) <int64 three = {3}> {
            noise = RandomUniform <shape = [4]> ()
            inner, outer = Loop(three, "") <body = b (int64 i, bool c) => (bool d, float[4] new, float[4] old) {
                d = Identity(c)
                new = RandomUniform <shape = [4]> ()
                old = Identity(noise)
            }>
        }""")
    inner, outer, noise = ckw.onnx.run_model(model, {}, device)
    assert len(np.unique(inner)) == 12 and (outer == noise).all()


@pytest.mark.slow
def test_two_calls_of_a_function_have_loops_of_their_own(device):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        m (float[2] x, int64 n) => (float[2] y) { once = local.Powers(x, n)  y = local.Powers(once, n) }
        <domain: "local", opset_import: ["": 18]>
        Powers (a, count) => (z) {
            z = Loop(count, "", a) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
                d = Identity(c)
                t = Mul(s, a)
            }>
        }""")
    agree(model, device, {"x": f32([1.1, -0.9]), "n": np.array(3)})


def ranges(kind):
    return parse(f"""
        m (int64 n) => (float[?] y) <float zero = {{0}}, float one = {{1}}> {{
            y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float out) {{
                d = Identity(c)
                end = Cast <to = 1> (i)
                line = Range(zero, end, one)
                out = {kind}(line)
            }}>
        }}""")


@pytest.mark.slow
def test_a_loop_that_plans_for_every_trip_is_refused(device, monkeypatch):
    monkeypatch.setattr(running, "MOST_PLANNED_TRIPS", 8)
    with pytest.raises(ckw.LimitError, match="at most 8 trips of a loop may need plans"):
        ckw.onnx.run_model(ranges("ReduceSum"), np.array(10**9), device)


def test_bad_loops_are_refused_with_their_cause(device):
    assert "a Loop that never ends" in refusal(counted('""'))
    assert "SequenceInsert" in refusal(parse(APPENDING.replace("(old, g)", "(old, g, zero)")))
    with pytest.raises(ckw.ArgumentError, match=r"a scan output of 'y' must keep its type and shape.*\(0,\).*\(1,\)"):
        ckw.onnx.run_model(ranges("Identity"), np.array(3), device)
    with pytest.raises(ckw.ArgumentError, match=r"Scan 'y'.*lengths are \[3, 2\]"):
        ckw.onnx.run_model(parse(SCANNING.replace("[0, -1]", "[0, 0]")), rows(3), device)
