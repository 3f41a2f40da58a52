import json
import subprocess
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import ckw_py as ckw
from ckw_py import cli, export
from ckw_py.export.weights import WeightsFile
from ckw_py.library.arrays import Array
from ckw_py.library.elementwise.op import Transpose
from ckw_py.library.indexing.kernels import find_out_of_range
from ckw_py.library.indexing.op import Gather
from ckw_py.library.matmul.op import Matmul
from ckw_py.network import FAULTS, Network
from ckw_py.plan import Operand, Plan, Step, Temporary, View

from .harness import (
    Library,
    Refusal,
    Tensor,
    build,
    download,
    driver_environment,
    export_network,
    plans_of,
    run,
    tensor,
    upload,
)
from .spy import Spied

RANDOM = np.random.default_rng(0)
TABLE, MATRIX = RANDOM.standard_normal((11, 24), np.float32), RANDOM.standard_normal((24, 24), np.float32)
REASON = 'an index is out of range for "table" %s'


def renamed(plan, prefix, **names):
    """A plan's steps and temporaries, with other names for its arrays."""
    names |= {each.name: prefix + each.name for each in plan.temporaries}

    def rename(binding):
        return replace(binding, name=names[binding.name]) if isinstance(binding, View) else names.get(binding, binding)

    steps = [Step(step.kernel, tuple(map(rename, step.bindings))) for step in plan.steps]
    return steps, [replace(each, name=names[each.name]) for each in plan.temporaries]


def embedding(target):
    """table[ids] @ matrix.T @ matrix.T, with the transpose done at load."""

    def arrays(**shapes):
        return {name: Array.fresh(name, ckw.i64 if name == "indices" else ckw.f32, s) for name, s in shapes.items()}

    steps, temporaries = renamed(Transpose((1, 0)).plan(target, arrays(x=(24, 24))), "t", x="matrix", out="turned")
    square = Operand("matrix", ckw.f32, (24, 24)), Operand("turned", ckw.f32, (24, 24), "output")
    setup = Plan("turn", square, tuple(steps), tuple(temporaries))
    product = Matmul().plan(target, arrays(a=(5, 24), b=(24, 24)))
    parts = [
        renamed(Gather(0).plan(target, arrays(x=(11, 24), indices=(5,))), "g", x="table", indices="ids", out="rows"),
        renamed(product, "first", a="rows", b="turned", out="hidden"),
        renamed(product, "second", a="hidden", b="turned", out="y"),
    ]
    (finder,) = find_out_of_range(ckw.i64, 1).explicit(target)
    check = Step.of(finder, indices="ids", found=View(FAULTS, (), (), 1), extent=11)
    operands = (
        Operand("ids", ckw.i64, (5,)),
        Operand("y", ckw.f32, (5, 24), "output"),
        Operand(FAULTS, ckw.i32, (2,), "output"),
        Operand("table", ckw.f32, (11, 24)),
        Operand("turned", ckw.f32, (24, 24)),
    )
    own = [Temporary(name, ckw.f32, (5, 24)) for name in ("rows", "hidden")]
    steps = (check, *(step for part, _ in parts for step in part))
    plan = Plan("embedding", operands, steps, (*own, *(each for _, part in parts for each in part)))
    return Network(("token ids",), ("../y */",), {"table": TABLE, "matrix": MATRIX}, (setup,), plan, ("never", REASON))


def reference(ids):
    return TABLE[ids].astype(np.float64) @ MATRIX.T @ MATRIX.T


@pytest.fixture(scope="module")
def manifest(device, tmp_path_factory):
    return export_network(embedding(device.target), device.target, tmp_path_factory.mktemp("network"), "net")


@pytest.fixture(scope="module")
def library(device, manifest):
    result = Spied(manifest, "-O2").create(device, manifest.with_suffix(".weights"))
    yield result
    result.release()


def enqueue(device, library, ids, **options):
    y = upload(device, np.full(128, 99, np.float32))
    event = library.enqueue(tensor(upload(device, np.array([0, 0, *ids])), 2), tensor(y, 4), **options)
    return y, event


