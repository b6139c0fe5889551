"""What a result says of machine code: its listing, its stalls, its lines and its assumptions."""

import json
from collections import Counter

import pytest
from machine_kernels import launch, line_of
from support import run

import gpusim
from gpusim.results.stalls import MEANINGS

CTAS = 8


@pytest.fixture(scope="module")
def conflicted():
    return gpusim.simulate(launch("strided", 32, ctas=CTAS))


def only(result, opcode):
    (found,) = (x for x in result.listing if opcode in x.text)
    return found


def test_each_instruction_has_its_own_line_traffic_and_conflicts(conflicted):
    load = only(conflicted, "LDG")
    store = only(conflicted, "STS")
    assert (load.source, load.executions, load.sectors) == (line_of("= in[i]"), CTAS, 4 * CTAS)
    assert store.source == line_of("* stride]")
    assert (store.wavefronts, store.conflicts) == (32 * CTAS, 31 * CTAS)
    assert (only(conflicted, "LDS").wavefronts, only(conflicted, "LDS").conflicts) == (CTAS, 0)
    addresses = [x.address for x in conflicted.listing]
    assert addresses == list(range(0, 16 * len(addresses), 16))


def test_a_wait_counts_at_the_instruction_that_needs_the_result(conflicted):
    assert "long scoreboard" not in only(conflicted, "LDG").stalls
    assert next(iter(only(conflicted, "STS").stalls)) == "long scoreboard"
    assert "short scoreboard" in only(conflicted, "STG").stalls
    assert "barrier" in only(conflicted, "BAR").stalls
    top = conflicted.stalls[0]
    assert (top.reason, top.source) == ("long scoreboard", line_of("* stride]"))


def test_the_stalls_account_for_all_of_the_warps_time(conflicted):
    time_ps = sum(op.counts["time"] for op in conflicted._launches[0].ops)
    cycles = time_ps * 1e-12 * conflicted.counters["sm__cycles_elapsed.avg.per_second"]
    shares = {x.reason: x.share for x in conflicted.stalls}
    issued = sum(x.executions for x in conflicted.listing)
    assert shares["selected"] * cycles == pytest.approx(issued, rel=0.03)
    assert sum(shares.values()) == pytest.approx(1)
    assert shares.keys() <= MEANINGS.keys()
    (loads,) = (x for x in conflicted.roles if x.activity == "waiting for loads")
    assert shares["long scoreboard"] == pytest.approx(loads.share, rel=1e-3)


def test_a_wait_is_listed_where_it_happens_and_blamed_on_the_load(conflicted):
    shares = Counter()
    for instruction in conflicted.listing:
        shares[instruction.source] += instruction.share
    lines = {x.source: x for x in conflicted.source_lines}
    assert sum(x.share for x in lines.values()) == pytest.approx(1)
    assert shares[line_of("= in[i]")] < 0.1
    assert lines[line_of("= in[i]")].share > 0.7
    assert lines[line_of("= in[i]")].delivered_bytes == 128 * CTAS
    assert lines[line_of("out[i] =")].stored_bytes == 128 * CTAS
    assert lines[line_of("* stride]")].conflicts == 31 * CTAS


def test_without_lines_the_source_is_an_address_and_the_code_an_instruction():
    result = gpusim.simulate(launch("strided", 2, lines=False))
    store = only(result, "STS")
    (line,) = (x for x in result.source_lines if x.conflicts)
    assert (line.source, line.code) == (f"0x{store.address:04x}", store.text)
    worst = result.shared_accesses[0]
    assert (worst.source, worst.instruction, worst.mean_ways) == (line.source, "STS", 2)


def test_a_branch_shows_the_address_that_it_goes_to():
    result = gpusim.simulate(launch("copied", 256, size=1024))
    addresses = {x.address for x in result.listing}
    targets = {int(x.text.split()[-1], 16) for x in result.listing if "BRA" in x.text}
    assert targets & {x.address for x in result.listing if "TRYWAIT" in x.text}
    assert targets <= addresses


def test_launches_of_one_kernel_share_their_rows():
    result = gpusim.simulate(launch("strided")("h100") * 2)
    assert only(result, "LDG").executions == 2


def test_a_condition_on_missing_contents_is_listed_as_an_assumption():
    result = gpusim.simulate(launch("filtered", threads=96))
    (assumption,) = result.assumptions
    assert assumption.source == line_of("== 0) return")
    assert (assumption.assumed, assumption.buffer) == ("the lanes do not exit", "in")
    assert assumption.executions == only(result, "STG").executions == 3
    assert "the contents of in" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["assumptions"] == [vars(assumption)]
    assert list(result.to_frame("assumptions")["buffer"]) == ["in"]


def test_the_contents_settle_it():
    result = gpusim.simulate(launch("filtered", contents=b""))
    assert result.assumptions == []
    assert "Assumptions" not in str(result)
    assert (only(result, "STG").executions, only(result, "STG").share) == (0, 0)


def test_only_the_buffers_are_listed_as_tensors(conflicted):
    assert len(conflicted.traces[0].tensors) > 2
    assert [tensor.name for tensor in conflicted.tensors] == ["in", "out"]


def test_the_timeline_names_instructions_and_stalls(conflicted):
    names = {span.op for span in conflicted.timeline[0].spans}
    assert "long scoreboard" in names
    assert any(name.startswith("BAR.SYNC") for name in names)


def test_a_verdict_of_latency_names_the_stall():
    arch = gpusim.load_arch("h100", {"launch.start_ns": 10, "launch.end_ns": 10})
    result = gpusim.simulate(launch("strided", ctas=132), arch)
    assert result.bound_by == "latency"
    assert f"the stall 'long scoreboard' ({line_of('* stride]')})" in result.bottleneck


def test_issue_active_is_the_share_of_the_schedulers_cycles_that_issue(conflicted):
    counters = conflicted.counters
    cycles = counters["sm__cycles_elapsed.avg.per_second"] * conflicted.time_us * 1e-6
    expected = 100 * counters["smsp__inst_executed.sum"] / (4 * 132 * cycles)
    active = counters["smsp__issue_active.avg.pct_of_peak_sustained_elapsed"]
    assert active == pytest.approx(expected)


def test_other_kernels_have_no_listing():
    result = run("copy", count=100)
    assert result.listing == result.stalls == result.assumptions == []
