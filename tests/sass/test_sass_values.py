"""Values reach a branch unchanged through memory, divergent code, barriers and clusters."""

import numpy as np
from numpy import int8, int32, uint16, uint32, uint64
from sass_support import check, cubin, on_each_gpu, source

a = np.random.default_rng(1).integers(0, 2**32, 64, uint32)
t = np.arange(64)
ALL_LANES = 2**32 - 1
ZEROS = np.zeros(128, uint32)


def holds(name, gpu, expected, *more, grid=1, cluster=1):
    rows = {label: np.resize(row, 64 * grid) for label, row in expected.items()}
    code = cubin(source("values"), gpu)
    check(code, name, gpu, a, rows, *more, grid=grid, block=64, cluster=cluster)


@np.vectorize
def steps(n):
    count = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    return count


@on_each_gpu
def test_memory(gpu):
    expected = {
        "shared word": a[::-1],
        "shared byte": a.view(int8)[t],
        "shared pair": a.view(uint64)[t // 2],
        "global half": a.view(uint16)[t],
        "generic": np.where(t // 32, a[1], a[2]),
        "constant": np.array([0, -1, 4, -9, 16, -25, 36, -49])[a % 8],
        "module's variable": np.array([2, 3, 5, 7])[a % 4],
        "local": (t - a) % 16,
        "atomic sum": a.sum(dtype=uint32),
        "atomic minimum": a.view(int32).min(),
        "atomic count": (a % 2).sum(),
        "global atomic": np.bitwise_xor.reduce(a),
        "result of a swap": a,
        "shared swap": np.where(t % 2, 5, a),
        "global swap": np.where(t % 2, 0, a),
        "cp.async": np.where(t < 48, a[4 * (t % 16) + 3], 0),
        "partial cp.async": a[2],
        "256 bits": a[t // 8 * 8 + 2] - a[t // 8 * 8 + 7],
    }
    holds("memory", gpu, expected, ZEROS)


@on_each_gpu
def test_four_lanes_share_each_row_of_a_matrix(gpu):
    def loaded(matrix):
        return a[4 * (5 * (8 * matrix + t % 32 // 4) % 16) + t % 4]

    row = 15 - t // 4
    given = a[32 + 4 * (row % 8) + t % 4]
    expected = {
        "first matrix": loaded(0),
        "second matrix": loaded(1),
        "stmatrix": np.where(row // 8, ~given, given),
    }
    holds("matrices", gpu, expected)


@on_each_gpu
def test_control(gpu):
    kept = a[a % 4 != 0] % 16
    case = a % 13
    switched = np.where(case < 12, steps(case + 20) + a[case], 0).astype(uint32)
    expected = {
        "divergent calls": np.where(t % 3, steps(a % 32), steps(t) + 1),
        "reconvergence": ALL_LANES,
        "break and continue": [np.cumprod(kept != x % 16).sum() for x in t],
        "switch": switched,
        "jump table": switched + np.array([7, 6, 4], uint32)[a % 3],
        "barrier in a register": a[t ^ 32],
    }
    holds("control", gpu, expected)


@on_each_gpu
def test_mbarriers(gpu):
    expected = {
        "token": a[::-1],
        "expect_tx": 0,
        "two arrivals": 0,
        "drop": 0,
        "complete_tx": 1,
        "first of two": 1,
        "second of two": 0,
        "convergence after the copies": ALL_LANES,
        "bulk copies": a[t ^ 48],
    }
    holds("mbarriers", gpu, expected)


@on_each_gpu
def test_clusters(gpu):
    thread = np.arange(4 * 64)
    cta = thread // 64
    expected = {
        "rank": cta,
        "peer's memory": (a[thread % 64] + (cta ^ 1)).astype(uint32),
        "st.async": thread ^ 64,
        "red.async": (thread ^ 64) + 7,
        "multicast": a,
    }
    holds("clusters", gpu, expected, grid=4, cluster=2)


@on_each_gpu
def test_work_counter_and_grid_barrier(gpu):
    holds("work", gpu, {"draws": 64 + 5, "sum": a.sum(dtype=uint32)}, ZEROS, grid=5)