def test_programs_are_built_once_and_what_only_setup_reads_is_freed():
    target = ckw.Target.named("portable")
    plans = plans_of(embedding(target), target)
    setup = WeightsFile().setup(plans)
    calls = [each.subject for each in plans.plans[0].steps if each.kind == "call"]
    assert len(set(calls)) < len(calls)
    assert sorted(each.subject.key for each in setup if each.kind == "load") == ["matrix", "table"]
    assert [each.subject.key for each in setup if each.kind == "release"] == ["matrix"]


def test_the_manifest_lists_inputs_and_outputs(manifest):
    record = json.loads(manifest.read_text())
    assert record["inputs"] == [{"name": "token ids", "type": "i64", "shape": [5], "bytes": 40}]
    assert record["outputs"] == [{"name": "../y */", "type": "f32", "shape": [5, 24], "bytes": 480}]
    with pytest.raises(ckw.ExportError, match="describes a network, and only a kernel can be loaded"):
        export.load(manifest)


@pytest.mark.c_tools
def test_runs_on_two_queues_take_turns_and_match_numpy(device, library):
    context, batches = device.queue.context, ([3, 0, 10, -1, 3], [1, 2, 4, 5, 6])
    gate = cl.UserEvent(context)
    loose = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    try:
        first, earlier = enqueue(device, library, batches[0], queue=loose, after=[gate])
        second, later = enqueue(device, library, batches[1])
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert library.pointer("last_flushed") == loose.int_ptr  # Or else a driver need never start the first run.
    later.wait()
    assert earlier.command_execution_status == cl.command_execution_status.COMPLETE
    library.call("finish", library.handle)
    for y, ids in zip((first, second), batches, strict=True):
        np.testing.assert_allclose(
            download(device, y), np.pad(reference(ids).ravel(), 4, constant_values=99), atol=1e-4
        )


@pytest.mark.c_tools
def test_a_fault_is_kept_until_it_is_reported(device, library):
    enqueue(device, library, [0, 1, 11, 2, 3])
    enqueue(device, library, [0, 1, 2, 3, 4])
    with pytest.raises(Refusal, match=f"VOID_OUTPUTS: {REASON}"):
        library.call("finish", library.handle)
    enqueue(device, library, [0, 1, 2, 3, 4])
    library.call("finish", library.handle)


@pytest.mark.c_tools
def test_bad_tensors_are_refused(device, library):
    memory = upload(device, np.zeros(256, np.float32))
    for words, (ids, y) in {
        "BAD_ARGUMENT: 'token ids' must start at a multiple of 16": (tensor(memory, 1), tensor(memory, 64)),
        "BAD_ARGUMENT: the strides of 'token ids' must be NULL": (tensor(memory, 0, (2,)), tensor(memory, 64)),
        "BAD_ARGUMENT: the memory of 'token ids' is NULL": (Tensor(), tensor(memory, 64)),
        r"BUFFER_TOO_SMALL: '../y \*/' reaches": (tensor(memory), tensor(memory, 140)),
        "OVERLAP: .* overlaps 'token ids'": (tensor(memory), tensor(memory, 8)),
    }.items():
        with pytest.raises(Refusal, match=words):
            library.enqueue(ids, y)


@pytest.mark.c_tools
def test_bad_weights_and_a_lack_of_memory_are_named(device, tmp_path):
    def network(*temporaries):
        plan = Plan("idle", (Operand("table", ckw.f32, TABLE.shape),), (), temporaries)
        return Network((), (), {"table": TABLE}, (), plan)

    path = export_network(network(Temporary("huge", ckw.u8, (2**47,))), device.target, tmp_path, "greedy")
    with pytest.raises(Refusal, match=f"OUT_OF_MEMORY: a buffer of {2**47} bytes"):
        Library(path).create(device, path.with_suffix(".weights"))
    library = Library(export_network(network(), device.target, tmp_path, "idle"))
    good, file = (tmp_path / "idle.weights").read_bytes(), tmp_path / "other"
    with pytest.raises(Refusal, match=r"BAD_WEIGHTS: .*other cannot be opened"):
        library.create(device, file)
    for words, data in {
        "does not start as": b"version https://git-lfs.github.com/spec/v1\n",
        "is of another version": good[:8] + b"\2" + good[9:],
        "belongs to another export": good[:12] + b"abcd" + good[16:],
        "is cut short": good[:-1],
        "is longer": good + b"\0",
        "is damaged": good[:-5] + bytes([good[-5] ^ 1]) + good[-4:],
    }.items():
        file.write_bytes(data)
        with pytest.raises(Refusal, match=f"BAD_WEIGHTS: .*other {words}"):
            library.create(device, file)
        with pytest.raises(Refusal, match=f"BAD_WEIGHTS: the weights file in memory {words}"):
            library.create_with(device, weights=data)
    for both_or_neither in ({"weights": good, "weights_path": file}, {"weights": None}):
        with pytest.raises(Refusal, match="BAD_ARGUMENT: give either the weights' path or their contents"):
            library.create_with(device, **both_or_neither)
    file.write_bytes(good)
    library.create(device, file).release()


