"""These tests need PyTorch, so `make test-torch` runs them and `make test` skips them."""

import importlib.util

import pytest

import gpusim

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture
def gpu():
    with gpusim.virtual_gpu("h100"):
        yield


@pytest.fixture
def kernels():
    """Returns a function that captures a call, and names its launches."""
    return lambda function: [trace.name for trace in gpusim.capture(function)("h100")]
