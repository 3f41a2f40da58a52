"""What a second export does to the first."""

import errno
import itertools
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import cli, export
from ckw_py.export import files, manifest
from ckw_py.network import Network
from ckw_py.plan import Operand, Plan

from .harness import export_network
from .test_c_network import save_model

CHANGES = "mkdir", "link", "symlink", "fsync", "replace", "unlink", "rmdir"
REAL_SYMLINK = os.symlink


def filler(name, value=1, lanes=4):
    w = ckw.KernelWriter(name)
    out = w.output("out", ckw.f32, "N").sampler((lanes,))
    out.store(w.grid(out), value)
    return w.finish()


def write_weights(folder, value, title="it"):
    plan = Plan("idle", (Operand("table", ckw.f32, (value,)),), ())
    network = Network((), (), {"table": np.ones(value, np.float32)}, (), plan)
    return export_network(network, ckw.Target.named("portable"), folder, title)


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def is_plain(folder):
    return all(path.is_file() and not path.is_symlink() for path in folder.iterdir())


def saver(contents):
    """Writes an export again without generating it again."""
    record = json.loads(contents["it.json"])
    rest = {name: [contents[name]] for name in record.pop("files")}
    del record["checksum"]
    return lambda folder: files.save(folder, record, rest, True)


def remove_links(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "symlink", refuse)


def states_during(write, folder, monkeypatch):
    """Copies of the folder as a kill would leave it, before and after each change to it."""
    states, copying = [], threading.Lock()

    def copy():
        if copying.acquire(blocking=False):
            with monkeypatch.context() as patch:
                patch.setattr(os, "symlink", REAL_SYMLINK)
                states.append(shutil.copytree(folder, f"{folder}-{len(states)}", True, copy_function=shutil.copyfile))
            copying.release()

    def watched(function):
        return lambda *arguments, **options: (copy(), function(*arguments, **options))[1]

    with monkeypatch.context() as patch:
        for name in CHANGES:
            patch.setattr(os, name, watched(getattr(os, name)))
        write(folder)
    return [*map(Path, states), folder]


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("case", ["more files", "fewer files", "network", "first"])
def test_a_kill_leaves_the_old_export_or_the_new_and_the_next_one_works(tmp_path, monkeypatch, case, links):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    writers = [
        lambda folder: export.write(filler("it", 1, lanes=1), folder, target="cpu"),
        lambda folder: export.write(filler("it", 2), folder),
        lambda folder: write_weights(folder, 3),
        lambda folder: write_weights(folder, 4),
    ]
    few, many, *networks = (visible(write(tmp_path / f"clean{at}").parent) for at, write in enumerate(writers))
    assert few.keys() < many.keys()
    old, new = {"more files": (few, many), "fewer files": (many, few), "network": networks, "first": ({}, few)}[case]
    later = networks[0] if case != "network" else few
    (folder := tmp_path / "out").mkdir()
    for name, data in old.items():
        (folder / name).write_bytes(data)
    if not links:
        remove_links(monkeypatch)
    seen = []
    for state in states_during(saver(new), folder, monkeypatch):
        if links:
            assert visible(state) in (old, new)
        if not old and not visible(state) and not (state / ".ckw-export/current/it.json").exists():
            whole = old
        else:
            record = manifest.read(state / "it.json")
            (whole,) = (each for each in (old, new) if each and json.loads(each["it.json"])["files"] == record["files"])
            assert case == "network" or export.load(state / "it.json").source.encode() in whole.values()
        assert visible(state).items() <= whole.items()
        seen.append(whole is new)
        saver(later)(state)
        assert visible(state) == later and is_plain(state)
    assert seen == sorted(seen) and not seen[0] and seen[-1]


@pytest.mark.parametrize("links", [True, False])
def test_an_error_at_any_step_says_which_export_is_there(tmp_path, monkeypatch, links):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    old, new = (visible(write_weights(tmp_path / str(size), size).parent) for size in (3, 4))
    folder, outcomes = tmp_path / "out", set()
    if not links:
        remove_links(monkeypatch)

    def failing(function, calls, step):
        def call(*arguments, **options):
            if next(calls) == step:
                raise OSError(errno.EIO, "Input/output error")
            return function(*arguments, **options)

        return call

    for step in itertools.count():
        saver(old)(folder)
        calls, words = itertools.count(), ""
        with monkeypatch.context() as patch:
            for name in CHANGES:
                patch.setattr(os, name, failing(getattr(os, name), calls, step))
            try:
                saver(new)(folder)
            except ckw.ExportError as error:
                words = str(error)
        unchanged = words.startswith("nothing was exported")
        outcomes.add(unchanged)
        assert manifest.read(folder / "it.json")["weights"]["bytes"] == (12 if unchanged else 16)
        assert not unchanged or (visible(folder) == old and is_plain(folder))
        if next(calls) <= step:
            break
    assert outcomes == {True, False}


