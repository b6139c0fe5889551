import csv
import json

import pytest
from support import ROOT, shared_file

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.measurements import tuned_digests
from gpusim.calibration.published import read_tables
from gpusim.calibration.scoring import scored
from gpusim.results.accuracy import DEFAULT_TIME

NAME = "tma_bandwidth_semianalysis.csv"
CLEAN = "gpu,box_cols_fp32,box_rows,stages,dram_read_gb_per_s\nB200,128,4,2,1234.5\n"


def written(folder, text, name=NAME):
    (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n\r\n"),
        "My run\n" + CLEAN.replace(",", ";").replace(".", ","),
    ],
)
def test_a_table_reads_the_same_as_people_save_it(tmp_path, text):
    clean = list(read_tables(written(tmp_path, CLEAN)))
    assert list(read_tables(written(tmp_path, text))) == clean


def test_new_rows_are_scored_as_held_out_with_their_source(tmp_path):
    validation = gpusim.validate(written(tmp_path, CLEAN))
    score = validation.scores["b200 held out"]["tma_bandwidth"]["bandwidth"]
    assert (score["count"], score["tuned"]) == (1, False)
    assert "SemiAnalysis" in validation.to_dict()["sources"]["b200 held out"]["tma_bandwidth"]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (CLEAN.replace("1234.5", "fast"), NAME, "line 2.*dram_read_gb_per_s"),
        (CLEAN.replace("stages", "depth"), NAME, "stages"),
        (CLEAN.split("\n")[0], NAME, "0 rows"),
        (CLEAN, "other.csv", "nor a public table"),
    ],
)
def test_a_bad_table_names_its_place(tmp_path, text, name, message):
    with pytest.raises(gpusim.InputError, match=message):
        gpusim.validate(written(tmp_path, text, name))


def test_half_of_each_large_kernel_table_was_left_alone():
    digests = tuned_digests()
    for row in read_tables(shared_file("public")):
        if row.workload.endswith(("aiconfigurator", "blockscale_aiter", "prefill_aiter")):
            assert (row.digest in digests) == (int(row.id.split()[-1]) % 2 == 1)


BARS = [
    ("tma_bandwidth_semianalysis", 1, "tma_bandwidth", "bandwidth", 0.08),
    ("tcgen05_mma_semianalysis", 9, "tcgen05", "cycles", 0.08),
    ("tma_sharing_counters_semianalysis", 9, "tma_sharing", "dram__bytes_read.sum", 0.1),
    ("gemm_one_cta_cutlass_semianalysis", 15, "gemm_one_cta", TIME, 0.12),
    ("gemm_bf16_aiconfigurator", 30, "gemm", DEFAULT_TIME, 0.12),
    ("attention_decode_paged_aiconfigurator", 14, "paged_attention", TIME, 0.12),
    ("latency_vs_working_set_gpubenches", 11, "latency", "cycles", 0.12),
    ("bandwidth_vs_working_set_gpubenches", 19, "bandwidth", "bandwidth", 0.12),
    ("gemm_fp8_blockscale_aiter", 38, "gemm fp8", TIME, 0.15),
]


@pytest.mark.parametrize(("stem", "every", "family", "figure", "bar"), BARS)
def test_a_sample_of_each_table_is_within_its_bar(tmp_path, stem, every, family, figure, bar):
    (path,) = shared_file("public").glob(f"*/{stem}.csv")
    header, *rows = csv.reader(path.read_text().splitlines())
    with (tmp_path / path.name).open("w") as sample:
        csv.writer(sample).writerows([header, *rows[every - 1 :: every]])
    validation = gpusim.validate(tmp_path, families=[family])
    frame = validation.to_frame()
    assert validation.failures == []
    assert frame[frame["counter"] == figure]["error"].abs().mean() <= bar


@pytest.mark.parametrize(("stem", "family", "figure", "bar"), [(x[0], *x[2:]) for x in BARS])
def test_the_errors_that_results_quote_are_what_the_simulator_gives(
    tmp_path, stem, family, figure, bar
):
    """A whole table takes minutes, so this counts its rows and simulates the worst of each set."""
    (path,) = shared_file("public").glob(f"*/{stem}.csv")
    rows = {row.id: row for row in read_tables(path) if row.family == family}
    arch = path.parent.name
    sets = json.loads((ROOT / "validation" / "published.json").read_text())["archs"]
    quoted = {
        name: families[family][figure]
        for name, families in sets.items()
        if name.startswith(arch) and family in families
    }
    worst = [rows[score["worst_id"]].model_dump_json() for score in quoted.values()]
    (tmp_path / "worst.jsonl").write_text("\n".join(worst))
    scores = gpusim.validate(tmp_path / "worst.jsonl").scores
    scorable = [row for row in rows.values() if figure in dict(scored(row))]
    assert sum(score["count"] for score in quoted.values()) == len(scorable)
    for name, score in quoted.items():
        assert scores[name][family][figure]["worst"] == score["worst"], "run `make published`"
        assert score["mean"] <= bar
