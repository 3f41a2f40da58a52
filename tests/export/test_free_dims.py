"""Models that are exported with free dims and carried state, against onnxruntime."""

import json

import numpy as np
import pytest
from onnx import numpy_helper

import ckw_py as ckw
from ckw_py.cli.model_options import read_dims
from ckw_py.runtime.driver import pocl
from tests.models.building import Graph, assert_agree, reference
from tests.models.test_sessions import CARRY, cache, decoder

from .harness import Library, Refusal, build
from .spy import Spied

f32, i64 = np.float32, np.int64
c_tools = pytest.mark.c_tools
STEPS = {"rows": "past_rows", "sum": "past_sum"}


def accumulator():
    """Its rows are appended to in place, and its sum is made anew. It divides by a length."""
    g = Graph()
    ids = g.input(i64(0), "ids", ["tokens"])
    g.Concat(
        g.input(f32(0), "past_rows", [2, "past", 4]), g.Gather(g.normal(2, 9, 4), ids, axis=1), axis=1, outputs=["rows"]
    )
    g.Add(g.input(g.normal(4), "past_sum"), g.normal(4), outputs=["sum"])
    length = g.Cast(g.Gather(g.Shape("rows"), i64(1)), to=1)
    g.Add(g.Div("rows", length), "sum", outputs=["y"])
    return g.model("rows", "y", "sum")


class Sequence:
    """A state in C, and the same in onnxruntime."""

    def __init__(self, device, library, model=None, carry=STEPS):
        self.device, self.library, self.model, self.carry = device, library, model or accumulator(), carry
        self.state, self.held = (
            library.new_state(),
            {"past_rows": np.zeros((2, 0, 4), f32), "past_sum": np.zeros(4, f32)},
        )

    def step(self, ids, dims=None, **given):
        inputs, names = {"ids": i64(ids)} | given, [each.name for each in self.model.graph.output]
        outputs = self.library.run_network(self.device, inputs, dims or [len(ids)], self.state)
        expected = dict(zip(names, reference(self.model, self.held | inputs), strict=True))
        assert_agree(outputs, [expected["y"]])
        self.held = {name: expected[output] for output, name in self.carry.items()}


@pytest.fixture(scope="module")
def library(device, tmp_path_factory):
    dims, folder = {"tokens": [1, 3, 4], "past": range(600)}, tmp_path_factory.mktemp("free")
    result = Spied(ckw.onnx.export(accumulator(), folder, dims=dims, carry=STEPS, target=device.target), "-O2")
    yield result.create_with(device)
    result.release()
    assert result.count("buffers_alive") == 0


def test_the_manifest_gives_the_ranges_and_the_largest_sizes(tmp_path):
    settings = {"dims": {"tokens": range(1, 4), "past": range(30)}, "carry": {"*": "past_*", "y": "nothing"}}
    with pytest.raises(ckw.ArgumentError, match="has no input 'nothing'"):
        ckw.onnx.export(accumulator(), tmp_path, **settings)
    settings["carry"] = {"row*": "past_row*", "sum": "past_sum"}
    record = json.loads(ckw.onnx.export(accumulator(), tmp_path, **settings, target="portable").read_text())
    assert record["dims"] == [{"name": "tokens", "least": 1, "most": 3}, {"name": "past", "least": 0, "most": 29}]
    assert record["carry"] == [{"output": output, "input": name} for output, name in STEPS.items()]
    assert record["outputs"] == [{"name": "y", "type": "f32", "shape": [2, None, 4], "bytes": 2 * 32 * 16}]
    sources = [(tmp_path / each["source"]).read_text() for each in record["programs"]]
    assert record["targets"][0]["plans"] > 2 and len(set(sources)) == len(sources)


@c_tools
def test_states_are_independent_and_no_run_builds(device, library):
    before = library.count("builds"), library.count("kinds_of_launch")
    first, second = Sequence(device, library), Sequence(device, library)
    for ids in ([1, 2, 3], [4], [5], [6, 7, 8, 0], [1]):
        first.step(ids)
        second.step(ids[-1:])
    library.code.model_reset_state(first.state)
    first.held = Sequence(device, library).held
    first.step([2])
    library.code.model_release_state(first.state)
    second.step([3])
    assert (library.count("builds"), library.count("kinds_of_launch")) == before


@c_tools
def test_a_cache_is_copied_only_when_it_outgrows_its_room(device, library):
    sequence, normal, copies = Sequence(device, library), np.random.default_rng(0).standard_normal, []
    sequence.step([1], [1, 508], past_rows=normal((2, 508, 4), f32), past_sum=normal(4, f32))
    for token in range(6):
        before = library.count("rectangles")
        sequence.step([token])
        copies.append(library.count("rectangles") - before)
    assert copies == [0, 0, 0, 1, 0, 0]


