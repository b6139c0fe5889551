"""Text as users paste it."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PASTED

from gpusim import InputError, parse_layout
from gpusim.layout.notation import read_pasted
from gpusim.layout.pasted import Hints

MMA = "#mma = #ttg.nvidia_mma<{versionMajor = 2, warpsPerCTA = [1, 1], instrShape = [16, 8]}>"


@pytest.mark.parametrize("text", PASTED)
def test_every_form_is_read_and_prints_as_itself(text):
    layout = parse_layout(text)
    assert parse_layout(str(layout)) == layout == parse_layout(f"\ufeff {text}\r\n")


@pytest.mark.parametrize(
    ("at", "coordinate", "value"),
    [
        (0, (1, 1), 9),
        (1, (1, 0), 72),
        (2, ((1, 0), 0, 0), 72),
        (3, (64,), 72),
        (4, ((1, 2), 0, 0), 65538),
        (5, (((3, 5), 0), 2), (131, 5)),
        (6, ((1, 0), 0, 0, 0), 144),
        (7, (1, 1), 17),
        (8, (1, 2), 6),
    ],
)
def test_cute_values(at, coordinate, value):
    assert parse_layout(PASTED[at])(*coordinate) == value


def test_a_pointers_address_shifts_the_swizzle_and_any_text_may_stand_for_it():
    def tile(address):
        return parse_layout(f"Sw<3,4,3>_smem_ptr[16b]({address}) o (8,64):(64,1)")

    assert tile("0x7f0000000080")(0, 0) == 72
    assert tile("ADDR") == tile("0x400") == tile("")


def test_the_dsl_form_says_what_it_assumed():
    assert "assuming elements" in read_pasted(PASTED[6], Hints()).notes[0]
    assert "assuming bytes" in read_pasted(PASTED[6], Hints(dtype="f16")).notes[0]
    assert str(parse_layout(PASTED[6], dtype="f16").swizzle) == "Sw<3,3,3>"
    assert str(parse_layout(PASTED[6], dtype="f16", swizzle_unit="elements").swizzle) == "Sw<3,4,3>"


def test_aliases_come_from_the_text_or_from_a_module():
    operand = "tensor<16x16xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>>"
    layout = parse_layout(f"{MMA}\n{operand}")
    assert layout == parse_layout(operand, module=f"#loc = loc(unknown)\n{MMA}\nmodule {{}}")
    assert layout.apply(lane=5, register=7) == (9, 11)
    with pytest.raises(InputError, match="#mma is not defined"):
        parse_layout(operand)(0)


def test_a_buffer_of_several_stages():
    read = read_pasted(
        f"#s = {PASTED[11]}\n!ttg.memdesc<3x128x64xbf16, #s, #smem, mutable>", Hints()
    )
    assert (read.layout.shape, read.dtype) == ((128, 64), "bf16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#ttg.blocked<{order = [1; 0]}>", r"character 25:\n.*\n {26}\^"),
        (f"{MMA}\n#ttg.dot_op<{{opIdx 0}}>", "line 2, character 20"),
        ("#ttg.blocked<{order = [1, 0]}>", "needs sizePerThread"),
        ("#ttg.padded_shared<{order = [1, 0]}>", "padded_shared is unsupported"),
        (MMA.replace("}>", ", novel = 1}>"), "novel is unsupported"),
        ("#a = #ttg.slice<{dim = 0, parent = #a}>", "refer to themselves"),
        ("(4,8):(1@0,2)", "has an axis"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_layout(text)


@given(st.sampled_from(PASTED), st.data())
def test_damaged_text_is_read_or_refused(text, data):
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(
        st.sampled_from(["", "0", "-1", "3", "[", "[1],", ",", "x", "true", "9" * 18])
    )
    with contextlib.suppress(InputError):
        assert parse_layout(text[:at] + damage + text[at + data.draw(st.integers(0, 3)) :])
