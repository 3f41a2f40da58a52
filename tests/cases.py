"""Keeps the default run short: a test runs a few of its cases, and `./dev test-slow` runs the rest."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(cases, *quick):
    """For a test of one parameter."""
    assert all(each in cases for each in quick)
    return [each if each in quick else slow(each) for each in cases]
