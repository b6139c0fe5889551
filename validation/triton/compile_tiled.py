"""Compiles every measured launch of kernels/tiled.py again. Needs Triton 3.6.0 and PyTorch, no GPU.

    python compile_tiled.py

Writes h100/tiled.tar.xz, in the form of triton.tar.xz, with each launch's arguments in launch.json.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from archives import anonymous, described
from triton.runtime import JITFunction

from gpusim.frontends.triton.launch.compiler import Call

VALIDATION = Path(__file__).parent.parent
FAMILIES = ("gemm", "grouped_gemm", "paged_attention", "ragged_attention")


def main(scratch):
    """The compiled files name their source, so it is copied to a neutral folder."""
    sources = shutil.copytree(VALIDATION / "kernels", "/tmp/kernels", dirs_exist_ok=True)
    sys.path.insert(0, sources)
    os.environ["KERNEL_DEVICE"] = "cpu"
    import launch

    launch.random = lambda *shape, dtype=torch.bfloat16: torch.empty(shape, dtype=dtype)
    JITFunction.__getitem__ = lambda self, grid: lambda *args, **kwargs: (self, grid, args, kwargs)
    torch.manual_seed(0)
    for name in ("kernels", "fresh"):
        for row in map(json.loads, (VALIDATION / "h100" / f"{name}.jsonl").open()):
            if row["family"] not in FAMILIES:
                continue
            params = {
                k: x for k, x in row["params"].items() if k not in ("registers", "smem_bytes")
            }
            function, grid, args, options = getattr(launch, row["family"])(**params)[0]()
            named = dict(zip(function.arg_names, args, strict=True))
            kernel = Call(function, grid, named | options).compile("cuda:90")
            assert kernel.metadata.shared == row["params"]["smem_bytes"], row["id"]
            (folder := scratch / row["id"]).mkdir()
            for path in map(Path, kernel.metadata_group.values()):
                if path.suffix in (".ttgir", ".cubin"):
                    shutil.copyfile(path, folder / f"kernel{path.suffix}")
            (folder / "kernel.json").write_text(json.dumps({"shared": kernel.metadata.shared}))
            arguments = described(kernel, args, args, folder)
            (folder / "launch.json").write_text(json.dumps({"grid": grid, "arguments": arguments}))
    with tarfile.open(VALIDATION / "h100" / "tiled.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(scratch.glob("*/*"), key=lambda x: (x.name, x.parent.name)):
            archive.add(path, str(path.relative_to(scratch)), filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
