import re

import pytest
from support import ROOT

import gpusim
from gpusim.arch.keys import parameters
from gpusim.support.files import read_toml


def test_every_value_of_a_built_in_gpu_has_a_unit_and_an_origin():
    for path in (ROOT / "archs").glob("*.toml"):
        tables = [table for table in read_toml(path).values() if isinstance(table, dict)]
        entries = [entry for table in tables for entry in table.values()]
        assert entries
        assert all({"value", "unit", "origin"} <= entry.keys() for entry in entries)


def test_the_h200_differs_only_in_facts_and_in_nothing_fitted(h100):
    h200 = gpusim.load_arch("H200")
    changed = {key for key, value in h200.values().items() if value != h100.values()[key]}
    probed = {"l2.fabric_bytes", "launch.start_ns"}
    assert changed == probed | {
        "sm.device_name",
        "l2.size_bytes",
        "l2.slices",
        "hbm.capacity_bytes",
        "hbm.clock_mhz",
        "hbm.bus_bits",
    }
    assert {h200.provenance[key].origin for key in changed - probed} <= {"spec", "published"}
    assert {h200.provenance[key].origin for key in probed} == {"measured"}
    assert h200.hbm.peak_bytes_per_second == pytest.approx(4.8e12, rel=0.01)


def test_any_value_can_be_overridden(h100):
    again = gpusim.load_arch("h200", h100.values())
    assert again.values() == h100.values()
    assert set(parameters()) - set(h100.values()) == {
        k for k in parameters() if k.startswith(("l3.", "tmem."))
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"l2.size_byte": 1}, "did you mean 'l2.size_bytes'"),
        ({"l2.size": 1}, "did you mean 'l2.s"),
        ({"l2.ways": 0}, "l2.ways: must be greater"),
        ({"l2.ways": True}, "l2.ways takes no true"),
        ({"hbm.clock_mhz": float("nan")}, "hbm.clock_mhz"),
        ({"hbm.refresh_ns": 3000}, "at most half"),
        ({"l3.ways": 16}, "l3.size_bytes is required"),
    ],
)
def test_a_bad_override_is_named(overrides, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.load_arch("h100", overrides)


def test_a_file_extends_another_beside_it(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "h200"\n[sm]\ncount = 100\n')
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfextends = "base.toml"\r\nl2.ways = 8\r\n')
    arch = gpusim.load_arch(tmp_path / "mine.toml")
    assert (arch.name, arch.sm.count, arch.l2.ways, arch.l2.slices) == ("mine", 100, 8, 96)
    assert arch.provenance["l2.ways"].origin == "assumed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "h100"\nl2.latency_ns = {value = 1, unit = "cycles"}', "is in ns, not cycles"),
        ('extends = "h100"\nl2.ways = {value = 8, origin = "guess"}', "l2.ways.origin"),
        ('extends = "h100"\n[l2]\nwayz = 8', "did you mean 'l2.ways'"),
        ("version = 99", "upgrade gpusim"),
        ("[sm]\ncount = 3", "is required"),
        ("[sm", "not valid TOML"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.load_arch(tmp_path / "mine.toml")


@pytest.mark.parametrize("count", [1, 7, 114, 132, 133, 264])
def test_the_gpc_map_follows_the_sm_count(count):
    sizes = gpusim.load_arch("h100", {"sm.count": count}).gpc_sizes
    assert sum(sizes) == count
    assert max(sizes) - min(sizes) <= 2


def test_a_whole_file_of_version_2_gets_the_keys_that_it_lacks():
    old = gpusim.load_arch(ROOT / "tests" / "released" / "files" / "arch.v2.toml")
    assert (old.hbm.row_miss_ns, old.l2.fabric_header_bytes) == (0, 0)
    assert old.pipes.fp64 == old.pipes.fma / 2
    assert old.provenance["pipes.fp64"].origin == "assumed"


def test_a_whole_file_of_version_1_opens(tmp_path):
    text = (ROOT / "archs" / "h100.toml").read_text().replace("version = 6", "version = 1")
    (tmp_path / "old.toml").write_text(re.sub("merged_stores = .*", "", text))
    assert gpusim.load_arch(tmp_path / "old.toml").values() == gpusim.load_arch("h100").values()


def test_every_number_may_be_overridden_by_its_text():
    b200 = gpusim.load_arch("b200")
    texts = {key: str(x) for key, x in b200.values().items() if isinstance(x, int | float)}
    assert "hbm.atom_bytes" in texts
    assert gpusim.load_arch(b200, texts).values() == b200.values()
    with pytest.raises(gpusim.InputError, match="must be 32, 64 or 128"):
        gpusim.load_arch(b200, {"hbm.atom_bytes": "33"})