@c_tools
def test_a_refused_run_leaves_the_state_as_it_was(device, library):
    sequence = Sequence(device, library)
    sequence.step([1], [1, 597], past_rows=np.ones((2, 597, 4), f32))
    for words, (ids, given) in {
        "PRECONDITION_FAILED: the dim tokens is 5, but the network was exported for 1 to 4": ([0] * 5, {}),
        "PRECONDITION_FAILED: the dim tokens is 0": ([], {}),
        "PRECONDITION_FAILED: the network was not exported for tokens = 2, past = 598": ([0] * 2, {}),
        "BAD_ARGUMENT: 'past_sum' is carried from the last run": ([0], {"past_sum": np.ones(4, f32)}),
    }.items():
        with pytest.raises(Refusal, match=words):
            sequence.step(ids, **given)
    with pytest.raises(Refusal, match="BUFFER_TOO_SMALL: 'ids'"):
        sequence.step([0], [3])
    with pytest.raises(Refusal, match="BAD_ARGUMENT: the network carries tensors; pass a state"):
        library.run_network(device, {"ids": i64([0])}, [1])
    sequence.step([4, 5, 6])
    with pytest.raises(Refusal, match="the dim past is 601, but the network was exported for 0 to 599"):
        sequence.step([0])


@c_tools
def test_a_state_whose_run_was_void_has_to_be_reset(device, library):
    spoiled, other = Sequence(device, library), Sequence(device, library)
    other.step([1])
    for ids, words in (
        ([9], "an index is out of range"),
        ([0], "the state may hold the outputs of a run that was void"),
    ):
        with pytest.raises(Refusal, match=f"VOID_OUTPUTS: {words}"):
            spoiled.step(ids)
    other.step([2])
    library.code.model_reset_state(spoiled.state)
    spoiled.step([3])


@c_tools
def test_a_cache_that_is_given_a_shape_has_that_shape_and_not_its_room(device, tmp_path):
    shapes = {"past_rows": (2, 3, 4), "ids": (2,)}
    library = Library(ckw.onnx.export(accumulator(), tmp_path, shapes=shapes, carry=STEPS, target=device.target))
    assert library.record["inputs"][1]["shape"] == [2, 3, 4]
    Sequence(device, library.create_with(device)).step([1, 2], past_rows=Graph().normal(2, 3, 4))
    library.release()


def test_a_long_cache_may_go_with_long_prompts(tmp_path):
    dims = {"tokens": range(600, 2049), "past": range(4096, 16384)}
    record = json.loads(ckw.onnx.export(accumulator(), tmp_path, dims=dims, carry=STEPS, target="cpu").read_text())
    assert record["outputs"][0]["bytes"] == 2 * (2048 + 16383) * 16


@pytest.mark.parametrize(("dims", "inputs"), [({"n": 2}, ["x"]), ({"n": 2, "k": [1, 2]}, ["x", "bias"])])
def test_an_input_with_a_default_is_kept_if_its_own_dim_is_given_values(tmp_path, dims, inputs):
    g = Graph()
    model = g.model(g.Add(g.input(f32(0), "x", ["n"]), g.input(f32(0), "bias", ["k", "n"])))
    model.graph.initializer.append(numpy_helper.from_array(g.normal(1, 2), "bias"))
    record = json.loads(ckw.onnx.export(model, tmp_path, dims=dims, target="cpu-avx512").read_text())
    assert [port["name"] for port in record["inputs"]] == inputs


@pytest.mark.parametrize("name", ["b[0]", "seq-len", "in", "n + 1", "größe"])
def test_a_formula_may_use_any_dims_name(name):
    dims = read_dims(["n=1..4", f"{name}=1..4", f"n + {name}=2*{name} - n"])
    assert dims[f"n + {name}"]({"n": 3, name: 10}) == 17


@c_tools
def test_the_program_builds_under_a_name_that_it_could_have_used_itself(tmp_path):
    ckw.onnx.export(accumulator(), tmp_path, dims={"tokens": 1, "past": 1}, target="cpu", name="read")
    assert build(tmp_path / "read", *tmp_path.glob("*.c")).exists()


def pair():
    g = Graph()
    joined = g.Concat(g.input(f32(0), "a", ["n"]), g.input(f32(0), "b", [None]), axis=0)
    return g.model(g.Mul(joined, g.input(f32(0), "c", ["total"])))


