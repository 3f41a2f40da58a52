"""Bad models and bad inputs, through Python and through `ckw run`."""

import numpy as np
import onnx
import pytest

import ckw_py as ckw
from ckw_py.cli import main
from tests.models.building import Graph, assert_agree, network, reference

AWKWARD = '../*/ "%n\\\n#error é'


def embedding(name="ids", output="y"):
    g = Graph()
    ids = g.input(np.int64([[1, -2, 3], [0, 9, 9]]), name, ("batch", 3))
    rows = g.Gather(g.normal(10, 20), ids)
    return g, g.model(*g.Add(rows, g.input(g.normal(2, 1, 20), "shift", ("batch", 1, 20)), outputs=[output]))


def refusal(kind, call, *arguments):
    with pytest.raises(kind) as caught:
        call(*arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_prepare_lists_all_that_is_unsupported_at_once():
    g = Graph(opset=19)
    x = g.input(g.normal(1, 1, 4, 4, 4, 4))
    g.Det(x, name="first\nline")
    g.MaxPool(x, kernel_shape=[2, 2, 2, 2], outputs=["pooled"])
    g.BatchNormalization(x, *[g.normal(1)] * 4, training_mode=1, outputs=["normed", "mean", "variance"])
    g.Resize(g.input(g.normal(1, 1, 4, 4)), "", np.float32([1, 1, 2, 2]), mode="sinc")
    g.Cast(x, to=onnx.TensorProto.FLOAT8E5M2)
    g.Mystery(x, domain="com.example")
    model = g.model("pooled")
    model.opset_import.add(domain="com.example", version=1)
    message = refusal(ckw.UnsupportedError, ckw.onnx.prepare, model)
    causes = ["Det (in 'first\\nline')", "MaxPool on 6 axes", "with 3 outputs", "mode = 'sinc'", "float8e5m2"]
    assert [each for each in [*causes, "com.example.Mystery"] if each not in message] == []


def test_an_operator_that_meant_something_else_in_an_old_opset_is_refused():
    g = Graph(opset=5)
    model = g.model(g.Clip(g.input(g.normal(3)), min=0.0))
    assert "Clip of opset 1" in refusal(ckw.UnsupportedError, ckw.onnx.prepare, model)


def test_every_truncation_of_a_model_is_refused():
    content = embedding()[1].SerializeToString()
    for length in range(len(content)):
        refusal(ckw.ModelError, ckw.onnx.prepare, content[:length])


def test_a_damaged_model_gives_our_own_error_or_a_network():
    g, model = embedding()
    content, refused = model.SerializeToString(), 0
    for place in [*range(100), *range(len(content) - 150, len(content))]:
        for flip in (1, 128):
            try:
                network(content[:place] + bytes([content[place] ^ flip]) + content[place + 1 :], g.inputs)
            except ckw.CkwError as error:
                assert "\n" not in str(error)
                refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.Add(x, "missing"), "missing"),
        (lambda g, x: g.Add(x, np.int64([1])), "int64"),
        (lambda g, x: g.Relu(x, slope=1), "slope"),
        (lambda g, x: g.Add(x, g.normal(5), name="sum"), r"Add 'sum': the shapes (2, 3) and (5,) do not broadcast"),
        (lambda g, x: g.Reshape(x, [4, -1]), "cannot take the shape (4, -1)"),
        (lambda g, x: g.Gather(x, [2]), "out of range for an axis of 2"),
        (lambda g, x: g.Transpose(x, perm=[0, 0]), "no order of the axes"),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(build, cause, device):
    g = Graph()
    model = g.model(build(g, g.input(g.normal(2, 3))))
    assert cause in refusal(ckw.CkwError, ckw.onnx.run_model, model, g.inputs, device)


def test_external_weights_load_and_their_faults_are_named(tmp_path, device):
    (g, model), path, weights = embedding(), tmp_path / "models" / "model.onnx", tmp_path / "models" / "weights.bin"
    expected = reference(model, g.inputs)
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location=weights.name, size_threshold=0)
    assert_agree(ckw.onnx.run_model(path, g.inputs, device), expected)
    assert "pass the model's path" in refusal(ckw.ModelError, ckw.onnx.prepare, model)

    (tmp_path / "outside.bin").write_bytes(weights.read_bytes())
    weights.write_bytes(weights.read_bytes()[:-4])
    assert "'w0' cannot be read" in refusal(ckw.ModelError, ckw.onnx.prepare, path)
    weights.unlink()
    assert "'weights.bin' is missing" in refusal(ckw.ModelError, ckw.onnx.prepare, path)
    model.graph.initializer[0].external_data[0].value = "../outside.bin"
    path.write_bytes(model.SerializeToString())
    assert "outside" in refusal(ckw.ModelError, ckw.onnx.prepare, path)


