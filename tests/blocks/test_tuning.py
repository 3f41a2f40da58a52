import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckw_py as ckw
from benchmarks import block_kernels as kernels
from ckw_py import cli, tuning
from ckw_py.testing import check
from tests.test_tuning import clock, edit, file, search  # noqa: F401

pytestmark = pytest.mark.usefixtures("clock", "file")


def doubling(extra=0):
    """With `shows`, it gives the block size that ran."""
    w = ckw.BlockWriter("doubling")
    n = w.block_sizes("n")
    x, y = w.input("x", ckw.f32, "N").sampler(n), w.output("y", ckw.f32, "N").sampler(n)
    at = w.grid(y)
    y.store(at, ckw.where(w.scalar("shows", ckw.bool_), n.astype(ckw.f32), 2 * x.load(at) + extra))
    return w.finish()


def block_size(run, length=100):
    return run(np.ones(length, np.float32), shows=True)[0]


def tuned(run, length=100):
    x = np.arange(length, dtype=np.float32)
    with tuning.search(progress=False) as reports:
        np.testing.assert_array_equal(run(x, shows=False), 2 * x)
        run(x[1:], shows=False)
    (report,) = reports
    return report


def test_a_plain_call_searches_when_asked_and_later_calls_take_the_winner(oclgrind, file):  # noqa: F811
    before, run = file.read_bytes(), oclgrind.compile(doubling())
    default = block_size(run)
    assert file.read_bytes() == before
    report = tuned(run)
    winner = report.winner["block_sizes"]["n"]
    assert report.trials[0].settings == {} and not any(each.problem for each in report.trials)
    assert {"block_sizes": {"n": default // 2}} in [each.settings for each in report.trials]
    assert block_size(run) == block_size(run, 65) == block_size(tuning.Tunable(doubling, device=oclgrind)) == winner
    assert block_size(run, 129) != winner != default
    # The file only picks among the candidates.
    edit(file, settings={"block_sizes": {"n": 7}})
    assert block_size(oclgrind.compile(doubling())) == default


def test_the_command_stores_a_winner_for_a_process_that_never_imports_the_tuner(oclgrind, file, tmp_path):  # noqa: F811
    script = tmp_path / "user.py"
    script.write_text(
        "import sys, numpy as np, ckw_py as ckw\n"
        + inspect.getsource(doubling)
        + "def main(x, shows=False):\n    with ckw.testing.oclgrind() as device:\n"
        "        return device.compile(doubling())(x, shows=shows)\n"
        "if __name__ == '__main__':\n"
        "    print(int(main(np.ones(70, np.float32), True)[0]), 'ckw_py.tuning' in sys.modules)"
    )
    assert not cli.main(["tune", f"{script}:main", "128:f32", "-q"])
    document = json.loads(file.read_text())
    environment = os.environ | {"CKW_TUNING_FILE": str(file), "PYTHONPATH": str(Path(ckw.__file__).parents[1])}
    printed = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [str(document["winners"][0]["settings"]["block_sizes"]["n"]), "False"]
    assert document["version"] == 1


def test_a_factorys_settings_are_searched_with_its_block_sizes(oclgrind):
    def tunable():
        return tuning.Tunable(doubling, {"extra": [1, 0]}, reference=lambda x, shows: 2 * x, device=oclgrind)

    report = tuned(tunable())
    assert all(bool(each.problem) == (each.settings["extra"] == 1) for each in report.trials)
    assert block_size(tunable()) == report.winner["block_sizes"]["n"]


def test_block_sizes_that_change_the_result_never_win(oclgrind):
    report = search(tuning.Tunable(doubling(), device=oclgrind), np.ones(100, np.float32), shows=True)
    assert report.winner == {} and all(each.problem.startswith("wrong") for each in report.trials[1:])


def test_a_winner_that_does_not_fit_gives_way_to_the_default(oclgrind, monkeypatch):
    default, real = block_size(oclgrind.compile(doubling())), ckw.BlockKernel._launches
    winner = tuned(oclgrind.compile(doubling())).winner["block_sizes"]["n"]

    def launches(kernel, target, sizes, placements):
        if kernel.pinned and sizes["N"] == 90:
            raise ckw.LimitError("no room")
        return real(kernel, target, sizes, placements)

    monkeypatch.setattr(ckw.BlockKernel, "_launches", launches)
    for run in (oclgrind.compile(doubling()), tuning.Tunable(doubling, device=oclgrind)):
        assert (block_size(run, 90), block_size(run, 91)) == (default, winner)


def test_neither_check_nor_a_pinned_kernel_searches(oclgrind):
    with tuning.search(progress=False) as reports:
        check(doubling(), lambda x, shows: 2 * x, device=oclgrind, values={"shows": 0}, sizes={"N": 9})
        assert block_size(oclgrind.compile(doubling().with_block_sizes(n=32))) == 32
    assert not reports


@pytest.mark.slow
def test_a_product_is_tuned(oclgrind):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 9, 9)).astype(np.float32)
    run = oclgrind.compile(kernels.matmul(ckw.f32).with_block_sizes(m=16, n=16))
    report = search(run, a, b)
    assert report.winner["block_sizes"].keys() == {"k"} and not any(each.problem for each in report.trials)
    np.testing.assert_array_equal(run(a, b), a @ b)


@pytest.mark.parametrize("target", ["h100", "portable", "cpu"])
@pytest.mark.parametrize("factory", [kernels.matmul, kernels.transpose])
def test_there_are_a_dozen_candidates_or_so(factory, target):
    kernel = factory(ckw.f16)
    offered = kernel._candidates(ckw.Target.named(target), dict.fromkeys(kernel.program.dims, 2048), {})
    assert 8 <= len({tuple(sizes.values()) for sizes, _ in offered}) == len(offered) <= 16


def test_candidates_need_a_factory():
    with pytest.raises(ckw.ArgumentError, match="pass the factory"):
        tuning.Tunable(doubling(), {"extra": [0]})