def save_model(path):
    """relu(x @ matrix), with names that would break C or leave the directory."""
    onnx = pytest.importorskip("onnx")
    x, w, y = 'x="*/\n', "../../w", "y??/\\é"
    nodes = [onnx.helper.make_node("MatMul", [x, w], ["#p"], name="*/"), onnx.helper.make_node("Relu", ["#p"], [y])]
    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 24])] for name in (x, y)]
    graph = onnx.helper.make_graph(nodes, "../g */", *ports, [onnx.numpy_helper.from_array(MATRIX, w)])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    return x


@pytest.mark.c_tools
def test_an_onnx_model_runs_with_no_python(device, tmp_path):
    name = save_model(model := tmp_path / "my model.onnx")
    target = "cpu" if device.target.kind == "cpu" else "portable"
    assert cli.main(["export", str(model), "--dim", "batch=10,11", "--target", target, "-o", f"{tmp_path}/c"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "my model.onnx"]
    program = build(tmp_path / "run", *(tmp_path / "c").glob("*.c"))
    TABLE.tofile(tmp_path / "x")
    settings = {"cwd": tmp_path, "env": driver_environment(device, tmp_path)}
    run(program, "c/my_model.weights", "batch=11", "x", "y", **settings)
    y = np.fromfile(tmp_path / "y", np.float32).reshape(11, 24)
    np.testing.assert_allclose(y, np.maximum(TABLE @ MATRIX, 0), atol=1e-5)
    assert (
        f"input {name}: f32[?][24]\n  output y??/\\é:" in subprocess.run(program, capture_output=True).stderr.decode()
    )
    MATRIX.tofile(tmp_path / "x")
    refused = subprocess.run([program, "c/my_model.weights", "batch=11", "x", "z"], capture_output=True, **settings)
    assert (refused.returncode, refused.stderr) == (1, b"x: must have exactly 1056 bytes\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs a shape"),
        (["--shape", "x"], "must be an input's name and its extents"),
        (["--shape", "z=1x24"], "has no input 'z'"),
        (["--shape", "z=1", "--shape", "z=2"], "given twice"),
        (["--dim", "batch"], "must be a dim and its values"),
        (["--dim", "batch=open('x')"], "must be a dim and its values"),
        (["--dim", "batch=1", "--dim", "batch=2"], "given twice"),
        (["--dim", "rows=1..8"], "has no free dim 'rows'; its free dims are ['batch']"),
        (["--dim", "batch=8..1"], "is given no values"),
        (["--dim", "batch=1..999999999999"], "at most 4,194,304 values"),
        (["--dim", "batch=2*rows"], "needs 'rows'"),
        (["--dim", "batch=1-2"], "from 0 up, not -1"),
        (["--dim", "batch=1//0"], "divides by 0"),
        (["--carry", "y"], "must be an output and the input that it feeds"),
        (["--carry", "present*=past*"], "has no output 'present*'"),
        (["--name", "../x"], "cannot name an export's files"),
    ],
)
def test_a_wrong_command_line_for_a_model_gets_one_line(tmp_path, capsys, arguments, words):
    save_model(model := tmp_path / "m.onnx")
    assert cli.main(["export", str(model), "-o", f"{tmp_path}/c", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not (tmp_path / "c").exists()
