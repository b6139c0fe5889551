import copy
import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import gpusim
from gpusim import Tokens, verify_tokens
from gpusim.frontends.tileir.accesses import Accesses
from gpusim.frontends.tileir.flow import Order
from gpusim.frontends.tileir.parsing import parse
from gpusim.support.diagnostics import errors

DUMPS = {path.stem: path.read_text() for path in sorted((ROOT / "traces" / "tileir").glob("*"))}
LOOP = (ROOT / "workloads" / "loop_stores.mlir").read_text()
HALVED = LOOP.replace("%pview[%i]", "%pview[%half]")
CHAINED = (
    LOOP.replace("token = %0", "token = %last")
    .replace(": tile<i32> {", ": tile<i32> iter_values(%last = %0) -> (token) {")
    .replace("  for", "  %end = for")
    .replace("    continue", "    continue %stored : token")
)


def races(text, trips=3):
    """An oracle: runs the kernel down every branch, a token being the set of what it follows."""
    program = parse(text, "text")

    def run(block, values, done):
        """Yields the exit that is taken, its values, and the accesses so far."""
        op, *rest = block
        x = [values.get(name) for name in op.operands]
        if op.name in ("yield", "continue", "return"):
            yield op.name, [values[name] for name in op.values], done
            return
        if op.name == "if":
            ways = [way for region in op.regions for way in run(region, values, done)]
        elif op.name == "for":
            ways = [("continue", [values[name] for name in op.values], done)]
            for i in range(*x[1:]):
                entries = [
                    (dict(zip(op.arguments, out, strict=True)), seen) for _, out, seen in ways
                ]
                ways = [
                    way
                    for carried, seen in entries
                    for way in run(op.regions[0], values | carried | {op.operands[0]: i}, seen)
                ]
        else:
            follows = frozenset().union(*(values[token] for token in op.tokens))
            if op.name.endswith("_tko"):
                (array, strides), *index = x[op.name.startswith("store") :]
                tile = (array, *(i * bool(s) for i, s in zip(index, strides, strict=True)))
                done = [*done, (tile, op.name.startswith("store"), follows)]
                follows |= {len(done) - 1}
            ways = [("", [result(op, x, follows)] * len(op.results), done)]
        for exit_, out, seen in ways:
            if exit_ == "return":
                yield exit_, [], seen
            else:
                yield from run(rest, values | dict(zip(op.results, out, strict=True)), seen)

    def result(op, x, follows):
        strides = re.findall(r"[\d?]+", op.text.rpartition("strides=")[2])
        return {
            "constant": lambda: int(re.search(r": (\d+)", op.text)[1]),
            "get_tile_block_id": lambda: 0,
            "assume": lambda: x[0],
            "addi": lambda: x[0] + x[1],
            "muli": lambda: x[0] * x[1],
            "divi": lambda: x[0] // x[1],
            "make_tensor_view": lambda: (x[0], [stride != "0" for stride in strides]),
            "make_partition_view": lambda: x[0],
        }.get(op.name, lambda: follows)()

    start = {name: name if "ptr" in kind else trips for name, kind in program.parameters.items()}
    return any(
        a[0] == b[0] and (a[1] or b[1]) and earlier not in b[2]
        for _, _, done in run(program.body, start, [])
        for (earlier, a), (_, b) in itertools.combinations(enumerate(done), 2)
    )


def is_clean(text, **options):
    return not errors(Tokens(text, **options).findings)


def test_stores_that_take_the_token_from_before_the_loop():
    assert is_clean(LOOP)
    (halved,) = Tokens(HALVED).findings
    assert "%i is 1 and then 2" in halved.message
    assert not is_clean(LOOP.replace("[1]", "[0]"))
    (spare,) = Tokens(CHAINED).findings
    assert (spare.severity, "%last into store_view_tko" in spare.message) == ("note", True)
    sizes = Tokens(CHAINED).sizes
    assert (sizes["single chain"].critical_path, sizes["minimised"]) == (4, (1, 0, 0, 2))


@pytest.mark.parametrize(
    ("arithmetic", "end", "reasons"),
    [
        ("muli %i, %two", "%n", {"distinct indices"}),
        ("muli %i, %i", "%five", {"distinct indices, by enumeration"}),
        (
            "remi %i, %five signed",
            "%five",
            {"distinct indices", "distinct indices, by enumeration"},
        ),
    ],
)
def test_a_certificate_names_the_rule_that_keeps_two_trips_apart(arithmetic, end, reasons):
    text = HALVED.replace("divi %next, %two signed", arithmetic).replace("to %five", f"to {end}")
    assert {entry[4] for entry in Tokens(text).certificate()["unordered"]} == reasons


