"""`ckw survey`, on small work of its own. The functions here are called in its child processes."""

import getpass
import json
import multiprocessing
import os
import platform
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import cli, tuning
from ckw_py.cli.survey import record, workloads
from ckw_py.cli.survey.workloads import Example, Workload
from ckw_py.library.arrays import Array
from ckw_py.library.matmul.op import Matmul
from ckw_py.ops import tuned
from ckw_py.runtime.driver import discovery

RELEASED = Path(__file__).with_name("tuning-v1.json")


def wrong_at_five(x):
    return (lambda x: x), [x], x + (len(x) == 5)


def crash(x):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(x):
    raise ckw.BuildError(f"{Path.home()}/my kernels/a.cl:3: error by {getpass.getuser()} on {platform.node()}")


def hang(x):
    threading.Event().wait()


def made_by(make, *lengths):
    return Workload(make.__name__, np.float32, [Example(((n,),), n, make) for n in lengths])


@pytest.fixture
def survey(tmp_path, monkeypatch, device):
    """Runs the command on a copy of a released tuning file, and gives its status and the file's checks."""
    monkeypatch.setenv("CKW_DEVICE", discovery.label(device.queue.device))
    file = Path(shutil.copy(RELEASED, tmp_path / "survey.json"))

    def run(work, *options):
        monkeypatch.setattr(workloads, "WORKLOADS", work)
        status, document = cli.main(["survey", "-o", str(file), *options]), json.loads(file.read_text())
        assert all(each in document["winners"] for each in json.loads(RELEASED.read_text())["winners"])
        assert not multiprocessing.active_children() and not list(tmp_path.glob("*.draft"))
        return status, document["surveys"][0]["checks"]

    run.file = file
    return run


def test_faults_are_reported_and_the_rest_is_tuned(survey, device, capsys):
    sizes = [workloads._product(1, 16, 16), workloads._product(1, 2**22, 2**22), workloads._product(1, 64, 64)]
    faulty = [made_by(crash, 4, 8), made_by(fail, 4), made_by(wrong_at_five, 5, 6)]
    status, checks = survey([*faulty, Workload("product", np.float32, sizes)], "--longest-call", "0")
    assert status == 1 and "Checks with a fault: 3" in capsys.readouterr().out
    assert [each["outcome"] for each in checks] == ["crashed", "failed", "wrong", "ok", "skipped", "skipped"]
    crashed, failed, wrong, product, huge, slow = checks
    assert "signal 9" in crashed["problem"] and "out[0] is" in wrong["problem"]
    assert failed["problem"] == "BuildError: <path> error by <name> on <name>"
    assert "memory" in huge["problem"] and "would take over" in slow["problem"]
    assert 0 < product["tuned_microseconds"] <= product["microseconds"]

    (about,) = json.loads(survey.file.read_text())["surveys"]
    assert about["device"] == about["target"]["name"] == device.target.name and about["driver"] and about["ckw_py"]
    tuning.use_file(survey.file)
    try:
        arrays = {"a": Array.fresh("a", ckw.f32, (1, 16)), "b": Array.fresh("b", ckw.f32, (16, 16))}
        assert (
            tuned._problem(device, device.target, Matmul(), arrays).stored(True)["microseconds"]
            == product["tuned_microseconds"]
        )
    finally:
        tuning.use_file(None)


def test_a_silent_operator_is_given_up(survey):
    status, (check,) = survey([made_by(hang, 4)], "--timeout", "0.1")
    assert (status, check["outcome"]) == (1, "hung")


def test_ctrl_c_keeps_what_was_found(survey, monkeypatch, request):
    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def add_and_interrupt(*arguments, add=record.Record.add):
        add(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(record.Record, "add", add_and_interrupt)
    status, (check,) = survey([made_by(wrong_at_five, 4, 5), made_by(hang, 4)])
    assert (status, check["outcome"], check["shapes"]) == (130, "ok", "4")


@pytest.mark.parametrize(
    ("arguments", "contents", "words"),
    [
        (["matmul"], "", "no work is named 'matmul'; use any of matmul-f32"),
        (["--timeout", "0"], "", "--timeout must be"),
        (["--longest-call", "nan"], "", "--longest-call must be"),
        ([], "{", "is damaged"),
        ([], '{"format": "ckw_py tuning", "version": 1, "winners": [], "surveys": [{}]}', '"surveys" must be a list'),
    ],
)
def test_bad_input_gets_one_line_and_the_file_is_left(tmp_path, capsys, arguments, contents, words):
    (file := tmp_path / "survey.json").write_text(contents)
    assert cli.main(["survey", "-o", str(file), *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and file.read_text() == contents