def test_a_file_that_was_edited_after_a_kill_is_kept(tmp_path, monkeypatch):
    write_weights(folder := tmp_path / "out", 3)
    states = states_during(lambda folder: write_weights(folder, 4), folder, monkeypatch)
    linked = [state for state in states if (state / "it.c").is_symlink()]
    for state in (linked[0], linked[-1]):
        (state / "it.c").unlink()
        (state / "it.c").write_text("mine")
        with pytest.raises(ckw.ExportError, match=r"it\.c was changed after"):
            write_weights(state, 5)
        assert (state / "it.c").read_text() == "mine" and is_plain(state)


def test_exports_into_one_directory_at_once_are_all_whole(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        paths = set(pool.map(lambda size: write_weights(tmp_path, size, f"n{size % 3}"), range(1, 13)))
    listed = {name: digest for path in paths for name, digest in manifest.read(path)["files"].items()}
    found = {name: manifest.digest(name, [data]) for name, data in visible(tmp_path).items() if ".json" not in name}
    assert len(paths) == 3 and found == listed and is_plain(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("模型", "网络"),
        ("модель 1", "сеть 1"),
        ("a-b", "a_b"),
        ("a_b", "a b"),
        ("x" * 64 + "1", "x" * 64 + "2"),
        ("math", "exported_math"),
    ],
)
@pytest.mark.parametrize("kind", ["kernel", "network"])
def test_two_names_with_one_identifier_do_not_replace_each_other(tmp_path, first, second, kind):
    def write(name, value):
        if kind == "kernel":
            return export.write(filler(name, value), tmp_path, target="cpu")
        return write_weights(tmp_path, value, f"{name}.onnx")

    assert write(first, 1) == write(first, 2)
    before = visible(tmp_path)
    with pytest.raises(ckw.ExportError, match=f"'{second}' would replace the {kind} '{first}' .* --name"):
        write(second, 3)
    assert visible(tmp_path) == before and is_plain(tmp_path)


def test_the_command_asks_for_a_name_and_obeys_it(tmp_path, capsys):
    def run(file, *options):
        shape = f"{save_model(tmp_path / file)}=1x24"
        return cli.main(["export", str(tmp_path / file), "--shape", shape, "-o", f"{tmp_path}/c", *options])

    def owners():
        return {path.stem: manifest.read(path)["name"] for path in (tmp_path / "c").glob("*.json")}

    assert run("模型.onnx") == 0 and run("网络.onnx") == 1 and "--name" in capsys.readouterr().err
    assert run("网络.onnx", "--name", "net") == 0 and owners() == {"exported": "模型", "net": "网络"}
    assert run("网络.onnx", "--name", "exported") == 0 and owners() == {"exported": "网络", "net": "网络"}
    with pytest.raises(ckw.ExportError, match="would replace the network"):
        export.write(filler("网络"), tmp_path / "c")


def test_a_name_that_differs_by_case_replaces_nothing_where_case_is_ignored(tmp_path):
    export.write(filler("Fill"), tmp_path)
    for name in os.listdir(tmp_path):
        if not (tmp_path / name.lower()).exists():  # As such a file system would find it.
            (tmp_path / name.lower()).symlink_to(name)
    before = visible(tmp_path)
    for name in (None, "fill"):
        with pytest.raises(ckw.ExportError, match="is the manifest of the export 'Fill'"):
            export.write(filler("fill", 2), tmp_path, name=name)
    assert visible(tmp_path) == before


def test_a_network_of_the_first_release_is_replaced_only_by_a_name_that_can_be_its_own(tmp_path):
    shutil.copy(Path(__file__).with_name("version_1") / "net.json", tmp_path)
    with pytest.raises(ckw.ExportError, match="would replace a network"):
        write_weights(tmp_path, 3, "网络net.onnx")
    assert manifest.read(write_weights(tmp_path, 3, "net.onnx"))["name"] == "net"


def test_a_network_of_version_3_is_replaced(tmp_path):
    shutil.copy(Path(__file__).with_name("version_3") / "net.json", tmp_path)
    assert manifest.read(write_weights(tmp_path, 3, "net.onnx"))["version"] == manifest.VERSION