@pytest.mark.parametrize(("depth", "is_followed"), [(496, True), (510, False), (1000, False)])
def test_a_deep_index_is_followed_up_to_a_limit_and_then_taken_as_unknown(depth, is_followed):
    chain = "".join(f"%x{n + 1} = xori %x{n}, %one : tile<i32>\n" for n in range(depth))
    text = LOOP.replace("%next = addi", "%x0 = addi").replace("%pview[%i]", f"%pview[%x{depth}]")
    text = text.replace("%half = divi %next, %two signed : tile<i32>\n", chain)
    assert is_clean(text) == is_followed


def test_a_store_of_a_whole_tile_along_a_zero_stride_races_with_itself():
    tokens = Tokens(CHAINED.replace("[1]", "[0]").replace("tile=(1)", "tile=(4)"))
    assert [x.rule for x in errors(tokens.findings)] == ["tokens.self-overlap"]
    with pytest.raises(gpusim.KernelError):
        tokens.certificate()


def test_aliases_are_assumed_away_unless_they_are_declared():
    assert is_clean(DUMPS["add_inplace"])
    assert not is_clean(DUMPS["add_inplace"], aliases=[["arg0", "arg3"]])
    assert is_clean(DUMPS["add_inplace_aliased"], aliases="all")
    assert not is_clean(DUMPS["gather_scatter"], aliases="arg0,arg6")


@pytest.mark.parametrize("name", DUMPS)
def test_real_dumps_are_clean_and_stay_so_when_minimised(name):
    tokens = Tokens(DUMPS[name])
    assert verify_tokens(DUMPS[name], tokens.certificate()) == []
    again = Tokens(tokens.rewritten())
    assert again.findings == []
    assert again.sizes["as written"] == tokens.sizes["minimised"] <= tokens.sizes["as written"]
    assert len(again.required) == len(tokens.required)


def test_minimising_keeps_accesses_inside_their_lock():
    program = parse(Tokens(DUMPS["spin"]).rewritten(), "text")
    lines = {op.name.removesuffix("_tko"): line for line, op in program.accesses().items()}
    order = Order(program, Accesses(program, {}).loops)
    unordered = {(pair.first, pair.second) for pair in order.unordered}
    for inside in (lines["load_view"], lines["store_view"]):
        assert not {(lines["atomic_cas"], inside), (inside, lines["atomic_rmw"])} & unordered


def edge_mutants(text):
    """Each token input in turn becomes a new token."""
    program = parse(text, "text")
    for number, op in enumerate(program.ops()):
        inputs = [("tokens", at) for at in range(len(op.tokens))]
        inputs += [("values", at) for at, kind in enumerate(op.types) if kind == "token"]
        for field, at in inputs:
            mutant = copy.deepcopy(program)
            getattr(list(mutant.ops())[number], field)[at] = "%0"
            yield str(mutant)


def test_each_missing_edge_gets_the_verdict_of_running_every_path():
    texts = [DUMPS[x] for x in ("add_inplace", "load_after_store", "matmul", "branches")]
    texts += [CHAINED, CHAINED.replace("%pview[%i]", "%pview[%half]")]
    mutants = [mutant for text in texts for mutant in edge_mutants(text)]
    verdicts = [races(mutant) for mutant in mutants]
    assert [not is_clean(mutant) for mutant in mutants] == verdicts
    assert 8 <= sum(verdicts) < len(verdicts)


