"""`gpusim record`, with a driver whose "GPU memory" is the host's. CUPTI's structs are real."""

import ctypes
import json
import struct
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import gpusim
from gpusim.cli import main
from gpusim.frontends.cuda import toolkit
from gpusim.record import running, saving
from gpusim.record.watcher.callbacks import Listener
from gpusim.record.watcher.driver import DriverError
from gpusim.record.watcher.log import write_event
from gpusim.report.recorded import print_recorded
from gpusim.support.text.tables import captured

pytest.importorskip("cuda.bindings")

STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
PTX = """
.version 8.0
.target sm_90a
.address_size 64
.visible .entry scatter(.param .u64 index, .param .u64 out, .param .u32 value) {
    .reg .b32 %r<3>; .reg .b64 %d<2>;
    ld.param.u64 %d0, [index];
    ld.param.u64 %d1, [out];
    ld.param.u32 %r2, [value];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %d0, %r0, 4, %d0;
    ld.global.u32 %r1, [%d0];
    mad.wide.u32 %d1, %r1, STRIDE, %d1;
    st.global.u32 [%d1], %r2;
    ret;
}
"""
FLOATS = np.random.default_rng(0).standard_normal(4096)


class Gpu:
    """Stands for the driver, and makes the calls that CUPTI would."""

    def __init__(self, only="", limit=1000):
        self.scratch = Path("scratch")
        self.scratch.mkdir()
        write_event(self.scratch, {"event": "started"})
        self.capturing = False
        self._listener = Listener(self, self.scratch, only, limit)
        self._allocations = []
        self._structs = []

    def allocate(self, array):
        raw = np.zeros(array.nbytes + 256, "uint8")
        aligned = raw[-raw.ctypes.data % 256 :][: array.nbytes]
        aligned[:] = array.view("uint8")
        self._allocations.append(aligned)
        return aligned.ctypes.data

    def load(self, module, stride):
        cubin = toolkit.assemble(PTX.replace("STRIDE", str(stride)), "sm_90a")
        loaded = self._struct("INP", 0, len(cubin), self._struct(f"{len(cubin)}s", cubin))
        self._listener.hear(0, 3, 6, self._struct("3P", 0, 0, loaded))
        self.call("cuModuleLoadData", self._struct("P", self._struct("P", module)), site=1)

    def launch(self, module, index, out, value=1, grid=1, cluster=None):
        values = self._struct("P", index), self._struct("P", out), self._struct("I", value)
        pointers = self._struct("3P", *values)
        sizes = grid, 1, 1, 32, 1, 1, 0
        if cluster is None:
            self.call("cuLaunchKernel", self._struct("P7I3P", module, *sizes, 0, pointers, 0))
            return
        attributes = self._struct("5I52x5I52x", 6, 0, 1, 1, 1, 4, 0, cluster, 1, 1)
        config = self._struct("7I2PI", *sizes, 0, attributes, 2)
        self.call("cuLaunchKernelEx_ptsz", self._struct("4P", config, module, pointers, 0))

    def call(self, name, arguments=0, site=0):
        text = self._struct("64s", name.encode())
        self._listener.hear(0, 1, 0, self._struct("IPP", site, text, arguments))

    def saved(self):
        return saving.save(self.scratch, Path("out"))

    def _struct(self, form, *values):
        self._structs.append(ctypes.create_string_buffer(struct.pack(form, *values)))
        return ctypes.addressof(self._structs[-1])

    def allocation(self, address):
        spans = ((x.ctypes.data, x.nbytes) for x in self._allocations)
        return next((x for x in spans if 0 <= address - x[0] < x[1]), None)

    def read(self, address, size_bytes, _):
        assert not self.capturing
        return ctypes.string_at(address, size_bytes)

    def is_capturing(self, _):
        return self.capturing

    def gpu_name(self):
        return "NVIDIA H100"

    def function_of(self, handle):
        return handle

    module_of_function = function_of

    def symbol(self, _):
        return "scatter"

    def parameters(self, _):
        return [(0, 8), (8, 8), (16, 4)]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ready(**settings):
    """Return a GPU with module 1 loaded, a table of indices, and a buffer of floats."""
    gpu = Gpu(**settings)
    gpu.load(1, stride=4)
    return gpu, gpu.allocate(np.arange(32, dtype="int32") * 2), gpu.allocate(FLOATS.astype("f4"))


def stored_sectors(file):
    return gpusim.simulate(gpusim.load_workload(f"out/{file}")).counters[STORED]


def described(number=1):
    return tomllib.loads(Path(f"out/{number:03}_scatter.toml").read_text())


def said(saved):
    return " ".join(captured(lambda out: print_recorded(out, saved, Path("out"), 0)).split())


def test_kernels_of_one_name_replay_with_their_own_code_and_table():
    gpu, index, out = ready()
    gpu.load(2, stride=16)
    gpu.launch(2, index, out)
    gpu.launch(1, index, out, grid=4, cluster=2)
    assert [stored_sectors(x["file"]) for x in gpu.saved().launches.values()] == [32, 4 * 8]
    assert described(2)["cluster"] == [2, 1, 1]
    with pytest.raises(gpusim.InputError, match="is a folder; name one of its descriptions"):
        gpusim.load_workload("out")