@c_tools
@pytest.mark.slow
def test_a_dim_may_follow_from_others_or_have_no_name(device, tmp_path):
    dims = {"n": range(70), "b[0]": range(1, 12), "total": lambda dims: dims["n"] + dims["b[0]"]}
    library = Library(ckw.onnx.export(pair(), tmp_path, dims=dims, target=device.target)).create_with(device)
    for n in (0, 1, 2, 7, 8, 9, 64, 65, 69):
        for m in (1, 2, 8, 11):
            inputs = {name: np.arange(size, dtype=f32) for name, size in {"a": n, "b": m, "c": n + m}.items()}
            assert_agree(library.run_network(device, inputs, [n, m]), reference(pair(), inputs))
    with pytest.raises(Refusal, match="BAD_ARGUMENT: the network has free dims"):
        library.call("ports_at", library.handle, None, None, None, None)
    library.release()


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"dims": {"n": 1, "total": 2}}, ckw.ArgumentError, r"'b' needs a shape, or its dim 'b\[0\]' needs values"),
        ({"dims": {"n": 1}, "shapes": {"a": [1]}}, ckw.ArgumentError, "'n' is given values, but a shape"),
        ({"dims": {"n": [2, 3], "b[0]": 2, "total": 5}}, ckw.CkwError, "at {'n': 2}: "),
        ({"dims": [1]}, ckw.ArgumentError, "'dims' must be a dict"),
        ({"target": ["cpu", "cpu"]}, ckw.ArgumentError, "each target needs a name of its own"),
    ],
)
def test_wrong_settings_are_refused_and_write_nothing(tmp_path, settings, kind, words):
    with pytest.raises(kind, match=words):
        ckw.onnx.export(pair(), tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def resized():
    g = Graph()
    return g.model(g.Resize(g.input(f32(0), "x", [1, 1, 2, "n"]), "", f32([1, 1, 1, 1.5]), mode="linear"))


def test_a_model_that_needs_too_many_plans_is_refused(tmp_path):
    with pytest.raises(
        ckw.LimitError, match="at most 256 plans for a target, but the model needs one for each value of 'n'"
    ):
        ckw.onnx.export(resized(), tmp_path, dims={"n": range(1, 4000)})


@c_tools
@pytest.mark.slow
def test_a_model_that_needs_exact_sizes_gets_a_plan_for_each(device, tmp_path):
    library = Library(ckw.onnx.export(resized(), tmp_path, dims={"n": range(4, 8)}, target=device.target))
    library.create_with(device)
    for n in range(4, 8):
        inputs = {"x": Graph().normal(1, 1, 2, n)}
        assert_agree(library.run_network(device, inputs, [n]), reference(resized(), inputs))
    library.release()


@c_tools
@pytest.mark.slow
def test_a_decoder_with_a_free_batch_runs_on_the_target_that_create_picks(device, tmp_path):
    dims = {"batch": range(1, 4), "tokens": range(1, 13), "past": range(100)}
    library = Library(ckw.onnx.export(decoder(), tmp_path, dims=dims, carry=CARRY)).create_with(device)
    assert library.target.startswith("cpu") == (device.target.kind == "cpu")
    for batch in (1, 3):
        sequence = Sequence(device, library, decoder(), CARRY)
        sequence.held = cache(0, batch)
        for count in (5, 1, 1, 12, 8, 1, 2):
            sequence.step(np.random.default_rng(count).integers(0, 20, (batch, count)), [batch, count])
    with pytest.raises(Refusal, match="the state's 'past_keys' has an extent of 3 on axis 0, but this run needs 2"):
        sequence.step([[1], [2]], [2, 1])
    library.release()


@c_tools
@pytest.mark.slow
def test_weights_are_stored_once_however_plans_and_targets_pack_them(device, tmp_path):
    g = Graph()
    x = g.Relu(g.Conv(g.input(f32(0), "x", ["batch", 8, "side", "side"]), g.normal(16, 8, 3, 3), pads=[1] * 4))
    model = g.model(g.MatMul(g.Transpose(x, perm=[0, 2, 3, 1]), g.normal(16, 40)))
    manifest = ckw.onnx.export(model, tmp_path, dims={"batch": [1, 2], "side": range(6, 20)})
    assert json.loads(manifest.read_text())["weights"]["bytes"] == 4 * (16 * 8 * 9 + 16 * 40)
    library = Library(manifest).create_with(device)
    for batch, side in ((1, 6), (2, 8), (1, 9), (2, 13), (1, 16), (2, 19)):
        inputs = {"x": g.normal(batch, 8, side, side)}
        assert_agree(library.run_network(device, inputs, [batch, side]), reference(model, inputs))
    library.release()


@c_tools
@pytest.mark.slow
def test_pocl_makes_no_machine_code_in_a_run_of_any_size(device, tmp_path):
    if not (pocl.is_pocl(device.queue.device) and pocl.workspace() and pocl.workspace().in_use):
        pytest.skip("only PoCL's own folder shows its builds")
    g = Graph()
    model, sizes = g.model(g.Softmax(g.input(f32(0), "x", ["n", 3]))), [2, 9, 500, 2**18 + 1, 2**21]
    library = Library(ckw.onnx.export(model, tmp_path, dims={"n": sizes}, target=device.target)).create_with(device)
    before = set(pocl.workspace().path.rglob("*.so"))
    for n in sizes:
        inputs = {"x": g.normal(n, 3)}
        assert_agree(library.run_network(device, inputs, [n]), reference(model, inputs))
    assert before and set(pocl.workspace().path.rglob("*.so")) == before
    library.release()