@pytest.mark.parametrize(
    ("changes", "kind", "cause"),
    [
        ({"ids": np.int32([[1, 2, 3]] * 2)}, ckw.ArgumentError, "'ids' has type int32, but the model takes int64"),
        ({"ids": np.int64([1, 2, 3])}, ckw.ArgumentError, "'ids' has shape (3,), but the model takes ('batch', 3)"),
        ({"ids": np.int64([[1, 2]] * 2)}, ckw.ArgumentError, "'ids' has shape (2, 2)"),
        ({"ids": np.int64([[1, 2, 3]])}, ckw.ArgumentError, "'batch' is 1 in 'ids', but 2 in 'shift'"),
        ({"idz": np.int64([1])}, ckw.ArgumentError, "no input 'idz'"),
        ({"ids": np.int64([[1, 2, 3], [4, 10, 6]])}, ckw.OutOfBoundsError, "out of range for an axis of 10"),
    ],
)
def test_a_wrong_input_is_named_and_the_model_still_works(changes, kind, cause, device):
    g, model = embedding()
    prepared = ckw.onnx.prepare(model, device)
    assert cause in refusal(kind, prepared.run, g.inputs | changes)
    assert_agree(prepared.run(list(g.inputs.values())), reference(model, g.inputs))


def test_devices_go_by_onnxs_names(device):
    assert ckw.onnx.supports_device("CPU" if device.target.kind == "cpu" else "CUDA")
    assert not ckw.onnx.supports_device("CPU:99") and not ckw.onnx.supports_device("TPU")
    assert "'TPU'" in refusal(ckw.ArgumentError, ckw.onnx.prepare, embedding()[1], "TPU")


def test_the_command_runs_saves_and_profiles_a_model_with_awkward_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    g, model = embedding(AWKWARD, f"{AWKWARD}=out")
    onnx.save(model, "model.onnx")
    np.save("ids.npy", g.inputs[AWKWARD])
    np.save("shift.npy", g.inputs["shift"])
    np.savez("shift.npz", shift=g.inputs["shift"])
    expected = reference(model, g.inputs)
    for inputs in (["ids.npy", "shift.npy"], ["shift=shift.npy", "ids.npy"], ["shift.npz", f"{AWKWARD}=ids.npy"]):
        assert main(["run", "model.onnx", *inputs, "-o", "out.npy"]) == 0
        assert_agree([np.load("out.npy")], expected)
    assert main(["run", "model.onnx", "ids.npy", "shift.npz", "-o", "out.npz", "--profile"]) == 0
    with np.load("out.npz") as saved:
        assert_agree([saved["output 0"]], expected)
    *kernels, total = (line.split() for line in capsys.readouterr().out.split("Nodes\n")[1].splitlines())
    assert sorted(row[0] for row in kernels) == ["elementwise", "find_out_of_range", "gather"]
    assert all(row[-1].endswith("'") for row in kernels)
    assert total[:2] == ["Total", "3"] and float(total[2]) > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "'absent.onnx' cannot be read"),
        ("ids.npy", "is not an ONNX model"),
        ("model.onnx ids.npy", "needs the input 'shift'"),
        ("model.onnx ids.npy ids.npy ids.npy", "too many"),
        ("model.onnx ids=ids.npy ids=ids.npy", "twice"),
        ("model.onnx idz=ids.npy", "no input 'idz'"),
        ("model.onnx absent.npy", "'absent.npy' cannot be read"),
        ("model.onnx model.onnx", "is not an .npy"),
        ("model.onnx ids.npy shift.npy -o out.txt", "must end in .npz"),
        ("model.onnx ids.npy shift.npy -o absent/out.npz", "cannot be written"),
    ],
)
def test_the_command_explains_a_mistake_in_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    g, model = embedding()
    onnx.save(model, "model.onnx")
    for name, array in g.inputs.items():
        np.save(name, array)
    assert main(["run", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and len(list(tmp_path.iterdir())) == 3
