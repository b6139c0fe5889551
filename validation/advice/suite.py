"""Measures both versions of each advice case, with cold caches. The CUDA kernels need CuPy."""

import statistics

import nsight
from cases import CASES, CUDA, Empty

TIME = "gpu__time_duration.sum"
REPEATS = 3


def measure(target):
    launches = nsight.profile("advice", list(CASES), [TIME])

    def time_us(label):
        return round(statistics.median(x["counters"][TIME] for x in launches[label]) / 1e3, 2)

    with target.open("w") as out:
        for name in CASES:
            times = {"slow_us": time_us(f"{name}.0"), "fixed_us": time_us(f"{name}.1")}
            out.write(nsight.json_line({"case": name, "arch": nsight.gpu_name(), **times}))


def under_profiler(names):
    for name in names:
        for fixed in (0, 1):
            start = starter(CASES[name][2](fixed))
            start()
            for _ in range(REPEATS):
                with nsight.marked(f"{name}.{fixed}"):
                    start()


def starter(launch):
    import cupy
    import numpy as np
    import torch

    def on_device(given):
        if isinstance(given, Empty):
            return torch.randn(given.shape, device="cuda").to(getattr(torch, given.dtype))
        return torch.from_numpy(given).cuda() if isinstance(given, np.ndarray) else given

    args = [on_device(x) for x in launch.args]
    if not isinstance(launch.kernel, str):
        return lambda: launch.kernel[launch.grid](*args, **launch.options)
    module = cupy.RawModule(code=CUDA.read_text(), name_expressions=[launch.kernel])
    function = module.get_function(launch.kernel)

    def packed(given):
        return np.uint64(given.data_ptr()) if torch.is_tensor(given) else np.int32(given)

    return lambda: function(launch.grid, launch.options["block"], tuple(map(packed, args)))
