"""Whatever happens to the cache, programs still run."""

import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from ckw_py.errors import DeviceError
from ckw_py.runtime.driver import build, cache, discovery, health, pocl, probe

SOURCE = "kernel void answer(global int* out) { out[0] = ANSWER; }"


@pytest.fixture
def entries(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CKW_CACHE_DIR", str(tmp_path))
    return tmp_path / f"entries-v{cache.FORMAT_VERSION}"


def test_damaged_entry_is_a_miss(entries):
    cache.store(("key",), b"payload")
    (path,) = entries.iterdir()
    whole = path.read_bytes()
    assert cache.load(("key",)) == b"payload"
    assert cache.load(("ke", "y")) is None
    for damaged in (b"", whole[:-1], whole[:-1] + b"?", whole + b"\0"):
        path.write_bytes(damaged)
        assert cache.load(("key",)) is None


def test_full_disk_keeps_the_old_entry_and_leaves_no_draft(entries, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    cache.store(("key",), b"old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    cache.store(("key",), b"new")
    assert cache.load(("key",)) == b"old"
    assert len(list(entries.iterdir())) == 1


def test_least_recently_used_entries_go(entries, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    for age, name in enumerate("abc"):
        cache.store((name,), bytes(1000))
        os.utime(cache._path((name,)), (age, age))
    cache.load(("a",))
    cache.store(("d",), bytes(1000))
    assert [name for name in "abcd" if cache.load((name,))] == ["a", "c", "d"]


def test_binaries_are_keyed_on_source_options_and_driver(device, entries, monkeypatch):
    queue, builds = device.queue, []
    from_source = build.build
    monkeypatch.setattr(build, "build", lambda *arguments: builds.append(arguments) or from_source(*arguments))
    monkeypatch.setattr(pocl, "is_pocl", lambda _: False)

    def answer(source, value):
        program = build.build_cached(queue.context, queue.device, source, (f"-DANSWER={value}",))
        out = cl.array.empty(queue, 1, np.int32)
        cl.Kernel(program, "answer")(queue, (1,), (1,), out.data)
        return out.get().item(), len(builds)

    assert answer(SOURCE, 1) == (1, 1)
    assert answer(SOURCE, 1) == (1, 1)
    assert answer(SOURCE, 2) == (2, 2)
    assert answer(SOURCE.replace("= ", "= -"), 2) == (-2, 3)
    monkeypatch.setattr(probe, "identity", lambda _: ("another driver",))
    assert answer(SOURCE, 1) == (1, 4)


def test_a_pass_is_remembered_and_a_failure_is_not(device, entries, monkeypatch):
    verdicts = ["broken", None]
    monkeypatch.setattr(health, "_examine", lambda _: verdicts.pop(0))
    for expected in ("broken", None, None):
        monkeypatch.setattr(health, "_verdicts", {})
        assert health.problem(device.queue.device) == expected


# The probe is tested elsewhere, and would double the time that these take.
TRUSTING = "from ckw_py.runtime.driver import health\nhealth._examine = lambda device: None\n"


@pytest.fixture
def child(device, tmp_path):
    return {"CKW_DEVICE": discovery.label(device.queue.device), "POCL_CACHE_DIR": None, "TMPDIR": tmp_path}


@pytest.mark.slow
def test_cold_crowd_then_warm_start_then_damage(start_python, run_python, child, entries, tmp_path):
    crowd = [start_python(TRUSTING + "shift()", **child) for _ in range(8)]
    assert [(each.communicate(timeout=300)[0], each.returncode) for each in crowd] == [("", 0)] * 8
    assert list(tmp_path.iterdir()) == [entries]
    # With no linker, PoCL can only run what it finds ready-made.
    run_python(TRUSTING + "shift()", **child, PATH=tmp_path)
    for entry in entries.iterdir():
        os.truncate(entry, entry.stat().st_size // 2)
    run_python(TRUSTING + "shift()", **child)


def test_killed_process_leaves_nothing_for_good(start_python, run_python, child, entries, tmp_path):
    victim = start_python(TRUSTING + "shift()\nprint('ready', flush=True)\nimport time\ntime.sleep(300)", **child)
    try:
        assert victim.stdout.readline() == "ready\n"
    finally:
        victim.kill()
        victim.communicate()
    for leftover in tmp_path.iterdir():
        os.utime(leftover, (0, 0))
    run_python(TRUSTING + "shift()", **child)
    assert list(tmp_path.iterdir()) == [entries]


def test_nowhere_to_keep_a_cache(run_python, child, tmp_path):
    # Nothing can be made below a file, even by root.
    blocked = Path(shutil.copy(__file__, tmp_path)) / "cache"
    # Mesa would complain about a cache of its own.
    quiet = child | {"MESA_SHADER_CACHE_DISABLE": "true"}
    assert run_python("shift()", **quiet, CKW_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked) == ""


OWN_PROGRAM = """
device = ckw.Device.default()
import pyopencl as cl, pyopencl.array
from ckw_py.runtime.driver import pocl
shift()
machine_code = lambda: {file: file.stat().st_mtime_ns for file in pocl.workspace().path.rglob("*.so")}
before = machine_code()
out = cl.array.empty(device.queue, 1, np.int32)
program = cl.Program(device.queue.context, "kernel void mine(global int* out) { *out = 42; }").build()
program.mine(device.queue, (1,), (1,), out.data)
assert out.get() == 42 and not cl._PYOPENCL_NO_CACHE
print("cached" if machine_code() == before else "compiled")
"""


def test_importing_us_leaves_pyopencls_caches_on(run_python):
    code = "ckw.Device\nimport pyopencl\nprint(pyopencl._PYOPENCL_NO_CACHE)"
    assert run_python(code, PYOPENCL_NO_CACHE=None) == "False\n"


@pytest.mark.slow
def test_the_callers_own_programs_keep_their_caches(run_python, child, workspace, tmp_path):
    settings = child | {"XDG_CACHE_HOME": tmp_path / "home", "PYOPENCL_NO_CACHE": None}
    assert [run_python(OWN_PROGRAM, **settings).strip() for _ in range(2)] == ["compiled", "cached"]
    (database,) = (tmp_path / "home").rglob("*invoker*.sqlite")
    assert b"mine" in database.read_bytes()
    database.write_bytes(b"damaged" * 1000)
    assert run_python("shift()", **settings) == ""


@pytest.fixture
def workspace(device):
    if not pocl.is_pocl(device.queue.device) or not (pocl.workspace() and pocl.workspace().in_use):
        pytest.skip("needs a PoCL that works in our directory")
    return pocl.workspace()


def answering(device, value):
    return build.Function(device.queue.context, device.queue.device, SOURCE, (f"-DANSWER={value}",), "answer")


def test_a_programs_folder_goes_once_it_is_dropped_and_has_run(device, workspace):
    out, gate = cl.array.zeros(device.queue, 1, np.int32), cl.UserEvent(device.queue.context)
    before = set(workspace.path.glob("*/*"))
    function = answering(device, 11)
    (folder,) = set(workspace.path.glob("*/*")) - before
    try:
        function.kernel(device.queue, (1,), (1,), out.data, wait_for=[gate])
        del function
        kept = answering(device, 12)
        assert folder.exists()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert out.get().item() == 11
    kept.kernel(device.queue, (1,), (1,), out.data).wait()
    answering(device, 12)
    assert not folder.exists()
    answering(device, 11)
    assert list(folder.rglob("*.so"))  # Its machine code was saved first.


def test_directories_deleted_after_the_start(run_python, child, entries, tmp_path):
    code = """
import os, shutil
run = shift()
shutil.rmtree(os.environ["TMPDIR"])
assert run(np.ones((70000, 4), np.float32), 2).min() == 3  # For so many, PoCL compiles again at the launch.
assert ckw.ops.tanh(np.zeros(3, np.float32)).tolist() == [0] * 3
"""
    assert run_python(TRUSTING + code, **child) == ""


def test_a_disk_that_fills_after_the_start_is_named(device, workspace, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(DeviceError, match=f"free bytes in {workspace.path} to compile, and there are 4,096"):
        answering(device, 13)
