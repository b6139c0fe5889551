"""Machine code is checked by running it once."""

import pytest
from machine_kernels import launch, line_of

import gpusim
from gpusim.report.kernel_check import explain_kernel


def rules(findings):
    return [(finding.severity, finding.rule) for finding in findings]


def test_a_sound_kernel_passes_and_the_coverage_says_what_was_left_out():
    findings = gpusim.check(launch("strided", ctas=3))
    assert findings == []
    (coverage,) = findings.coverage
    assert "one schedule of all 3 CTAs was run, with nothing assumed" in coverage
    assert all(word in coverage for word in ("races", "layouts", "outputs"))
    answer = explain_kernel(launch("strided"), gpusim.load_arch("h100"))
    assert "0 errors, 0 warnings (for one schedule)" in str(answer)


def test_bank_conflicts_are_a_warning_at_their_line():
    findings = gpusim.check(launch("strided", 8))
    assert rules(findings) == [("warning", "banks")]
    assert f"STS at {line_of('* stride]')}" in findings[0].message
    assert "8-way" in findings[0].message


@pytest.mark.parametrize(
    ("name", "number", "options", "rule", "words"),
    [
        ("strided", 1, {"size": 124}, "out-of-bounds", line_of("= in[i]")),
        ("strided", 64, {}, "out-of-bounds", line_of("* stride]")),
        ("strided", 1, {"smem": 300_000}, "fit.smem", "strided"),
        ("stuck", 2, {"threads": 64}, "deadlock", "named barrier"),
        ("copied", 128, {"size": 1024}, "deadlock", "128 B outstanding"),
        ("copied", 256 + 1024, {"size": 1024}, "tma.", "copy_in"),
    ],
)
def test_a_fault_is_an_error(name, number, options, rule, words):
    findings = gpusim.check(launch(name, number, **options))
    assert {x.severity for x in findings} == {"error"}
    assert findings[0].rule.startswith(rule)
    assert words in findings[0].message
    assert "of all" not in findings.coverage[0]


def test_the_same_kernels_pass_with_sound_arguments():
    assert gpusim.check(launch("stuck", 1, threads=64)) == []
    assert gpusim.check(launch("copied", 256, size=1024)) == []


def test_a_gpu_that_runs_no_such_code_is_named():
    traces = launch("strided")("h100")
    assert rules(gpusim.check(traces, "mi300x")) == [("error", "feature")]


def test_the_coverage_names_what_was_assumed():
    (coverage,) = gpusim.check(launch("filtered")).coverage
    assert f"at {line_of('== 0) return')} the lanes do not exit" in coverage
    assert "the contents of in are not known" in coverage


def test_an_address_from_missing_contents_is_bad_input():
    with pytest.raises(gpusim.InputError, match="in, whose contents are missing"):
        gpusim.check(launch("gathered"))


def test_other_launches_beside_it_keep_their_own_checks():
    k = gpusim.Kernel("twice", 2)
    k.store(k.tensor("y", (32,), "fp32").tile(0, 32))
    findings = gpusim.check([k, *launch("strided", 2)("h100")])
    assert rules(findings) == [("error", "output.twice"), ("warning", "banks")]
    assert len(findings.coverage) == 2
