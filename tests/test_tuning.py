import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pyopencl.array
import pytest
from filelock import FileLock

import ckw_py as ckw
from ckw_py import cli, ops, tuning
from ckw_py.ops import calling
from ckw_py.runtime import winners
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.tuning import problem


@pytest.fixture(autouse=True)
def file(tmp_path):
    path = tmp_path / "tuning.json"
    path.write_text('{"format": "ckw_py tuning", "version": 1, "winners": []}')
    tuning.use_file(path)
    yield path
    tuning.use_file(None)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Real launches, but each candidate takes less time than the one before it, so the last right one wins."""
    real, times = tuning.trials.Scratch.seconds, {}

    def seconds(self, launch):
        real(self, launch)
        return times.setdefault(launch, 0.5 ** len(times))

    monkeypatch.setattr(tuning.trials.Scratch, "seconds", seconds)


def increment(width=1, amount=1, group=None, edge=None, whole=False):
    w = ckw.KernelWriter("increment")
    x = w.inout("x", ckw.f32, "N").sampler(width, x=edge)
    if whole:
        w.require(w.dim("N") % (width if whole is True else whole) == 0)
    origin = w.grid(x, group=group)
    x.store(origin, x.load(origin) + amount)
    return w.finish()


def spied(candidates, device, factory=increment, **options):
    """A Tunable, and the settings that it has recorded kernels for."""
    recorded = []

    def spy(**settings):
        recorded.append(settings)
        return factory(**settings)

    return tuning.Tunable(spy, candidates, device=device, **options), recorded


def zeros(size=10):
    return np.zeros(size, np.float32)


def search(run, *arguments, **named):
    with tuning.search(progress=False) as reports:
        run(*arguments, **named)
    (report,) = reports
    return report


def edit(file, **fields):
    document = json.loads(file.read_text())
    document["winners"][0] |= fields
    file.write_text(json.dumps(document))


@pytest.mark.parametrize("on_device", [False, True])
def test_tuning_does_not_change_the_result(device, on_device, capsys):
    whole = pyopencl.array.zeros(device.queue, 21, np.float32) if on_device else zeros(21)
    run = tuning.Tunable(increment, {"width": [1, 4]}, device=device)
    with tuning.search() as reports:
        run(whole[::-2])
    assert (whole.get() if on_device else whole).tolist() == [1, 0] * 10 + [1]
    assert reports[0].winner == {"width": 4} and "2/2 {width: 4}" in capsys.readouterr().err


def test_a_first_call_never_searches(device, file):
    before, (run, recorded) = file.read_bytes(), spied({"width": [1, 4]}, device)
    assert (run(zeros()) == 1).all()
    assert recorded == [{"width": 1}] and file.read_bytes() == before


def test_misfits_are_skipped_and_wrong_candidates_never_win(device):
    candidates = [
        {"group": 2**20},
        {},
        {"width": 4},
        {"width": 4, "whole": True},
        {"width": 5000},
        {"amount": 2},
        {"width": 4, "edge": ckw.Edge.UNCHECKED},
    ]
    report = search(tuning.Tunable(increment, candidates, device=device), zeros())
    assert report.winner == {"width": 4}
    verdicts = [trial.problem and trial.problem.split(":")[0] for trial in report.trials]
    assert verdicts == ["skipped", None, None, "skipped", "skipped", "wrong", "wrong"]
    assert report.trials[5].problem == "wrong: x[0] is 2.0, expected 1.0"


def test_a_reference_overrules_the_first_candidate(device):
    run, x = tuning.Tunable(increment, {"amount": [2, 1]}, reference=lambda x: x + 1, device=device), zeros()
    assert search(run, x).winner == {"amount": 1} and (x == 1).all()
    with pytest.raises(ckw.TuningError, match=r"no candidate(.|\n)*expected 6"):
        search(tuning.Tunable(increment, [{}], reference=lambda x: x + 5, device=device), x)
    assert (x == 1).all()


def test_a_reference_gets_the_dims_that_only_outputs_have(device):
    def ramp(start):
        w = ckw.KernelWriter("ramp")
        y = w.output("y", ckw.i64, "N").sampler()
        (i,) = w.grid(y)
        y.store(i, start + i)
        return w.finish()

    run = tuning.Tunable(ramp, {"start": [0, 1]}, reference=lambda N: np.arange(N), device=device)
    assert search(run, np.empty(3, np.int64)).trials[1].problem == "wrong: y[0] is 1, expected 0"


def test_a_file_of_the_first_release_gives_its_winners(device, file):
    """The fixture is never edited. Only the fields that name a machine and its code are filled in here."""
    candidates = [{}, {"width": 4, "edge": ckw.Edge.CLAMP}, {"width": 2, "amount": 1.0, "group": None, "whole": True}]
    search(tuning.Tunable(increment, candidates[:1], device=device), zeros())
    here = json.loads(file.read_text())["winners"][0]
    released = Path(__file__).with_name("tuning-v1.json")
    tuning.use_file(released)
    document = json.loads(released.read_text())
    for winner in document["winners"]:
        winner |= {field: here[field] for field in ("device", "driver", "source")}
    file.write_text(json.dumps(document))
    tuning.use_file(file)
    for size, winner in [(10, 1), (1000, 2), (100, 0)]:
        run, recorded = spied(candidates, device)
        assert (run(zeros(size)) == 1).all() and recorded[-1] == candidates[winner]


def test_an_output_that_is_left_unwritten_is_wrong(device):
    def fill(last):
        w = ckw.KernelWriter("fill")
        y, value = w.output("y", ckw.f32, 4).sampler(), w.scalar("value", ckw.f32)
        (i,) = w.grid(y)
        y.store(i, value, mask=i <= last)
        return w.finish()

    report = search(tuning.Tunable(fill, {"last": [3, 2]}, device=device), value=0)
    assert report.trials[1].problem == "wrong: y[3] is nan, expected 0.0"


def test_a_winner_is_for_its_size_class_source_device_and_driver(device, file):
    def uses_winner(size=10, factory=increment):
        run, recorded = spied({"width": [1, 4]}, device, factory)
        run(zeros(size))
        return {"width": 4} in recorded

    search(spied({"width": [1, 4]}, device)[0], zeros())
    stored = file.read_text()
    assert json.loads(stored)["winners"][0]["sizes"] == "x f32[16]"
    assert [uses_winner(size) for size in (8, 9, 16, 17)] == [False, True, True, False]
    assert not uses_winner(factory=lambda width: increment(width, amount=2))
    for field in ("device", "driver"):
        file.write_text(stored)
        edit(file, **{field: "another"})
        assert not uses_winner()


def test_a_winner_gives_way_where_it_does_not_fit(device):
    run = tuning.Tunable(increment, [{}, {"width": 4, "whole": True}], device=device)
    assert search(run, zeros(12)).winner["whole"]
    assert (run(zeros(11)) == 1).all()
    with pytest.raises(ckw.ArgumentError, match="'x'"), tuning.search():
        run(np.zeros(12, np.int8))


UNCHECKED = {"width": 16, "edge": ckw.Edge.UNCHECKED}


@pytest.mark.parametrize(
    ("candidates", "winner", "size"),
    [
        ([{}, UNCHECKED], 0, 2049),
        ([UNCHECKED, {}, UNCHECKED | {"width": 8}], 1, 2049),
        # Neither takes every size, but the first takes more.
        ([UNCHECKED | {"width": 4}, UNCHECKED], 0, 2052),
        ([{}, UNCHECKED | {"whole": True}, UNCHECKED | {"whole": 4}], 1, 2052),
    ],
)
def test_a_winner_is_checked_at_the_edges_of_its_size_class(device, candidates, winner, size):
    run = tuning.Tunable(increment, candidates, device=device)
    report = search(run, zeros(4096))
    assert report.winner == candidates[winner]
    assert report.trials[-1].problem.startswith(f"wrong: at N={size}, ") and report.trials[-1].seconds is None
    memory = zeros(4096)
    run(memory[:4004])
    assert memory.tolist() == [1] * 4004 + [0] * 92


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("if ($i >= 100) $out[$i] = 0;", "at N=128, T=50, out[100] is 0, expected 49"),
        ("if ($i == 0 && $n % 2) $out[$n] = 0;", "at N=65, T=50, 1 elements outside 'out' were overwritten"),
    ],
)
def test_the_edges_of_a_class_are_checked_with_the_calls_own_data(device, code, words):
    def lookup(width, code=""):
        w = ckw.KernelWriter("lookup")
        table, index = w.input("table", ckw.i32, "T").sampler(width), w.input("index", ckw.i32, "N")
        out = w.output("out", ckw.i32, "N")
        (i,) = w.grid(out.sampler(width))
        rows = index.sampler(width, x=ckw.Edge.fill(-1)).load(i)
        out.sampler(width).store(i, table.load(0, rows=rows))
        w.raw(code, out=out, i=i, n=w.dim("N"))
        return w.finish()

    run = tuning.Tunable(
        lookup, [{"width": 1}, {"width": 2}, {"width": 1, "code": code}], reference=np.take, device=device
    )
    # These indices are out of range for a shorter table, which is no fault of a candidate's.
    report = search(run, np.arange(50, dtype=np.int32), np.full(100, 49, np.int32))
    assert report.winner == {"width": 2} and words in report.trials[2].problem


def test_a_shipped_file_can_be_edited_but_only_picks_among_the_candidates(device, tmp_path):
    shipped = tmp_path / "new" / "shipped.json"
    search(spied({"width": [1, 4]}, device, file=shipped)[0], zeros())
    edit(shipped, settings={"width": 2}, note="kept")
    run, recorded = spied({"width": [1, 2, 4]}, device, file=shipped)
    run(zeros())
    assert recorded[-1] == {"width": 2}
    search(run, zeros(100))
    assert "kept" in shipped.read_text()
    run, recorded = spied({"width": [1, 4]}, device, file=shipped)
    with pytest.warns(UserWarning, match="not one of its candidates"):
        assert (run(zeros()) == 1).all()
    assert recorded == [{"width": 1}]


HEAD = '{"format": "ckw_py tuning", "version": '
ENTRY = dict.fromkeys((*winners.Key._fields, "settings"), "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1"),
        (HEAD + '1,\n"winners": [', "damaged: line 2"),
        ("\x80\x04\x95", "damaged"),
        ("[" * 100_000, "damaged"),
        ("[]", "not a tuning file"),
        (HEAD + '2, "anything": 0}', "has version 2, but this ckw_py reads version 1"),
        (HEAD + '"one"}', '"version" is "one"'),
        (HEAD + '1, "version": 1}', '"version" appears twice'),
        (HEAD + "1}", '"winners" must be a list'),
        (HEAD + '1, "winners": [{"settings": 1}]}', 'winner 1 needs "name"'),
        (HEAD + f'1, "winners": {json.dumps([ENTRY, ENTRY])}}}', "winners 1 and 2 are for the same work"),
    ],
    ids=range(11),
)
def test_a_damaged_or_newer_file_is_named_and_left_alone(device, file, text, message):
    file.write_bytes(text.encode("latin-1"))
    run = tuning.Tunable(increment, [{}], device=device)
    for call in (run, lambda x: search(run, x), lambda x: ops.matmul(x, x, device=device)):
        with pytest.raises(ckw.TuningError, match=message) as error:
            call(zeros())
        assert str(file) in str(error.value)
    assert file.read_bytes() == text.encode("latin-1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved(file, encoding):
    winners.store(file, ENTRY)
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert winners.read(file)["winners"] == [ENTRY]


def test_a_missing_file_is_not_passed_over_in_silence(device, file):
    file.unlink()
    with pytest.warns(UserWarning, match="is missing"):
        tuning.Tunable(increment, [{}], device=device)(zeros())


def test_a_writer_waits_for_the_lock(file):
    with ThreadPoolExecutor(1) as pool, FileLock(file.with_name(f".{file.name}.lock")):
        writing = pool.submit(winners.store, file, ENTRY)
        assert not wait([writing], timeout=0.2).done
    assert winners.read(file)["winners"] == [ENTRY]


def test_writers_keep_each_others_winners_and_a_failed_write_keeps_the_old_file(file, monkeypatch):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: winners.store(file, ENTRY | {"name": str(number)}), range(16)))

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ckw.TuningError, match="cannot be written: No space"):
        winners.store(file, ENTRY)
    assert len(winners.read(file)["winners"]) == 16 and not list(file.parent.glob("*.draft"))


@pytest.mark.parametrize("candidates", [[], {"width": []}, {"width": "48"}, [4], {"f": [lambda: 1, lambda: 2]}])
def test_bad_candidates_are_refused(candidates):
    with pytest.raises(ckw.ArgumentError, match="'candidates'"):
        tuning.Tunable(increment, candidates)


def test_an_operator_takes_up_its_winner(oclgrind, monkeypatch):
    a, b = np.ones((5, 3), np.float32), np.ones((3, 4), np.float32)
    total, plans, compile_plan = np.ones((5, 4), np.float32), [], CompiledKernel.__init__

    def recording(self, session, plan, *rest, **options):
        plans.append(plan)
        compile_plan(self, session, plan, *rest, **options)

    monkeypatch.setattr(CompiledKernel, "__init__", recording)
    assert (ops.matmul(a, b, bias=total, out=total, device=oclgrind) == 4).all()
    report = search(ops.matmul, a, b, bias=total, out=total, device=oclgrind)
    assert (total == 7).all() and report.winner and not any("wrong" in (trial.problem or "") for trial in report.trials)
    default, winner = plans[0], plans[-2]
    assert (ops.matmul(a[:, :3], b[:, :3], bias=total[:, :3], device=oclgrind) == 10).all()
    assert plans[-1].steps[-1].kernel is winner.steps[-1].kernel is not default.steps[-1].kernel


def halves(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float16)


OPERATORS = {
    "matmul": lambda **on: ops.matmul(halves(130, 1100), halves(1100, 70), **on),
    "conv2d": lambda **on: ops.conv2d(halves(2, 9, 9, 32), halves(24, 3, 3, 32), stride=2, padding=1, **on),
    "pointwise": lambda **on: ops.conv2d(halves(2, 9, 9, 32), halves(24, 1, 1, 32), **on),
    "depthwise": lambda **on: ops.conv2d(halves(2, 9, 9, 20), halves(20, 3, 3, 1), groups=20, **on),
    "attention": lambda **on: ops.attention(*[halves(1, 2, 200, 64)] * 3, causal=True, **on),
    "4 bits": lambda **on: ops.quantised_matmul(halves(3, 99), ops.QuantisedWeights.from_floats(halves(99, 70)), **on),
    "softmax": lambda **on: ops.softmax(halves(9, 4099), **on),
    "sum": lambda **on: ops.sum(halves(300, 999), 0, **on),
    "transpose": lambda **on: ops.transpose(halves(99, 70), **on),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_what_an_operator_offers_makes_other_plans(name, device, monkeypatch):
    def compiled(_, kind, signature, settings):
        arrays = {each[0]: calling.describe(*each) for each in signature}
        for target in (ckw.Target.named("h100"), ckw.Target(name="cpu", kind="cpu")):
            op = kind(*settings)
            default, *offered = op.configurations(target, arrays)
            assert len({json.dumps(problem.as_data(each)) for each in offered}) == len(offered)
            if offered or target.kind == "gpu":
                assert any(op.plan(target, arrays, each) != op.plan(target, arrays, default) for each in offered)
        raise InterruptedError("planned")

    monkeypatch.setattr(calling, "_compiled", compiled)
    monkeypatch.setattr(calling, "_repeats", {})
    with pytest.raises(InterruptedError, match="planned"):
        OPERATORS[name](device=device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATORS)
def test_no_candidate_of_an_operator_is_wrong(name, device):
    trials = search(OPERATORS[name], device=device).trials
    assert [each for each in trials if each.problem and not each.problem.startswith("skipped")] == []
    assert sum(each.seconds is not None for each in trials) > 1


def test_the_command_writes_a_file_that_another_process_uses(tmp_path):
    script = f"""import sys
