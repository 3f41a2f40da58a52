import os
import pickle
import subprocess
import sys

import pytest

from . import kernels

CHILD_PRELUDE = """
import pickle, sys
import numpy as np
import ckw_py as ckw

def shift():
    with open(sys.argv[1], "rb") as file:
        run = ckw.Device.default().compile(pickle.load(file))
    assert run(np.ones((2, 4), np.float32), 2).tolist() == [[3] * 4] * 2
    return run
"""


@pytest.fixture(scope="session")
def shift(device):
    return device.compile(kernels.shift())


@pytest.fixture(scope="session")
def split(device):
    return device.compile(kernels.split())


@pytest.fixture(scope="session")
def start_python(tmp_path_factory):
    """Starts a program, in which `shift()` runs and checks a kernel. A variable set to None is removed."""
    kernel = tmp_path_factory.mktemp("child") / "kernel.pickle"
    kernel.write_bytes(pickle.dumps(kernels.shift()))

    def start(code, **variables):
        environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        command = [sys.executable, "-c", CHILD_PRELUDE + code, kernel]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return start


@pytest.fixture(scope="session")
def run_python(start_python):
    def run(code, **variables):
        child = start_python(code, **variables)
        output, _ = child.communicate(timeout=300)
        assert child.returncode == 0, output
        return output

    return run
