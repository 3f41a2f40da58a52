import pytest

from . import model


def pytest_terminal_summary(terminalreporter):
    # Properties of reports, unlike a counter, come back from the processes of pytest-xdist.
    reports = terminalreporter.stats.get("passed", [])
    if total := sum(value for report in reports for name, value in report.user_properties if name == "programs"):
        terminalreporter.write_line(f"{total} random programs matched the model")


@pytest.fixture(autouse=True)
def zeros_as_the_device_has_them(request, monkeypatch):
    if "device" in request.fixturenames:
        monkeypatch.setattr(model, "zeros_are_ordered", request.getfixturevalue("device").target.cuda_arch >= 80)
