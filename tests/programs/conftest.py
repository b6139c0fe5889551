import pytest
from support import ROOT

import gpusim

SAMPLES = ROOT / "tests" / "samples" / "programs"


@pytest.fixture(scope="session")
def layer_file():
    """A saved program: a transformer layer forward and backward, with one Triton kernel."""
    return SAMPLES / "layer.json"


@pytest.fixture(scope="session")
def layer_trace():
    """PyTorch's profile of three calls of the same program on an H100."""
    return SAMPLES / "layer_h100.json.gz"


@pytest.fixture(scope="session")
def layer(layer_file):
    return gpusim.simulate(gpusim.load_workload(layer_file), "h100", "warm")
