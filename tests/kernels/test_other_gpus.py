import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run, stored_runs

import gpusim
from gpusim import DoesNotFitError, Kernel

OTHERS = ("b200", "mi300x", "rtx5090", "mi355x")
WORKLOADS = [
    ("gemm", {"m": 300, "n": 520, "k": 1000}),
    ("gemm", {"m": 5, "n": 256, "k": 8192}),
    ("gemm", {"m": 100, "n": 101, "k": 511}),
    ("gemm", {"m": 256, "n": 256, "k": 1024, "dtype": "fp8"}),
    ("gemm", {"m": 16, "n": 512, "k": 1024, "weight_dtype": "fp4"}),
    ("grouped_gemm", {"lengths": [127, 0, 3], "n": 256, "k": 512}),
    ("paged_attention", {"lengths": [1, 0, 3000]}),
    ("paged_attention", {"lengths": [700], "head_dim": 64, "kv_dtype": "fp8", "page_size": 64}),
    ("ragged_attention", {"lengths": [12, 300, 7], "q_heads": 4, "kv_heads": 2}),
    ("ragged_attention", {"lengths": [130], "head_dim": 256, "causal": False}),
    ("copy", {"count": 5000}),
    ("gather", {"rows": 100, "table_rows": 1000}),
    ("transpose", {"rows": 128, "cols": 64}),
]


@pytest.mark.parametrize("arch", OTHERS)
@pytest.mark.parametrize(("name", "parameters"), WORKLOADS)
def test_one_description_runs_on_every_gpu(arch, name, parameters):
    work = gpusim.workload(name, **parameters)
    assert [x for x in gpusim.check(work, arch) if x.severity == "error"] == []
    result = gpusim.simulate(work, arch)
    assert 1 < result.time_us < 100
    assert result.accuracy.startswith("unvalidated") or arch in OTHERS[:2]


@pytest.mark.parametrize(
    ("arch", "wanted"),
    [
        ("h100", {"wgmma", "tma_load"}),
        ("b200", {"tcgen05", "tmem_load", "tma_load"}),
        ("mi300x", {"mfma", "waitcnt"}),
        ("rtx5090", {"mma_sync", "tma_load"}),
    ],
)
@pytest.mark.parametrize(("name", "parameters"), [WORKLOADS[0], WORKLOADS[8]])
def test_a_workload_takes_the_form_of_its_gpu(arch, wanted, name, parameters):
    trace = gpusim.workload(name, **parameters)(gpusim.load_arch(arch))[0]
    assert wanted <= {op.op for role in trace.roles.values() for op in role.program}


@settings(max_examples=20)
@given(st.sampled_from(OTHERS), st.integers(1, 700), st.integers(1, 50), st.integers(1, 40))
def test_the_default_gemm_writes_each_output_once(arch, m, n, k):
    end, work = 0, gpusim.workload("gemm", m=m, n=8 * n, k=8 * k)
    for start, size in sorted(stored_runs(work(gpusim.load_arch(arch)), "c")):
        assert start == end
        end += size
    assert end == m * 8 * n * 2


@pytest.mark.parametrize("arch", ["h100", "b200", "mi300x"])
def test_4_bit_weights_are_read_packed_and_unpacked_unless_native(arch):
    problem = {"m": 16, "n": 8192, "k": 8192, "dtype": "fp8"}
    narrow, wide = run("gemm", arch, **problem, weight_dtype="fp4"), run("gemm", arch, **problem)
    assert next(x.hbm_read_bytes for x in narrow.tensors if x.name == "b") == 8192 * 8192 // 2
    assert narrow.time_us < wide.time_us
    (trace, *_) = gpusim.workload("gemm", **problem, weight_dtype="fp4")(gpusim.load_arch(arch))
    types = {getattr(op, "dtypes", ()) for role in trace.roles.values() for op in role.program}
    assert any("fp4" in x for x in types) == (arch == "b200")


def test_fp4_doubles_the_rate_of_fp8_and_fp6_does_not():
    cube = {"m": 4096, "n": 4096, "k": 4096, "scale_block": 32}
    fp8, fp6, fp4 = (run("gemm", "b200", **cube, dtype=x).time_us for x in ("fp8", "fp6", "fp4"))
    assert fp6 == pytest.approx(fp8, rel=0.1)
    assert 1.4 < fp8 / fp4 < 2


def uses(feature):
    k = Kernel("k", 1)
    tile = k.shared("tile", (64, 64), "bf16", swizzle=128)
    if feature == "tma":
        source = k.tensor("x", (64, 64), "bf16").tensor_map((64, 64), 128)
        k.tma_store(source, (0, 0), tile)
    elif feature == "wgmma":
        k.wgmma(64, 64, 64, "bf16", b=tile)
    else:
        k.tmem_alloc(k.tmem("tmem", 32))
    return k


@pytest.mark.parametrize(
    ("feature", "arch", "alternative"),
    [
        ("tma", "mi300x", "buffer loads"),
        ("wgmma", "b200", "tcgen05"),
        ("wgmma", "rtx5090", "mma.sync"),
        ("tmem", "h100", "wgmma"),
    ],
)
def test_a_missing_feature_names_the_alternative(feature, arch, alternative):
    assert any(alternative in x.fix for x in gpusim.check(uses(feature), arch))
    with pytest.raises(DoesNotFitError, match=alternative):
        gpusim.simulate(uses(feature), arch)


def test_results_say_whose_measurements_they_rest_on_and_what_is_assumed():
    gemm = run("gemm", "b200", m=2048, n=4096, k=4096).accuracy
    assert all(x in gemm for x in ("NVIDIA", "above 20 us", "none used for tuning", "assumed"))
    assert "up to 20 us" in run("gemm", "b200", m=8, n=256, k=256).accuracy
    assert run("paged_attention", "mi300x", lengths=[900]).accuracy.startswith("unvalidated")
