"""Launches share one memory system, and skipping repeats changes next to nothing."""

import pytest
from support import HBM_READ

import gpusim
from gpusim.capturing.ops import View
from gpusim.capturing.ops.elementwise import elementwise
from gpusim.capturing.recorder import Recorder
from gpusim.engine.chip.sequence import queued

MB = 1 << 20


def program(*moves):
    """Return launches that each read so many MB at one MB address, and write them at another."""
    recorder = Recorder(gpusim.load_arch("h100"), {})
    with recorder.recording() as take:
        for size, *addresses in moves:
            source, target = (
                View(x * MB, (size * MB // 4,), (1,), "float32", 4) for x in addresses
            )
            recorder.launched(*elementwise("neg", [source], [target], {}), "aten::neg", "")
    return gpusim.Program._of(take.finished("moves"))


def hbm_reads(result):
    return [round(x / MB) for x in result.to_frame("counters")[HBM_READ]]


def test_a_launch_finds_in_l2_what_the_last_left_at_its_addresses():
    result = gpusim.simulate(program((4, 0, 10), (4, 10, 20), (4, 30, 40), (4, 20, 50)))
    assert hbm_reads(result) == [4, 0, 4, 0]


def test_what_other_launches_have_evicted_is_read_again():
    assert hbm_reads(gpusim.simulate(program((4, 0, 10), (64, 100, 200), (4, 10, 20))))[-1] == 4


def test_a_warm_call_follows_one_of_its_own():
    assert hbm_reads(gpusim.simulate(program((4, 0, 10), (2, 20, 30)), cache="warm")) == [0, 0]


def layers(count):
    """Each layer reads weights of its own, and passes a tensor on."""
    return [x for at in range(count) for x in ((12, 100 + 20 * at, 0), (3, 0, 20), (6, 20, 40))]


def test_repeated_layers_are_simulated_once_and_agree_with_running_them_all(h100):
    work = program(*layers(16), (6, 40, 60), (12, 400, 80))
    result = gpusim.simulate(work)
    device = gpusim.Device(queued(h100))
    every = device.env.run(device.stream().launch(work("h100")))
    assert len({id(run) for _, run in result._placed}) <= 10
    assert result.time_us == pytest.approx(every.time_us, rel=0.03)
    assert hbm_reads(result)[-2:] == pytest.approx(hbm_reads(every)[-2:], abs=1)


def test_a_long_launch_is_sampled_and_still_leaves_its_end_in_l2():
    work = program((1024, 0, 2000), (4, 3020, 5000), (4, 2000, 6000))
    result = gpusim.simulate(work)
    assert hbm_reads(result)[1:] == [0, 4]
    assert "sampled" in result.accuracy


def test_the_time_is_the_sum_of_the_launches_and_a_graph_adds_its_gaps(layer, h100):
    launches = layer.launches
    assert layer.time_us == pytest.approx(sum(launch["time_us"] for launch in launches))
    gaps_ns = (len(launches) - 1) * h100.launch.gap_ns + h100.launch.replay_ns
    assert layer.graph_time_us == pytest.approx(layer.time_us + gaps_ns / 1e3)
    for grouping in ("kernel", "op"):
        assert sum(x.time_us for x in layer.time_by(grouping)) == pytest.approx(layer.time_us)
    assert sum(layer.origins.values()) == pytest.approx(1)


def test_a_program_that_launches_nothing_says_so():
    result = gpusim.simulate(program())
    assert (result.time_us, result.graph_time_us, result.launches) == (0, 0, [])
    assert "launches nothing" in str(result)
    assert "launches nothing" in result.to_html()


def test_its_traces_keep_their_addresses_in_a_file(tmp_path):
    gpusim.save_trace(program((4, 0, 10), (4, 10, 20), (4, 30, 40))("h100"), tmp_path / "t.json")
    assert hbm_reads(gpusim.simulate(gpusim.load_trace(tmp_path / "t.json"))) == [4, 0, 4]


def test_a_sweep_takes_a_program():
    work = program((16, 0, 100), (16, 100, 200))
    frame = gpusim.sweep(work, "h100", {"l2.size_bytes": ["0.25x", "2x"]}, jobs=1)
    small, large = frame["hbm_read_bytes"]
    assert large == pytest.approx(16 * MB, rel=0.01)
    assert small > 1.8 * large
