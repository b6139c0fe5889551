"""HBM's timing rules, each on one slow channel where its cost is known in closed form."""

import pytest
from support import HBM_WRITTEN, extra_ns, steady

import gpusim

ROW_BYTES = 1024
LINE_NS = 8
"""The channel moves 16 B a nanosecond."""


def one_channel(**overrides):
    """A GPU whose only limit is one channel's bus, until an override adds another."""
    plain = {
        "l2__partitions": 1,
        "hbm__bus_bits": 64,
        "hbm__channel_bits": 64,
        "hbm__clock_mhz": 1000,
        "hbm__interleave_bytes": ROW_BYTES,
        "hbm__row_cycle_ns": 0,
        "hbm__activate_ns": 0,
        "hbm__turnaround_ns": 0,
    }
    return steady(**plain | overrides)


def reading(lines_per_row):
    """Return a maker of kernels that read the first lines of so many rows."""

    def make(rows):
        k = gpusim.Kernel("read", 1)
        x = k.tensor("x", (rows, ROW_BYTES), "uint8")
        k.load(x.tile((0, 0), (rows, 128 * lines_per_row)), 16, cached=False)
        return k

    return make


def copying(rows):
    k = gpusim.Kernel("copy", 1)
    x = k.tensor("x", (rows, ROW_BYTES), "uint8")
    y = k.tensor("y", (rows, ROW_BYTES), "uint8")
    for row in k.range(rows):
        k.load(x.tile((row, 0), (1, ROW_BYTES)), 16, cached=False)
        k.store(y.tile((row, 0), (1, ROW_BYTES)), 16)
    return k


def ns_per_row(make, arch):
    return extra_ns(make, arch, few=1000, many=3000)


def test_a_channel_moves_its_bus_width_on_both_clock_edges():
    assert ns_per_row(reading(8), one_channel()) == pytest.approx(8 * LINE_NS, rel=0.005)


def test_a_bank_opens_one_row_in_each_row_cycle():
    arch = one_channel(hbm__banks=1, hbm__row_cycle_ns=100)
    assert ns_per_row(reading(1), arch) == pytest.approx(100, rel=0.005)


def test_further_reads_of_an_open_row_pay_no_row_cycle():
    arch = one_channel(hbm__banks=1, hbm__row_cycle_ns=100)
    assert ns_per_row(reading(8), arch) == pytest.approx(100, rel=0.005)


def test_banks_open_their_rows_side_by_side():
    arch = one_channel(hbm__banks=4, hbm__row_cycle_ns=100)
    assert ns_per_row(reading(1), arch) == pytest.approx(100 / 4, rel=0.02)


def test_a_channel_opens_rows_no_faster_than_its_activate_interval():
    arch = one_channel(hbm__banks=64, hbm__activate_ns=30)
    assert ns_per_row(reading(1), arch) == pytest.approx(30, rel=0.005)


def test_refresh_takes_its_share_of_each_interval_from_the_bus():
    arch = one_channel(hbm__refresh_interval_ns=1000, hbm__refresh_ns=250)
    assert ns_per_row(reading(8), arch) == pytest.approx(8 * LINE_NS / 0.75, rel=0.02)


def test_reads_alone_never_turn_the_bus_round():
    quick, slow = (one_channel(hbm__turnaround_ns=ns) for ns in (0, 500))
    assert ns_per_row(reading(8), slow) == ns_per_row(reading(8), quick)


@pytest.mark.parametrize("batch_bytes", [4096, 16384])
def test_each_batch_of_writes_amid_reads_costs_one_turnaround(batch_bytes):
    small_l2 = {"l2__size_bytes": 1 << 16, "hbm__write_batch_bytes": batch_bytes}
    quick, slow = (one_channel(**small_l2, hbm__turnaround_ns=ns) for ns in (0, 200))
    assert gpusim.simulate(copying(1000), slow).counters[HBM_WRITTEN] > 900 * ROW_BYTES
    assert ns_per_row(copying, quick) == pytest.approx(2 * 8 * LINE_NS, rel=0.005)
    turning = ns_per_row(copying, slow) - ns_per_row(copying, quick)
    assert turning == pytest.approx(200 * ROW_BYTES / batch_bytes, rel=0.02)