def test_launches_that_differ_only_in_their_addresses_are_one():
    gpu, index, out = ready()
    gpu.launch(1, index, out)
    gpu.launch(1, index, gpu.allocate(FLOATS))
    gpu.launch(1, index, out, value=2)
    gpu.launch(1, index, out + 4)
    gpu.launch(1, index, index)
    saved = gpu.saved()
    assert list(saved.counts.values()) == [2, 1, 1, 1]
    assert "Recorded 5 launches on an NVIDIA H100, and saved the 4 distinct" in said(saved)


@pytest.mark.parametrize(
    "data",
    [
        FLOATS,
        FLOATS.astype("f4"),
        FLOATS.astype("f2"),
        np.abs(FLOATS / 4096).astype("f2"),
        np.where(FLOATS > 0, 0, -np.inf).astype("f4"),
        (FLOATS * 30).astype("int8"),
        np.concatenate([np.zeros(2000), FLOATS]).astype("f4"),
    ],
)
def test_no_data_is_kept(data):
    gpu, index, _ = ready()
    gpu.launch(1, index, gpu.allocate(data))
    assert "only tables of integers are kept" in said(gpu.saved())
    table, other = described()["buffers"]
    assert [x.name for x in Path("out/tables").iterdir()] == [Path(table["contents"]).name]
    assert not any(part["hex"].strip("0") for part in other["known"])


def test_the_integers_at_a_pointer_into_a_workspace_are_kept():
    gpu, _, out = ready()
    workspace = FLOATS.astype("f4")
    workspace.view("int32")[64:96] = np.arange(32) * 8
    start = gpu.allocate(workspace)
    gpu.launch(1, start + 256, out, value=1)
    gpu.launch(1, start + 260, out, value=1)
    gpu.saved()
    assert stored_sectors("001_scatter.toml") == 32
    with pytest.raises(gpusim.GpusimError, match=r"arg1@.*contents are missing"):
        stored_sectors("002_scatter.toml")


def test_a_table_of_pointers_leads_to_further_buffers():
    gpu, index, out = ready()
    gpu.launch(1, gpu.allocate(np.array([index, 7, out + 8], "int64")), 0)
    gpu.saved()
    assert [x["address"] for x in described()["buffers"][1:]] == [index, out]


def test_no_memory_is_read_while_a_graph_is_captured():
    gpu, index, out = ready()
    gpu.capturing = True
    gpu.launch(1, index, out)
    assert "Within CUDA graphs no table can be read: 1 launch" in said(gpu.saved())


def test_calls_of_a_profiler_choose_the_launches():
    gpu, index, out = ready()
    for value, call in enumerate(("cuProfilerStart", "cuProfilerStop", "cuProfilerStart")):
        gpu.launch(1, index, out, value)
        gpu.call(call)
    assert gpu.saved().counts.total() == 1
    assert described()["parameters"][2] == "01000000"


def test_what_is_left_out_is_said():
    gpu, index, out = ready(limit=1)
    for module, value in ((1, 1), (1, 2), (1, 3), (9, 1)):
        gpu.launch(module, index, out, value)
    text = said(gpu.saved())
    assert "Left out: 2 launches of scatter, because --limit was reached" in text
    assert "Left out: 1 launch of scatter, because its cubin could not be found" in text


def test_a_pattern_chooses_the_kernels():
    gpu, index, out = ready(only="gemm")
    gpu.launch(1, index, out)
    assert said(gpu.saved()) == "No launch was recorded."


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as caught:
        main(["record", *arguments])
    assert caught.value.code == 2
    return capsys.readouterr().err


def test_without_a_gpu_nothing_is_run(capsys, monkeypatch):
    def start(_):
        raise DriverError("cuInit: no CUDA-capable device is detected")

    monkeypatch.setattr(running.Driver, "start", start)
    error = refusal(capsys, "-o", "out", "--", sys.executable, "-c", "open('ran', 'w')")
    assert "recording needs an NVIDIA GPU" in error
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o . true", "is not empty"),
        ("-o file/out true", "no folder"),
        ("-o out --only ( true", "no regular expression"),
        ("-o out no-such-program", "cannot run no-such-program"),
        ("-o out true", "started no Python"),
    ],
)
def test_refusals(arguments, message, capsys, monkeypatch):
    monkeypatch.setattr(running, "_require_gpu", lambda: None)
    Path("file").touch()
    assert message in refusal(capsys, *arguments.split())


def test_the_program_keeps_its_path_and_its_own_sitecustomize(monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("IS_OWN = True")
    Path("settings.json").write_text(json.dumps({"only": "", "limit": 1, "paths": []}))
    monkeypatch.setenv("PYTHONPATH", str(Path("own").absolute()))
    program = (
        "import sys, sitecustomize; assert sitecustomize.IS_OWN; "
        "assert 'gpusim' not in sys.modules and not any('startup' in x for x in sys.path)"
    )
    assert running._run([sys.executable, "-c", program], str(Path.cwd())) == 0
    (log,) = Path().glob("*.jsonl")
    assert json.loads(log.read_text())["event"] in ("started", "failed")
