"""Which of a test's cases run. The default run has a few, and `./dev test-slow` the rest."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def needs_guards_kept(device):
    if device.target.name.startswith("llvmpipe"):
        pytest.skip("llvmpipe may make a load that its guard rules out")


def slow_but(cases, *quick):
    """For a test of one parameter."""
    assert all(each in cases for each in quick)
    return [each if each in quick else slow(each) for each in cases]
