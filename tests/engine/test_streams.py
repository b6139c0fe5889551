import pytest
import simpy
from support import HBM_READ, steady

import gpusim
from gpusim import US


def pause(microseconds, ctas=1):
    k = gpusim.Kernel("pause", ctas, smem_bytes=200 << 10)
    k.delay(microseconds * 1000)
    return k.trace()


@pytest.mark.parametrize(("streams", "ctas", "waves"), [(1, 60, 2), (2, 60, 1), (2, 132, 2)])
def test_streams_overlap_where_there_is_room(streams, ctas, waves):
    gpu = gpusim.Device(steady())
    queues = [gpu.stream() for _ in range(streams)]
    for index in range(2):
        queues[index % streams].launch(pause(100, ctas))
    gpu.env.run()
    assert round(gpu.env.now / US / 100) == waves


def test_a_users_process_launches_waits_and_finds_the_caches_as_it_left_them():
    env, copy = simpy.Environment(), gpusim.workload("copy", count=1 << 16)
    stream, log = gpusim.Device("h100", env).stream(), []

    def user():
        for gap in (0, 5 * US, 60_000_000 * US):
            yield env.timeout(gap)
            start = env.now
            result = yield stream.launch(copy)
            assert env.now - start == round(result.time_us * US)
            log.append(result)

    env.run(env.process(user()))
    assert log[0].counters == gpusim.simulate(copy).counters
    assert [result.counters[HBM_READ] for result in log] == [1 << 20, 0, 0]
    assert log[2].time_us == pytest.approx(log[1].time_us, rel=0.01)


def test_other_simpy_events_and_stepping_change_nothing():
    def end(stepping, tick):
        env = simpy.Environment()
        gpu = gpusim.Device("h100", env, stepping=stepping)
        first = gpu.stream().launch(gpusim.workload("gemm", m=512, n=512, k=2048, stages=3))

        def latecomer():
            for _ in range(3 * US // tick):
                yield env.timeout(tick)
            return (yield gpu.stream().launch(gpusim.load_workload("my_kernel.py", pages=4)))

        second = env.process(latecomer())
        env.run()
        return first.value.counters, second.value.counters

    assert end(False, 3 * US) == end(False, 1000) == end(True, 1000)


def test_a_deadlock_fails_the_event_that_waits_for_it():
    gpu = gpusim.Device("h100")

    def user():
        try:
            yield gpu.stream().launch(gpusim.load_workload("deadlock.py"))
        except gpusim.KernelError as error:
            return error.findings[0].rule

    assert gpu.env.run(gpu.env.process(user())) == "deadlock"


def test_an_environment_drives_one_device():
    gpu = gpusim.Device("h100")
    with pytest.raises(gpusim.InputError, match="one Device"):
        gpusim.Device("h200", gpu.env)
