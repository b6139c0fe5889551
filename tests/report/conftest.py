import functools

import pytest
from support import run

import gpusim

HOSTILE = '</script></style><img src=x onerror="window.hacked=1">\'{{7*7}}<!--&amp;'


@pytest.fixture(scope="session")
def gemm():
    """A result for each GPU that is asked for."""
    return functools.cache(lambda arch="h100": run("gemm", arch, m=512, n=512, k=4096))


@pytest.fixture(scope="session")
def buckets():
    return run("ragged_attention", lengths=[12, 700, 200], batching="bucketed")


@pytest.fixture(scope="session")
def conflicted():
    return run("transpose", rows=1024, cols=1024, smem="plain")


@pytest.fixture(scope="session")
def hostile():
    """Markup in every name that a user chooses, and in a line of the source."""
    k = gpusim.Kernel(HOSTILE, grid=2)
    boxes = k.tensor(HOSTILE, (1024, 64), "fp16").tensor_map((128, 64))
    buffer, full = k.shared(HOSTILE, (128, 64), "fp16"), k.mbarriers(HOSTILE)
    with k.role(HOSTILE, warps=1):
        k.arrive_expect_tx(full, buffer.bytes)
        k.tma_load(buffer[0], boxes, (0, 0), barrier=full)
        k.wait(full, parity=0)  # </script><img src=x onerror="window.hacked=1">
        k.shared_access("ld.b32", buffer[0], gpusim.parse_layout("32:1"))
    return gpusim.simulate([k, k])


@pytest.fixture(scope="session")
def endless_record():
    """More ops on an SM than the timeline holds."""
    k = gpusim.Kernel("long", grid=1)
    for _ in k.range(9000):
        k.compute(128, add=1)
    return k
