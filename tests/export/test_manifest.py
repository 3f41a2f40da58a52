import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import cli, export
from ckw_py.export import manifest

from .kernels import scaled_sum, scaled_sum_reference

HERE = Path(__file__).parent
# Written by earlier releases. Every later one must load and run them, so never write them again.
FIRST_VERSION, SECOND_VERSION = HERE / "version_1", HERE / "version_2"


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("folder", [FIRST_VERSION, SECOND_VERSION, HERE / "version_3"], ids=["1", "2", "3"])
def test_a_manifest_of_an_earlier_version_runs_in_every_variant(device, folder):
    if folder == SECOND_VERSION and device.target.kind != "cpu":
        pytest.skip("it was exported for CPUs")
    kernel = pickle.loads(pickle.dumps(export.load(folder / "scaled_sum.json")))
    run, random = device.compile(kernel), np.random.default_rng(0)
    for x in (random.standard_normal(shape, np.float32) for shape in [(6, 8), (7, 13)]):
        for view in (x, x[:, ::-1]):
            np.testing.assert_array_equal(run(view, x[0], 1.5, 1), scaled_sum_reference(view, x[0], 1.5, 1))
    with pytest.raises(ckw.ArgumentError, match='alpha must be "small"'):
        run(x, x[0], 50, 1)
    with pytest.raises(ckw.ArgumentError, match="holds no checked build"):
        device.compile(kernel, checked=True)(x, x[0], 1, 1)


def test_a_new_manifest_loads_and_runs_after_windows_has_saved_it(device, tmp_path):
    path = export.write(scaled_sum(), tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True), encoding="utf-8-sig")
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    y = device.compile(export.load(path))(x, x[1], 2, 3)
    np.testing.assert_array_equal(y, scaled_sum_reference(x, x[1], 2, 3))


def edit(old, new, file="scaled_sum.json"):
    def change(folder):
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new, 1))

    return change


def resealed(change):
    """As a tool that knows the checksum would damage it."""

    def apply(folder):
        record = manifest.read(folder / "scaled_sum.json")
        change(record)
        (folder / "scaled_sum.json").write_text(json.dumps(record | {"checksum": manifest._checksum(record)}))

    return apply


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: os.remove(folder / "scaled_sum.json"), "cannot be read: No such file"),
        (lambda folder: os.truncate(folder / "scaled_sum.json", 500), "is not JSON"),
        (lambda folder: (folder / "scaled_sum.json").write_text("[]"), "is no manifest"),
        (edit('"version": 1', '"version": 5'), "has version 5, but this ckw_py reads up to 4; upgrade"),
        (edit('"version": 1', '"version": "1"'), "its version is '1'"),
        (edit('"value": 2', '"value": 3'), "was edited: its checksum is wrong"),
        (lambda folder: os.remove(folder / "scaled_sum.1.cl"), r"1\.cl, which scaled_sum\.json needs, cannot be read"),
        (edit("alpha", "beta", "scaled_sum.0.cl"), r"0\.cl was altered"),
        (resealed(lambda record: record.update(version=2)), "'cpu_only' is missing"),
        (resealed(lambda record: record.update(version=3, plans=[])), "the last plan must take every call"),
        (resealed(lambda record: record.pop("launch")), "'launch' is missing or unknown"),
        (resealed(lambda record: record["preconditions"][0]["condition"].update(op="eval")), "'eval' is missing"),
        (resealed(lambda record: record["variants"].pop()), "the last variant must assume nothing"),
        (resealed(lambda record: record["files"].update({"../x.cl": ""})), "must hold plain file names"),
    ],
)
def test_damage_is_named(tmp_path, damage, words):
    damage(folder := shutil.copytree(FIRST_VERSION, tmp_path / "copy"))
    with pytest.raises(ckw.ExportError, match=words):
        export.load(folder / "scaled_sum.json")


