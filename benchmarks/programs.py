"""Times the capture and the simulation of a step of an 8B Llama. Needs PyTorch and transformers.

python benchmarks/programs.py
"""

import resource
import sys
import time
from pathlib import Path

import gpusim

sys.path.append(str(Path(__file__).parents[1] / "validation" / "programs"))


def main():
    import catalogue  # noqa: F401 (it puts the models' helpers on the path)
    from calls_models import LLAMA_8B, decode_step, training_step

    gpusim.simulate(gpusim.workload("copy", count=1))  # This compiles the engine, if need be.
    for make, batch, tokens in ((decode_step, 16, 4096), (training_step, 1, 2048)):
        start = time.perf_counter()
        with gpusim.virtual_gpu("h100"):
            step = make(LLAMA_8B, batch, tokens)
            step()
            program = gpusim.capture(step)
            del step
        captured = time.perf_counter()
        result = gpusim.simulate(program, "h100", cache="warm")
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(
            f"{make.__name__} of {batch} x {tokens}: {len(result.traces):,} launches, "
            f"{result.time_us / 1e3:.1f} ms; {captured - start:.0f} s to build and capture, "
            f"{time.perf_counter() - captured:.0f} s to simulate, {peak_mb:,.0f} MB at the peak"
        )


if __name__ == "__main__":
    main()
