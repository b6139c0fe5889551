"""tune, sensitivity and diff."""

import json

import pytest
from support import run

import gpusim

SKINNY = {"m": 64, "n": 1024, "k": 1024}


def test_the_best_is_that_of_a_whole_exact_sweep():
    work = gpusim.workload("gemm", m=512, n=1024, k=1024)
    space = {"block_m": [64, 128], "block_n": [64, 128, 256], "stages": [2, 4, 9]}
    found, frame = gpusim.tune(work, "h100", space), gpusim.sweep(work, "h100", space)
    best = frame.loc[frame["time_us"].idxmin()]
    assert found.best == {key: best[key] for key in space} and found.time_us == best["time_us"]
    assert len(found.frame) == 18 and found.frame["error"].count() == frame["error"].count() > 0


@pytest.mark.parametrize(
    ("name", "parameters", "arch"),
    [
        ("gemm", SKINNY | {"warps": 4}, "h100"),
        pytest.param(
            "gemm",
            SKINNY | {"group_m": 1, "block_k": 64, "stages": 2},
            "mi300x",
            marks=pytest.mark.slow,
        ),
        ("paged_attention", {"lengths": [900, 30], "kv_heads": 2, "stages": 3}, "b200"),
    ],
)
def test_a_built_in_brings_its_own_space(name, parameters, arch):
    found = gpusim.tune(gpusim.workload(name, **parameters), arch)
    assert found.time_us <= found.default_us == run(name, arch, **parameters).time_us
    assert run(name, arch, **parameters, **found.best).time_us == found.time_us
    assert len(found.frame) > 8 and "gpusim check" in str(found)


def test_it_says_when_the_best_are_closer_than_the_error():
    work = gpusim.workload("gemm", m=512, n=512, k=1024)
    close = gpusim.tune(work, "h100", {"group_m": [1, 2]})
    assert close.tied and "Too close to call" in str(close)
    clear = gpusim.tune(
        gpusim.workload("transpose", rows=1024, cols=1024), "h100", {"smem": ["plain", "xor"]}
    )
    assert clear.best == {"smem": "xor"} and not clear.tied and "more than the error" in str(clear)


def test_a_kernel_that_races_does_not_win():
    @gpusim.kernel
    def exchange(arch, barrier=True):
        k = gpusim.Kernel("exchange", 1, warps=4)
        tile = k.shared("tile", (32, 32), "fp32")
        for name, instruction in (("writer", "st.b32"), ("reader", "ld.b32")):
            with k.role(name, warps=2):
                if barrier and name == "reader":
                    k.sync()
                k.shared_access(instruction, tile)
                if barrier and name == "writer":
                    k.sync()
        return k

    times = gpusim.sweep(exchange(), "h100", {"barrier": [False, True]})["time_us"]
    found = gpusim.tune(exchange(), "h100", {"barrier": [False, True]})
    assert times[0] < times[1] and found.best == {"barrier": True}
    assert "tile" in found.frame["error"][1]


@pytest.mark.parametrize(
    ("work", "space", "message"),
    [
        ("my_kernel.py", {}, "nothing to tune"),
        (gpusim.workload("gemm", **SKINNY), {"stages": [98, 99]}, "no configuration is legal"),
    ],
)
def test_nothing_to_choose_from(work, space, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.tune(work, "h100", space)


@pytest.mark.parametrize(
    ("name", "parameters", "arch", "lever"),
    [
        ("copy", {"count": 1 << 23}, "h100", "HBM bandwidth"),
        ("copy", {"count": 64}, "mi300x", "launch overhead"),
        (
            "gemm",
            {"m": 128, "n": 256, "k": 16384, "block_m": 128, "block_n": 256, "stages": 4},
            "b200",
            "SM clock",
        ),
    ],
)
def test_sensitivity_finds_the_known_lever(name, parameters, arch, lever):
    work = gpusim.workload(name, **parameters)
    found = gpusim.sensitivity(work, arch, fast=True)
    first = found.frame.iloc[0]
    assert first["lever"] == lever and 1.2 < first["speedup"] < 2.1 and lever in str(found)
    assert found.frame["error"].isna().all()
    assert abs(found.frame.set_index("lever")["speedup"]["MUFU rate"] - 1) < 1e-9
    changed = gpusim.load_arch(arch, dict(x.split("=") for x in first["changes"].split()))
    assert gpusim.simulate(work(arch), changed, fast=True).time_us == first["time_us"]


def test_a_diff_names_the_cause(tmp_path):
    plain, padded = (run("transpose", rows=1024, cols=1024, smem=x) for x in ("plain", "padded"))
    found = gpusim.diff(plain, padded)
    assert found.speedup == plain.time_us / padded.time_us > 1.2
    assert found.inputs == [("smem", "plain", "padded")]
    assert found.units[0].name == "shared-memory port" and not found.traffic
    assert any("bank_conflicts" in x.name and x.after == 0 for x in found.counters)
    (tmp_path / "a.json").write_text(json.dumps(plain.to_dict()))
    assert str(gpusim.diff(tmp_path / "a.json", padded.to_dict())) == str(found)
    assert "as fast as the first" in str(gpusim.diff(plain, plain))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": "x"}, "is no result"), ({"version": 9}, "upgrade"), ({"units": 3}, "units")],
)
def test_a_diff_of_what_is_no_result(change, message):
    result = run("copy", count=64)
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.diff(result, result.to_dict() | change)