sys.path.append({str(Path(__file__).parent)!r})
from test_tuning import *
run = tuning.Tunable(increment, {{"amount": [2, 1]}}, reference=lambda x: x + 1)
if __name__ == "__main__":
    print(run(zeros(3)))
"""
    (tmp_path / "mine.py").write_text(script)
    assert cli.main(["tune", f"{tmp_path}/mine.py:run", "x=4:f32", "-o", f"{tmp_path}/out.json"]) == 0
    environment = os.environ | {"CKW_TUNING_FILE": f"{tmp_path}/out.json", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.run([sys.executable, tmp_path / "mine.py"], env=environment, capture_output=True, text=True)
    assert printed.stdout == "[1. 1. 1.]\n", printed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["product"], "no function 'product'"),
        (["absent.py:run"], "no file absent.py"),
        (["absent:run"], "absent cannot be imported"),
        (["matmul", "4x4:f32"], "missing a required argument: 'b'"),
        (["matmul", "4x4:f32", "4x4"], "'4x4' is neither a shape and type"),
        (["matmul", "4x4:f32", "absent.npy"], "absent.npy cannot be used"),
        (["matmul", "4x4:f32", "5x4:f32"], "'b' has shape (5, 4)"),
        (["pad", "0:f32", "0"], "no operator or block kernel that has a choice"),
    ],
)
def test_the_command_says_in_one_line_what_is_wrong(arguments, message, capsys):
    assert cli.main(["tune", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
