"""PyTorch sees a GPU, its tensors behave as a GPU's do, and nothing of it outlasts the block."""

import copy
import io
import os
import resource
import subprocess
import sys

import pytest
import torch
import triton

import gpusim


@pytest.mark.parametrize(
    ("arch", "name", "capability", "sms", "target"),
    [
        ("h100", "NVIDIA H100 80GB HBM3", (9, 0), 132, 90),
        ("b200", "NVIDIA B200", (10, 0), 148, 100),
        ("mi300x", "AMD Instinct MI300X", (9, 4), 304, "gfx942"),
    ],
)
def test_libraries_get_true_answers(arch, name, capability, sms, target):
    with gpusim.virtual_gpu(arch):
        assert torch.cuda.is_available()
        assert torch.cuda.device_count() == 1
        assert torch.cuda.get_device_name() == name
        assert torch.cuda.get_device_capability() == capability
        assert torch.cuda.get_device_properties(0).multi_processor_count == sms
        assert torch.accelerator.current_accelerator().type == "cuda"
        driver = triton.runtime.driver.active
        assert driver.get_current_target().arch == target
        assert driver.utils.get_device_properties(0)["multiprocessor_count"] == sms


def test_the_h100_has_the_properties_that_the_card_reports(gpu):
    found = torch.cuda.get_device_properties(0)
    assert (found.L2_cache_size, found.shared_memory_per_block_optin) == (52428800, 232448)
    assert (found.max_threads_per_multi_processor, found.regs_per_multiprocessor) == (2048, 65536)


def state():
    modules = (torch, torch._C, torch.cuda, torch.cuda.graphs, torch.version, torch.UntypedStorage)
    classes = (triton.runtime.JITFunction, triton.runtime.Autotuner, triton.runtime.driver)
    return (
        [dict(vars(x)) for x in (*modules, *classes)],
        torch.cuda.is_available(),
        torch.accelerator.current_accelerator(),
        torch.backends.cudnn.enabled,
        torch._C._is_multithreading_enabled(),
        torch._C._dispatch_dump("aten::add.Tensor"),
        {name: x for name, x in os.environ.items() if "TORCH" in name or "TRITON" in name},
    )


def test_everything_is_put_back_even_after_an_error():
    with gpusim.virtual_gpu():  # The first use imports parts of PyTorch.
        torch.ones(4, device="cuda").sum().item()
    before = state()
    with pytest.raises(ZeroDivisionError), gpusim.virtual_gpu():
        torch.ones(4, device="cuda").sum().item()
        assert state() != before
        raise ZeroDivisionError
    assert state() == before
    x = torch.ones(3, requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_large_tensors_take_no_memory(gpu):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    x = torch.randn(1 << 17, 1 << 17, device="cuda", dtype=torch.bfloat16)
    y = (x + 1)[::2].T
    assert (y.shape, y.stride()) == ((1 << 17, 1 << 16), (1, 1 << 18))
    assert (type(y), y.device) == (torch.Tensor, torch.device("cuda", 0))
    assert torch.cuda.memory_allocated() == 2 << 35
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
    with pytest.raises(torch.OutOfMemoryError, match="virtual h100"):
        x.clone()


def test_addresses_are_those_of_the_caching_allocator(gpu):
    a, b = (torch.empty(100, device="cuda") for _ in "ab")
    assert b.data_ptr() - a.data_ptr() == 512
    assert a[3:].data_ptr() == a.data_ptr() + 12
    freed = a.data_ptr()
    del a
    assert torch.empty(7, device="cuda").data_ptr() == freed


def test_mixing_devices_fails_as_on_a_gpu(gpu):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="cuda") + torch.ones(3)
    with pytest.raises(RuntimeError, match="one virtual GPU"):
        torch.cuda.set_device(1)


def test_a_module_can_be_copied_saved_and_loaded(gpu):
    layer = torch.nn.Linear(4, 4).cuda()
    file = io.BytesIO()
    torch.save(copy.deepcopy(layer).state_dict(), file)
    file.seek(0)
    loaded = torch.load(file)["weight"]
    assert loaded.is_cuda
    assert loaded.tolist() == layer.weight.tolist()


def test_a_graph_does_its_work_at_each_replay(gpu, kernels):
    x = torch.zeros(4, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
    assert x.tolist() == [0] * 4
    graph.replay()
    assert kernels(graph.replay) == ["vectorized_elementwise_kernel<add>"]
    assert x.tolist() == [2] * 4


def test_events_measure_simulated_time(gpu):
    x = torch.empty(1 << 26, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    x.neg_()
    end.record()
    torch.cuda.current_stream().synchronize()
    assert start.elapsed_time(end) == pytest.approx(2 * x.nbytes / 3e12 * 1e3, rel=0.1)


def test_a_tensor_of_an_earlier_virtual_gpu_still_works():
    with gpusim.virtual_gpu():
        old = torch.arange(3, device="cuda")
    with gpusim.virtual_gpu("h200"):
        new = torch.arange(3, device="cuda")
        assert old.data_ptr() != new.data_ptr()
        assert (old + new).tolist() == [0, 2, 4]


def test_misuse_is_refused():
    with pytest.raises(gpusim.InputError, match="call capture within"):
        gpusim.capture(print)
    with gpusim.virtual_gpu():
        with pytest.raises(gpusim.InputError, match="in use already"), gpusim.virtual_gpu():
            pass
        with pytest.raises(gpusim.InputError, match="takes a function"):
            gpusim.capture(torch.ones(1))


def test_a_release_that_fails_is_named(monkeypatch):
    monkeypatch.delattr(torch._C, "_ensureCUDADeviceGuardSet")
    with pytest.raises(gpusim.InputError, match=r"PyTorch 2\..*use 2\.11 to"), gpusim.virtual_gpu():
        pass
    monkeypatch.setattr(torch, "__version__", "2.4.1")
    with pytest.raises(gpusim.InputError, match=r"PyTorch 2\.4\.1"), gpusim.virtual_gpu():
        pass


def test_a_failure_under_a_newer_release_says_which_ones_work(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    with pytest.raises(KeyError, match=r"use 2\.11 to"), gpusim.virtual_gpu():
        raise KeyError


def test_gpusim_imports_no_torch_until_the_gpu_is_entered():
    code = "import sys, gpusim; gpusim.capture, gpusim.Program; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
