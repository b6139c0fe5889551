"""Shared by the tests."""

import importlib.util
import json
from pathlib import Path

import pytest

import gpusim
from gpusim.kernels.sources import examples
from gpusim.trace.stepper import Stepper, teams

ROOT = Path(__file__).parent.parent
DELIVERED = "l1tex__m_xbar2l1tex_read_bytes.sum"
HBM_READ, HBM_WRITTEN = "dram__bytes_read.sum", "dram__bytes_write.sum"
L2_READS = "lts__t_sectors_srcunit_tex_op_read.sum"
L2_WRITES = "lts__t_sectors_srcunit_tex_op_write.sum"
L2_HITS = "lts__t_sectors_srcunit_tex_op_read_lookup_hit.sum"
FABRIC = "lts__t_sectors_srcunit_ltcfabric.sum"
PASTED = (ROOT / "tests" / "samples" / "layouts.txt").read_text().splitlines()


def measured(name, arch="h100"):
    path = ROOT / "validation" / arch / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()]


def sampled(name, few, many):
    """Run a search with `few` cases in CI, and with `many` among the slow tests."""
    return pytest.mark.parametrize(name, [few, pytest.param(many, marks=pytest.mark.slow)])


def h100_with(**overrides):
    """Keys with __ for the dot."""
    return gpusim.load_arch("h100", {k.replace("__", "."): v for k, v in overrides.items()})


def steady(**overrides):
    """A 1 GHz H100 with no cold fetches or refresh, where a cycle is a nanosecond."""
    quiet = {"launch__fetch_ns": 0, "tma__descriptor_ns": 0, "hbm__refresh_ns": 0}
    return h100_with(clock__pinned_mhz=1000, **(quiet | overrides))


def run(name, arch="h100", cache="cold", **parameters):
    return gpusim.simulate(gpusim.workload(name, **parameters), arch, cache)


def findings(kernel, **options):
    with pytest.raises(gpusim.KernelError) as caught:
        gpusim.simulate(kernel, **options)
    return caught.value.findings


def extra_ns(make, arch, few=10, many=110):
    """The time of one more trip of `make(trips)`, free of start-up."""
    short, long = (gpusim.simulate(make(trips), arch).time_us for trips in (few, many))
    return (long - short) * 1e3 / (many - few)


def shared_file(*parts):
    """A file that is kept beside the repository, not in it."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"{'/'.join(parts)} is not part of the repository, and ../shared lacks it")
    return path


def stored_runs(traces, name):
    for trace in traces:
        for who in teams(trace):
            stepper = Stepper(trace, *who)
            for op in stepper:
                if op.op.endswith("store") and trace.tensor_of(op) == name:
                    yield from stepper.accesses(op)


_COMPILERS = {"cute_": "cutlass", "cutile_": "cuda.tile"}
"""How the files of a language start, and the module of its compiler."""


def single_examples():
    """Those that hold one kernel, and need no compiler that is missing."""
    return [path for path in examples() if path.name != "hazards.py" and can_compile(path.name)]


def can_compile(text):
    """Tell whether the compilers of the languages that some text names are installed."""
    return all(
        importlib.util.find_spec(module) for name, module in _COMPILERS.items() if name in text
    )


def example_arch(path):
    return "b200" if path.name == "tmem_kernel.py" else "h100"
