"""What happened when: the ops of one SM, and the load on the whole GPU."""

import itertools

import pytest
from results.small_kernels import MIB, copying, idling, multiplying, tma_copying
from support import steady

from gpusim import Device, Kernel, simulate


def integral(timeline, quantity):
    """Of a sampled quantity over the launch, in its unit times microseconds."""
    return sum(getattr(x, quantity) * (x.end_us - x.start_us) for x in timeline.load)


def test_a_span_lasts_as_long_as_its_op():
    (timeline,) = simulate(idling(1, 5000), steady()).timeline
    (span,) = (span for span in timeline.spans if span.op == "delay")
    assert span.end_us - span.start_us == pytest.approx(5, abs=0.01)
    assert (span.activity, span.asynchronous) == ("arithmetic", False)
    assert span.source.startswith("small_kernels.py:")


def test_a_team_does_one_thing_at_a_time_and_only_during_its_launch():
    (timeline,) = simulate(copying(600)).timeline
    starts = [span.start_us for span in timeline.spans]
    assert starts == sorted(starts)
    assert timeline.start_us < starts[0]
    assert max(span.end_us for span in timeline.spans) < timeline.end_us
    ctas = {span.cta for span in timeline.spans}
    assert 0 in ctas
    assert len(ctas) in (4, 5)  # one SM's share of 600
    for cta in ctas:
        own = [span for span in timeline.spans if span.cta == cta and not span.asynchronous]
        assert all(a.end_us <= b.start_us for a, b in itertools.pairwise(own))


def test_a_tma_copy_runs_beside_the_wait_that_it_ends():
    (timeline,) = simulate(tma_copying(1), steady()).timeline
    (copy,) = (x for x in timeline.spans if x.op == "tma_load" and x.asynchronous)
    (wait,) = (x for x in timeline.spans if x.activity == "waiting on mbarrier full")
    assert copy.tensor == "x"
    assert copy.start_us <= wait.start_us < copy.end_us <= wait.end_us


def test_launches_follow_one_another_on_a_clock_that_starts_with_the_first():
    device = Device(steady(), timeline=True)
    device.env.run(until=7_000_000)
    result = device.env.run(device.stream().launch([idling(1, 1000), copying(1)]))
    first, second = result.timeline
    assert (first.kernel, second.kernel) == ("idle", "copy")
    assert (first.start_us, second.start_us) == (0, first.end_us)
    assert second.end_us == pytest.approx(result.time_us)


def test_a_device_keeps_no_timeline_unless_it_is_asked_to():
    device = Device("h100")
    assert device.env.run(device.stream().launch(copying(1))).timeline == []


def test_the_sampled_load_adds_up_to_the_bytes_that_moved():
    (timeline,) = simulate(copying(1024), steady()).timeline
    assert all(a.end_us == b.start_us for a, b in itertools.pairwise(timeline.load))
    assert integral(timeline, "l2_read_bytes_per_second") * 1e-6 == pytest.approx(4 * MIB)
    assert integral(timeline, "hbm") * 3.35e6 == pytest.approx(4 * MIB, rel=1e-3)
    assert {x.sm_mhz for x in timeline.load} == {1000}


def test_work_that_queues_up_never_shows_a_unit_above_its_peak():
    (timeline,) = simulate(copying(1024), steady(hbm__clock_mhz=200)).timeline
    assert max(x.hbm for x in timeline.load) == 1
    assert integral(timeline, "hbm") * 200 * 2 * 5120 / 8 == pytest.approx(4 * MIB)


def test_tensor_load_is_a_share_of_all_the_sms():
    (timeline,) = simulate(multiplying(33, 100), steady()).timeline
    each_sm_us = 100 * 2 * 64 * 256 * 64 / 4096 / 1000
    assert integral(timeline, "tensor") == pytest.approx(each_sm_us * 33 / 132)


@pytest.mark.parametrize(("trips", "truncated"), [(100, False), (20_000, True)])
def test_a_timeline_says_when_it_ran_out_of_room(trips, truncated):
    k = Kernel("long", 1)
    for _ in k.range(trips):
        k.delay(10)
        k.sync()
    (timeline,) = simulate(k).timeline
    assert timeline.truncated == truncated
    assert (sum(span.op == "delay" for span in timeline.spans) < trips) == truncated
