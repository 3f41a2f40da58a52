import pytest

from ckw_py.runtime import Device


@pytest.fixture(scope="session")
def device() -> Device:
    """With no working device this raises, so that tests fail rather than skip."""
    return Device.default()
