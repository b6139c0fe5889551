import json

import pytest
from support import DELIVERED, HBM_READ, measured, run


def test_the_tables_agree_with_the_counters():
    result = run("gemm", m=512, n=512, k=4096, split_k=4)
    counters, tensors = result.counters, result.to_frame("tensors")
    assert counters["gpu__time_duration.sum"] == pytest.approx(result.time_us * 1e3)
    assert counters["sm__cycles_elapsed.max"] == result.cycles
    assert tensors["delivered_bytes"].sum() == counters[DELIVERED]
    assert (
        tensors["hbm_read_bytes"].sum() == result.to_frame()[HBM_READ].sum() == counters[HBM_READ]
    )
    assert result.to_frame("launches")["time_us"].sum() == pytest.approx(result.time_us)
    assert result.to_frame("units")["utilisation"].between(0, 1).all()
    assert list(result.to_frame("roles").groupby("kernel")["share"].sum()) == pytest.approx([1, 1])
    assert json.loads(json.dumps(result.to_dict()))["counters"] == counters


def test_every_counter_of_the_measurements_is_simulated():
    missing = set(measured("kernels")[0]["counters"]) - set(run("copy", count=1).counters)
    assert missing == {"launch__shared_mem_per_block_static"}


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("gemm", {"m": 2048, "n": 4096, "k": 2048}, "tensor cores"),
        ("copy", {"count": 1 << 22}, "HBM"),
        ("copy", {"count": 100}, "launch overhead"),
        ("transpose", {"rows": 4096, "cols": 2048, "smem": "plain"}, "shared-memory port"),
        ("paged_attention", {"lengths": [8192], "split_len": 0}, "8 CTAs for 132 SMs"),
        ("tma_stream", {"rows": 8192, "cols": 1024, "stages": 1, "box_rows": 16}, "latency"),
    ],
)
def test_the_bottleneck_is_named(name, parameters, cause):
    assert cause in run(name, **parameters).bottleneck
