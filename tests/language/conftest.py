import pytest


@pytest.fixture
def build(device):
    """Finishes a writer, and gives what runs its kernel between canaries."""
    from .harness import Runner  # Imported late, so that tests of recording alone need no PyOpenCL.

    return lambda writer, **options: Runner(device, writer.finish(), **options)


@pytest.fixture
def probe(device):
    from .harness import Probe

    return Probe(device)
