import pytest

from tests.retargeting import emitting_for


@pytest.fixture
def having(device):
    """The device as a GPU, if it has an extension. `./dev test-on intel` has them all."""

    def check(field, **changes):
        if not getattr(device.target, field):
            pytest.skip(f"{device.target.name} lacks {field}")
        return emitting_for(device, kind="gpu", vector_bytes=16, **changes)

    return check
