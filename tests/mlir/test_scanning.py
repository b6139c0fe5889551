"""The scanner finds MLIR's punctuation, and never within a string."""

import pytest

from gpusim import InputError
from gpusim.frontends.mlir import scanning
from gpusim.frontends.mlir.aliases import Aliases

NESTED = 'loc(callsite("f"("a.py":1:2) at callsite("g"("b(.py":3:4) at #loc3)))'


@pytest.mark.parametrize(
    ("line", "text", "locations"),
    [
        ("return // done loc(#loc)", "return", []),
        (f"%a = op : i32 {NESTED} // note", "%a = op : i32", [NESTED]),
        ("(%a: i32 loc(#loc1)) { loc(#loc2)", "(%a: i32) {", ["loc(#loc1)", "loc(#loc2)"]),
        (r'print "\" // loc(x)"', r'print "\" // loc(x)"', []),
        ("entry @loc(%a: i32)", "entry @loc(%a: i32)", []),
        ("op loc(#lo", "op", ["loc(#lo"]),
    ],
)
def test_comments_and_locations_come_off_a_line(line, text, locations):
    assert scanning.take_locations(line) == (text, locations)


@pytest.mark.parametrize(
    ("text", "separator", "parts"),
    [
        ("a<1, 2>, {b, c}, [(d, e)]", ",", ["a<1, 2>", "{b, c}", "[(d, e)]"]),
        ('"a, (", b', ",", ['"a, ("', "b"]),
        ("(a -> b, c), d -> e, f", ",", ["(a -> b, c)", "d -> e", "f"]),
        ("(a -> b) -> c", "->", ["(a -> b)", "c"]),
        (" a ", " : ", ["a"]),
    ],
)
def test_a_text_splits_only_outside_brackets_and_strings(text, separator, parts):
    assert scanning.split(text, separator) == parts


def test_a_counted_result_defines_a_value_for_each_place():
    assert scanning.take_results("%a, %b:2 = op %c") == (["%a", "%b#0", "%b#1"], "op %c")
    assert scanning.take_results("for %i = %a to %b") == ([], "for %i = %a to %b")


def test_values_are_replaced_outside_strings():
    assert scanning.replace_values('%a, "%d", %b#1', str.upper) == '%A, "%d", %B#1'


def test_the_first_dictionary_of_attributes_is_taken_out():
    text = '"{asm}" <{"a.b" = [1, 2], c = {d = 3}, flag}> %x'
    attributes = {"a.b": "[1, 2]", "c": "{d = 3}", "flag": ""}
    assert scanning.take_attributes(text) == ('"{asm}" %x', attributes)


def test_aliases_expand_within_aliases_but_not_for_ever():
    aliases = Aliases(["#a = #ttg.slice<#b>", "#b = #ttg.blocked<>", "#c = <#c>"], 8, 1000)
    assert aliases.expanded("tensor<#a>") == "tensor<#ttg.slice<#ttg.blocked<>>>"
    with pytest.raises(InputError, match="refer to themselves"):
        aliases.expanded("#c")


def test_a_location_gives_the_callee_before_its_caller():
    aliases = Aliases(['#loc3 = loc("c.py":5:6)', "#loc4 = loc(#loc4)"], 8, 1000)
    assert aliases.places(NESTED) == [("a.py", 1), ("b(.py", 3), ("c.py", 5)]
    assert aliases.places("loc(#loc4)") == []
