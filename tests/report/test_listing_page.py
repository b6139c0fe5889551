"""The report of a run of machine code."""

import re

from machine_kernels import launch

import gpusim
from gpusim.report.page import listing
from gpusim.results.stalls import MEANINGS
from gpusim.trace import ops
from gpusim.trace.ops.machine import Instruction


def test_the_page_lists_every_instruction_and_checks_without_another_run(monkeypatch):
    result = gpusim.simulate(launch("strided", 32))
    monkeypatch.setattr("gpusim.engine.simulate", None)
    page = result.to_html()
    assert len(re.findall(r'<tr id="i\d+">', page)) == len(result.listing)
    assert "Why warps wait" in page
    assert "The checker has 1 warning: banks" in page
    assert "32-way" in page
    assert 'id="assumptions"' not in page


def test_the_page_says_what_was_assumed():
    page = gpusim.simulate(launch("filtered")).to_html()
    assert "The run rests on 1 assumption" in page
    assert "the contents of in" in page


def test_every_stall_reason_has_a_colour_of_its_own():
    assert listing.COLOURS.keys() == MEANINGS.keys()
    assert len(set(listing.COLOURS.values())) == len(MEANINGS)


def test_a_long_listing_opens_only_its_costliest_stretches_and_escapes_its_text():
    def block(first):
        stall = 15 if first == 5120 else 1
        rows = [Instruction(16 * (first + at), "NOP <b>", "", "none", stall) for at in range(32)]
        return ops.Block(instructions=rows)

    (trace,) = launch("strided")("h100")
    program = tuple(map(block, range(0, 10_240, 32)))
    role = trace.roles["main"].model_copy(update={"program": program})
    result = gpusim.simulate(trace.model_copy(update={"roles": {"main": role}}))
    stretches = listing.stretches(result)
    assert [number for x in stretches for number, _ in x.rows] == list(range(10_240))
    shown = [number for x in stretches if x.is_open for number, _ in x.rows]
    assert 5120 in shown
    assert len(shown) <= listing.OPEN_ROWS
    page = result.to_html()
    assert "NOP <b>" not in page
    assert len(page) < 2 << 20
