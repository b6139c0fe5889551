"""`check` takes a captured program, and sees its tensors as the program passed them."""

import json

import pytest
import torch
import triton
import triton.language as tl

import gpusim


@triton.jit
def add_rows(total, x, pitch, WIDTH: tl.constexpr):
    i = tl.arange(0, WIDTH)
    at = tl.program_id(0) * WIDTH + i
    tl.store(total + at, tl.load(total + at) + tl.load(x + tl.program_id(0) * pitch + i))


@triton.jit
def place_rows(out, rows, x):
    i = tl.arange(0, 128)
    tl.store(
        out + tl.load(rows + tl.program_id(0)) * 128 + i, tl.load(x + tl.program_id(0) * 128 + i)
    )


def adding(pitch, kernel=add_rows, **constants):
    x = torch.randn(8, 256, device="cuda")[:, :128]
    return gpusim.capture(lambda: kernel[(8,)](torch.zeros_like(x), x, pitch, **constants))


def test_an_access_outside_a_view_is_found_in_a_program_and_in_its_file(gpu, tmp_path):
    adding(128, WIDTH=128).save(tmp_path / "bad.json")
    with pytest.raises(AssertionError, match=r"inside the storage of x \(8x128\), but outside"):
        gpusim.assert_sound(gpusim.load_workload(tmp_path / "bad.json"))
    found = gpusim.assert_sound(adding(256, WIDTH=128))
    assert found == []
    assert "left out: 1 launch of PyTorch's and libraries' own kernels" in found.gaps


def test_a_program_of_version_1_has_no_views_and_still_opens(gpu, tmp_path):
    path = tmp_path / "old.json"
    adding(128, WIDTH=128).save(path)
    document = json.loads(
        path.read_text(), object_hook=lambda x: {k: x[k] for k in x if k != "view"}
    )
    path.write_text(json.dumps(document | {"version": 1}))
    assert gpusim.check(gpusim.load_workload(path)) == []


@pytest.mark.parametrize(("restored", "rules"), [([], ["autotune.restore"]), (["total"], [])])
def test_an_autotuner_in_a_program_must_restore_what_it_updates(gpu, restored, rules):
    configs = [triton.Config({"WIDTH": 128}, num_warps=warps) for warps in (1, 2)]
    tuned = triton.autotune(configs, key=[], restore_value=restored)(add_rows)
    assert [finding.rule for finding in gpusim.check(adding(256, tuned))] == rules


def test_a_race_through_a_table_that_the_program_computes(gpu):
    x = torch.randn(8, 128, device="cuda")

    def step():
        place_rows[(8,)](torch.empty_like(x), torch.arange(8, device="cuda") // 2, x)

    (finding,) = gpusim.check(gpusim.capture(step))
    assert (finding.severity, finding.rule) == ("error", "race.global")


def test_a_program_without_triton_kernels_does_not_pass_for_checked(gpu):
    with pytest.raises(AssertionError, match="launches no Triton kernel"):
        gpusim.assert_sound(gpusim.capture(lambda: torch.ones(8, device="cuda")))


@triton.jit
def clamp(x, limit):
    i = tl.arange(0, 128)
    tl.store(x + i, tl.minimum(tl.load(x + i), limit))


def test_an_infinite_argument_is_saved_and_read_back(gpu, tmp_path):
    x = torch.randn(128, device="cuda")
    gpusim.capture(lambda: clamp[(1,)](x, float("inf"))).save(tmp_path / "clamp.json")
    assert gpusim.check(gpusim.load_workload(tmp_path / "clamp.json")) == []
