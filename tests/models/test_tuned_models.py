import json
import warnings

import numpy as np
import pytest

import ckw_py as ckw
from ckw_py import ops, tuning
from ckw_py.library.attention.schedules import Blocks
from ckw_py.library.matmul import gpu_blockings
from ckw_py.onnx.model import Model
from ckw_py.ops import tuned
from ckw_py.tuning import problem

from .building import Graph, assert_agree, reference


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Each candidate takes less time than the one before it, so the default never wins."""
    times = {}
    monkeypatch.setattr(
        tuning.trials.Scratch, "seconds", lambda _, launch, *__: times.setdefault(launch, 0.5 ** len(times))
    )
    tuning.use_file(path := tmp_path / "tuning.json")
    yield path
    tuning.use_file(None)


def sources(model, target):
    return [step.kernel.emit(target) for step in Model.load(model).network(target, {}).plan.steps]


def edit(file, change):
    stored = json.loads(file.read_text())
    change(stored["winners"][0])
    file.write_text(json.dumps(stored))
    tuning.use_file(file)


def test_a_model_is_searched_and_its_export_takes_the_winner(device, file, tmp_path):
    g = Graph()
    model = g.model(g.Relu(g.MatMul(g.input(g.normal(40, 24)), g.normal(24, 56))))
    with tuning.search() as reports:
        outputs = ckw.onnx.run_model(model, g.inputs, device)
    assert [each.name for each in reports] == ["matmul"] and reports[0].winner
    assert_agree(outputs, reference(model, g.inputs))
    winning, profile = sources(model, device.target), ckw.onnx.prepare(model, device)
    assert_agree(profile.run(g.inputs), reference(model, g.inputs))
    (network,) = (each for _, each in profile._networks.values())
    assert [step.kernel.emit(device.target) for step in network._plan.steps] == winning
    exported = json.loads(ckw.onnx.export(model, tmp_path / "tuned", target=device.target).read_text())
    edit(file, lambda winner: winner.update(settings=None))
    default = json.loads(ckw.onnx.export(model, tmp_path / "default", target=device.target).read_text())
    assert sources(model, device.target) != winning and default["files"] != exported["files"]


@pytest.mark.slow
def test_a_winner_whose_kernel_has_changed_stays_and_is_reported_once(device, file):
    a = np.ones((9, 9), np.float32)
    with tuning.search():
        ops.matmul(a, a, device=device)
    edit(file, lambda winner: winner.update(source="0" * 16))
    before = file.read_text()
    with pytest.warns(UserWarning, match="matmul .* has changed"):
        assert (ops.matmul(a, a, device=device) == 9).all()
    with warnings.catch_warnings(action="error"):
        assert (ops.matmul(np.ones((10, 9), np.float32), a, device=device) == 9).all()
    assert file.read_text() == before


def test_settings_of_the_first_release_name_todays_candidates():
    h100 = ckw.Target.named("h100")
    block = {"rows": 128, "columns": 256, "inner": 64, "depth": 4, "resident": True, "warps": [4, 2], "band": 16}
    offered = map(problem.as_data, gpu_blockings.candidates(h100, ckw.f16, 1, 4096, 4096, 4096))
    assert tuned._current({"blocking": block, "parts": 1}) in offered
    assert tuned._current([128, 64, 2]) == problem.as_data(Blocks(128, 64, 2))
