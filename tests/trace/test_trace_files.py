import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DELIVERED, HBM_READ, L2_WRITES, ROOT, sampled

import gpusim
from gpusim import InputError

VERSION_1 = ROOT / "traces" / "paged_decode.v1.json"


@pytest.mark.parametrize(
    "example", ["my_kernel.py", "cluster_sum.py", "paged_own_table.toml", "tma_multicast.toml"]
)
def test_a_saved_trace_simulates_the_same_also_on_another_gpu(tmp_path, example):
    work = gpusim.load_workload(example)
    gpusim.save_trace(work("h100"), tmp_path / "t.json")
    loaded = gpusim.load_trace(tmp_path / "t.json")
    assert gpusim.simulate(loaded, "h200").counters == gpusim.simulate(work, "h200").counters


def test_a_version_1_file_opens_whole(tmp_path):
    traces = gpusim.load_trace(VERSION_1)
    gpusim.save_trace(traces, tmp_path / "again.json")
    old, new = (json.loads(x.read_text())["launches"] for x in (VERSION_1, tmp_path / "again.json"))
    assert [x for x in places(old) if at(old, x) != at(new, x) and is_leaf(at(old, x))] == []
    assert (
        gpusim.simulate(traces).counters
        == gpusim.simulate(gpusim.load_trace(tmp_path / "again.json")).counters
    )
    stored = sum(tensor.stored_bytes for tensor in gpusim.simulate(traces).tensors)
    assert stored == 3 * (4 * 64 * 4 + 32) + 2 * 4 * 64 * 2


def at(node, path):
    return at(node[path[0]], path[1:]) if path else node


def is_leaf(node):
    return not isinstance(node, dict | list)


def places(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    return [path, *(place for key, child in children for place in places(child, (*path, key)))]


@sampled("count", 2, 8)
@given(
    damages=st.lists(
        st.sampled_from(places(json.loads(VERSION_1.read_text()))[1:]), min_size=8, max_size=8
    ),
    value=st.sampled_from([None, -1, 0, 3, 1 << 20, 1 << 70, "r1", "x", [], {}, 0.5]),
)
def test_a_damaged_file_runs_or_is_refused_but_never_crashes(
    tmp_path_factory, count, damages, value
):
    path = tmp_path_factory.mktemp("damaged") / "t.json"
    for *parents, last in damages[:count]:
        node = document = json.loads(VERSION_1.read_text())
        for key in parents:
            node = node[key]
        node[last] = value
        path.write_text(json.dumps(document))
        try:
            traces = gpusim.load_trace(path)
            if all(trace.ctas < 1000 for trace in traces):
                assert gpusim.simulate(traces, max_trips=10_000).time_us >= 0
        except gpusim.GpusimError as error:
            assert str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1.read_text()[:500], "not valid JSON"),
        ("[]", "no trace file"),
        ('{"format": "gpusim-trace", "version": 99}', "upgrade gpusim"),
    ],
    ids=["cut", "other", "newer"],
)
def test_what_is_no_trace_is_named(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=message):
        gpusim.load_trace(tmp_path / "t.json")


def test_exported_addresses_replay_with_the_same_traffic(tmp_path):
    work = gpusim.workload("gemm", m=200, n=136, k=256, block_m=64, load="cp_async")
    gpusim.export_addresses(work("h100"), tmp_path / "a.csv")
    original, replayed = map(gpusim.simulate, (work, gpusim.import_addresses(tmp_path / "a.csv")))
    for counter in (DELIVERED, HBM_READ, L2_WRITES):
        assert replayed.counters[counter] == original.counters[counter]


@pytest.mark.parametrize("name", ["a\nb", "a\r#b", "a\0b", "a\udc80", 'a,"b'])
def test_addresses_read_back_whatever_a_role_is_called(tmp_path, name):
    k = gpusim.Kernel("k", 1)
    x = k.tensor("x", (4,), "fp32")
    with k.role(name, 1):
        k.load(x.tile((0,), (4,)))
    gpusim.export_addresses([k.trace()], tmp_path / "a.csv")
    assert gpusim.simulate(gpusim.import_addresses(tmp_path / "a.csv")).counters[DELIVERED] == 32


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    k = gpusim.Kernel("k", 1)
    k.load(k.tensor("=1+1", (4,), "fp32").tile((0,), (4,)))
    gpusim.export_addresses([k.trace()], tmp_path / "a.csv")
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (row["tensor"], row["bytes"]) == ("'=1+1", "16")


@pytest.mark.parametrize(
    "text",
    [
        "op,address,bytes\nload,0x7f0000000000,128\nstore,4096,32\n",
        "\ufeffMy trace\r\n\r\nBytes;Address;OP\r\n128,0;0x7F0000000000;R\r\n;;\r\n32;4096;W\r\n",
        "op address  bytes\nread 139637976727552 128\nwrite 0x1000 32",
    ],
)
def test_address_files_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    counters = gpusim.simulate(gpusim.import_addresses(tmp_path / "a.csv")).counters
    assert (counters[HBM_READ], counters[L2_WRITES]) == (128, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("address\n1\n", "no header line with the columns address, bytes"),
        ("address,bytes\n", "no accesses"),
        ("address,bytes\n1.4E+14,4\n", "line 2, address"),
        ("address,bytes,op\n0,4,jump\n", "line 2: op must be"),
        ("address,bytes\n0,4,5\n", "3 cells under 2"),
    ],
)
def test_a_bad_address_file_names_its_line(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        gpusim.import_addresses(tmp_path / "a.csv")
