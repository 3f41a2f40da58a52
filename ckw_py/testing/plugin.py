"""The pytest plugin: the `device` and `oclgrind` fixtures, `--ckw-device`, and markers."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

import ckw_py as ckw
from ckw_py import testing

if TYPE_CHECKING:
    from ckw_py.runtime import Device

_SIMULATOR = "ckw_py.testing.simulator"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ckw_py").addoption(
        "--ckw-device",
        action="append",
        default=[],
        metavar="SELECTOR",
        help="run tests that use the device fixture on cpu, gpu, oclgrind or part of a device's name; may be repeated",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a real GPU, and is skipped on any other device")
    config.addinivalue_line("markers", "oclgrind: needs Oclgrind; every test that runs on it gets this marker")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    selectors = dict.fromkeys(each.lower() for each in metafunc.config.getoption("ckw_device"))
    if selectors and "_ckw_selector" in metafunc.fixturenames:
        choices = [pytest.param(each, marks=[pytest.mark.oclgrind] * (each == "oclgrind")) for each in selectors]
        metafunc.parametrize("_ckw_selector", choices, indirect=True, scope="session")


def pytest_itemcollected(item: pytest.Item) -> None:
    if "oclgrind" in getattr(item, "fixturenames", ()):
        item.add_marker("oclgrind")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if item.get_closest_marker("gpu"):
        chosen = getattr(item, "funcargs", {}).get("device") or ckw.Device.default()
        is_imitated = chosen.queue.device.platform.name == "Oclgrind" or chosen.target.name.startswith("llvmpipe")
        if chosen.target.kind != "gpu" or is_imitated:
            pytest.skip(f"needs a GPU, not {chosen.target.name}")
    try:
        return (yield)
    finally:
        # Here findings fail the test. In a fixture's teardown they would be an error beside a pass.
        if simulator := sys.modules.get(_SIMULATOR):
            simulator.raise_findings()


@pytest.fixture(scope="session")
def _ckw_selector(request: pytest.FixtureRequest) -> str | None:
    return getattr(request, "param", None)


@pytest.fixture(scope="session")
def device(_ckw_selector: str | None, request: pytest.FixtureRequest) -> Device:
    """Each device that --ckw-device picks, or the default one. With none that works, tests fail rather than skip."""
    from ckw_py.runtime import Device

    if _ckw_selector is None:
        return Device.default()
    devices = [request.getfixturevalue("oclgrind")] if _ckw_selector == "oclgrind" else Device.all(_ckw_selector)
    if not devices:
        raise ckw.DeviceError(f"--ckw-device={_ckw_selector} matches no device that works; `ckw doctor` lists them")
    return devices[0]


@pytest.fixture(scope="session")
def oclgrind() -> Device:
    """A simulated GPU. A race, a divergent barrier or a bad read on it fails the test."""
    with testing.oclgrind() as simulated:
        return simulated