@st.composite
def kernels(draw):
    names = (f"%t{n}" for n in itertools.count())
    view = "partition_view<tile=(1), tensor_view<?xf32, strides=[1]>>"

    def block(tokens, indices, depth):
        for _ in range(draw(st.integers(1, 3))):
            kind = draw(
                st.sampled_from(["load", "store", "store", "join", "if", "for"][: 4 + depth])
            )
            new, a, b = next(names), *(draw(st.sampled_from(tokens)) for _ in "ab")
            if kind in ("if", "for"):
                inner, i = [*tokens], next(names)
                if kind == "if":
                    yield f"{new} = if %n -> (token) {{"
                else:
                    inner.append(next(names))
                    yield f"{new} = for {i} in (%c0 to %c2, step %c1) : tile<i32> iter_values({inner[-1]} = {a}) -> (token) {{"  # noqa: E501
                yield from block(inner, indices + [i] * (kind == "for"), depth - 1)
                passed = draw(st.sampled_from(inner))
                yield f"{'yield' if kind == 'if' else 'continue'} {passed} : token"
                yield from [f"}} else {{\nyield {b} : token"] * (kind == "if") + ["}"]
            elif kind == "join":
                yield f"{new} = join_tokens {a}, {b} : token"
            else:
                i, operation = next(names), draw(st.sampled_from(["addi", "muli"]))
                operands = ", ".join(draw(st.sampled_from(indices)) for _ in "ab")
                yield f"{i} = {operation} {operands} : tile<i32>"
                start = (
                    f"{next(names)}, {new} = load_view_tko weak"
                    if kind == "load"
                    else f"{new} = store_view_tko weak %n,"
                )
                yield f"{start} %p[{i}] token = {a} : {view} -> token"
            tokens.append(new)

    lines = [
        "entry @random(%x: tile<ptr<f32>>, %n: tile<i32>) {",
        "%0 = make_token : token",
        *(f"%c{n} = constant <i32: {n}> : tile<i32>" for n in range(3)),
        "%v = make_tensor_view %x, shape = [%n], strides = [1] : tensor_view<?xf32, strides=[1]>",
        f"%p = make_partition_view %v : {view}",
        *block(["%0"], ["%c0", "%c1", "%c2"], 2),
        "}",
    ]
    return "\n".join(lines)


@settings(max_examples=120)
@given(kernels())
def test_no_race_is_missed_and_every_repair_and_minimisation_is_safe(text):
    tokens = Tokens(text)
    assert errors(tokens.findings) or not races(text)
    repaired = Tokens(tokens.rewritten())
    assert not races(tokens.rewritten())
    assert not races(repaired.rewritten())
    assert verify_tokens(tokens.rewritten(), repaired.certificate()) == []


def tamperings(certificate):
    yield certificate | {"sha256": "0" * 64}
    yield certificate | {"aliases": [["all"]]}
    yield certificate | {"invariants": {}}
    for at, entry in enumerate(certificate["unordered"]):
        for replacement in ([], [[*entry[:4], "both atomic"]]):
            changed = copy.deepcopy(certificate)
            changed["unordered"][at : at + 1] = replacement
            yield changed
    for line, head in certificate["invariants"].items():
        for token, missed in head.items():
            for at in range(len(missed)):
                changed = copy.deepcopy(certificate)
                del changed["invariants"][line][token][at]
                yield changed


@pytest.mark.parametrize("name", ["load_after_store", "nested", "spin"])
def test_a_tampered_certificate_is_rejected(name):
    for tampered in tamperings(Tokens(DUMPS[name]).certificate()):
        assert [x.rule for x in verify_tokens(DUMPS[name], tampered)] == ["tokens.certificate"]


def test_a_certificate_does_not_carry_over_to_a_racing_kernel():
    forged = Tokens(LOOP).certificate()
    assert verify_tokens(HALVED, forged)
    forged["sha256"] = gpusim.frontends.tileir.certificate.digest(
        parse(HALVED, ""), Tokens(HALVED)._assumed
    )
    assert "does not hold" in verify_tokens(HALVED, forged)[0].message


def test_a_module_with_dialect_names_locations_and_crlf_reads_the_same():
    body = re.sub(r"= (\w+ .*[^{\n])$", r'= cuda_tile.\1 loc("k.py":1:2)', HALVED, flags=re.M)
    text = f"cuda_tile.module @m {{\n{body}}}\n".replace("\n", "\r\n")
    assert len(Tokens(text).findings) == 1
    assert is_clean(Tokens(text).rewritten())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LOOP.replace("store_view_tko", "gdc_wait_tko"),
            "line 1.: gpusim does not know how gdc_wait",
        ),
        (LOOP.replace("token = %0", "token = %9"), "%9 is not defined"),
        (LOOP.replace("token = %0", "token = %one"), "%one is no token"),
        (LOOP.rstrip()[:-1], "ends inside a block"),
        (LOOP + LOOP, "one Tile IR"),
        (CHAINED.replace("continue %stored : token", "continue"), "does not pass"),
    ],
)
def test_bad_text_names_its_line(text, message):
    with pytest.raises(gpusim.InputError, match=message):
        Tokens(text)