def test_an_export_replaces_only_an_earlier_one(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export.write(scaled_sum(), tmp_path)
    before = contents(tmp_path)
    export.write(scaled_sum(), tmp_path, target="cpu")
    after = contents(tmp_path)
    assert after.keys() < before.keys() and after["notes.txt"] == b"mine"  # A CPU has fewer variants.
    for name, words in [
        ("scaled_sum.c", "was changed after"),
        ("a.h", "is not from an earlier"),
        ("b.json", "in the way"),
    ]:
        (tmp_path / name).write_text("mine")
        before = contents(tmp_path)
        with pytest.raises(ckw.ExportError, match=words):
            export.write(scaled_sum(), tmp_path, name=Path(name).stem)
        assert contents(tmp_path) == before
    with pytest.raises(ckw.ExportError, match="nothing was exported"):
        export.write(scaled_sum(), tmp_path / "notes.txt")


@pytest.mark.parametrize("place", ["old", "new/er"])
def test_a_failure_midway_leaves_all_as_it_was(tmp_path, monkeypatch, place):
    export.write(scaled_sum(), tmp_path / "old")
    before, replace = contents(tmp_path / "old"), os.replace

    def fail_at_the_end(source, destination):
        if source.name == "scaled_sum.json" and destination.parent == tmp_path / place:
            raise OSError(28, "No space left on device")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_at_the_end)
    with pytest.raises(ckw.ExportError, match="No space left"):
        export.write(scaled_sum(), tmp_path / place, target="cpu")
    assert contents(tmp_path / "old") == before and os.listdir(tmp_path) == ["old"]


def test_the_command_passes_arguments_and_the_target_and_needs_no_driver(tmp_path):
    script = "import sys, ckw_py.cli\nassert not ckw_py.cli.main(sys.argv[1:])\nassert 'pyopencl' not in sys.modules"
    (tmp_path / "mine.py").write_text(
        "import ckw_py as ckw\n"
        "def fill(target, size, dtype):\n"
        "    w = ckw.KernelWriter(f'{target.name} {size} {dtype}', target)\n"
        "    out = w.output('out', dtype, 'N').sampler((size,))\n"
        "    out.store(w.grid(out), 1)\n"
        "    return w.finish()\n"
    )
    factory = f"{tmp_path}/mine.py:fill"
    arguments = ["export", factory, "4", "dtype=f16", "--target", "h100", "-o", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, cwd=HERE.parents[1])
    assert json.loads((tmp_path / "out" / "h100_4_f16.json").read_text())["target"] == "h100"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["os:getcwd"], "returned str, not the Kernel"),
        (["mine.py"], "as in mine.py:name"),
        (["nowhere.onnx"], "there is no file nowhere.onnx"),
        (["os:getcwd", "--target", "z80"], "no target is named 'z80'"),
        (["os:getcwd", "--shape", "x=1"], "--shape is for models"),
        ([f"{HERE}/kernels.py:scaled_sum", "--name", "math"], "cannot name an export's files"),
    ],
)
def test_a_wrong_command_line_gets_one_line(tmp_path, capsys, arguments, words):
    assert cli.main(["export", *arguments, "-o", f"{tmp_path}/out"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not os.listdir(tmp_path)


def test_a_kernel_that_does_not_fit_the_target_is_not_exported(tmp_path):
    w = ckw.KernelWriter("wide")
    out = w.output("out", ckw.f64, "N").sampler()
    out.store(w.grid(out), 1)
    with pytest.raises(ckw.LimitError, match="needs fp64, which mali-g52 lacks"):
        export.write(w.finish(), tmp_path / "out", target="mali-g52")
    assert not os.listdir(tmp_path)


def test_a_portable_export_avoids_nvidias_fault_with_a_shift_by_31(tmp_path, device):
    w = ckw.KernelWriter("shifted")
    a, b = w.scalar("a", ckw.i64), w.scalar("b", ckw.i32).astype(ckw.i64)
    out = w.output("out", ckw.i64, "N").sampler()
    (i,) = w.grid(out)
    with w.when(i < 3):
        out.store(i, a - (b << 31))
    run = device.compile(export.load(export.write(w.finish(), tmp_path)))
    assert run(a=5, b=7, out=np.zeros(4, np.int64)).tolist() == [5 - (7 << 31)] * 3 + [0]
