import gc
import re

import pytest

import ckw_py as ckw

# Our own plugin has the `device` and `oclgrind` fixtures. A checkout that is not installed has no entry point for it.
pytest_plugins = ["ckw_py.testing.plugin", "pytester"]


def pytest_collection_finish():
    """Python's collector would go over every test's parameters again and again, as recording allocates."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that needs an optional part of OpenCL is skipped on a device that really lacks it."""
    try:
        return (yield)
    except ckw.LimitError as error:
        target = (item.funcargs.get("device") or ckw.Device.default()).target
        lacking = re.search(rf"needs (fp64|int64_atomics)[\w ]*, which {re.escape(target.name)} lacks", str(error))
        if lacking and not getattr(target, lacking[1]):
            pytest.skip(f"{target.name} lacks {lacking[1]}")
        raise
