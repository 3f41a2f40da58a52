import pytest

from tests.retargeting import emitting_for


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def lowering(request, device):
    small = {"max_group_size": 32, "local_memory_bytes": 32 * 1024, "vector_bytes": 16, "compute_units": 4}
    return emitting_for(device, kind=request.param, **(small if request.param == "gpu" else {}))
