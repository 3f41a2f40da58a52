import json
import os
import sys

import pytest

from ckw_py.runtime.driver import pocl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux places threads")

PLACES = """
import json, os
def places():
    return [sorted(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")]
run = shift()
running = places()
run.bind(np.ones((3, 4), np.float32), 2)
print(json.dumps([running, places()]))
"""


def places(run_python, prelude="", **variables):
    return json.loads(run_python(prelude + PLACES, **variables).splitlines()[-1])


@pytest.fixture
def cores(device):
    allowed = sorted(os.sched_getaffinity(0))
    if (
        not pocl.is_pocl(device.queue.device)
        or not 1 < len(allowed) <= 8
        or device.target.compute_units != len(allowed)
    ):
        pytest.skip("needs PoCL with a thread for each of a few cores")
    return allowed


def test_threads_have_a_core_each_until_there_may_be_something_to_compile(run_python, cores):
    running, compiling = places(run_python, POCL_AFFINITY=None)
    assert {each[0] for each in running if len(each) == 1} == set(cores)
    assert running[0] == cores  # The caller's own thread.
    assert all(each == cores for each in compiling)


def test_threads_keep_to_the_cores_that_the_process_may_use(run_python, cores):
    running, _ = places(run_python, f"import os; os.sched_setaffinity(0, {cores[-1:]})")
    assert running.count(cores[-1:]) > 1
    assert all(each in (cores[-1:], cores) for each in running)  # NumPy's threads began before the change.


def test_the_users_setting_is_left_alone(run_python, cores):
    running, _ = places(run_python, POCL_AFFINITY=0)
    assert all(each == cores for each in running)
