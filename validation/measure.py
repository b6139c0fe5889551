"""Measures a suite of launches or of programs. Needs a Hopper GPU, ncu, PyTorch and Triton.

    python measure.py kernels cases.jsonl measured.jsonl
    python measure.py products cases.jsonl measured.jsonl
    python measure.py triton FOLDER [--only PATTERN]
    python measure.py libraries FOLDER SEED [--only PATTERN]
    python measure.py memory measured.jsonl SEED
    python measure.py attention measured.jsonl SEED [--count N]
    python measure.py languages NAME FOLDER [--only PATTERN]
    python measure.py advice measured.jsonl
    python measure.py programs measured.jsonl SEED [--only PATTERN]

A suite is a folder beside this file. Its suite.py has `measure`, which takes the command's
arguments, and `under_profiler`, which `nsight.profile` calls in a second process under ncu.
Cases that cannot be measured are printed with the reason.
"""

import argparse
import importlib
import json
import shutil
import sys
from pathlib import Path


def parser():
    top = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = top.add_subparsers(dest="command", required=True)

    kernels = commands.add_parser("kernels", help="the launches that draw.py drew; needs nvcc")
    kernels.add_argument("cases", type=Path, help="the output of kernels/draw.py")
    kernels.add_argument("target", type=Path, help="the .jsonl file to write")

    products = commands.add_parser("products", help="libraries' GEMMs, norms, RoPE and activations")
    products.add_argument("cases", type=Path, help="the output of products/draw.py")
    products.add_argument("target", type=Path, help="the .jsonl file to write")

    triton = commands.add_parser("triton", help="triton/cases.py and triton/compiled.py")
    triton.add_argument("folder", type=Path, help="where to write triton.jsonl and triton.tar.xz")
    triton.add_argument("--only", default="", help="a regular expression for the cases' ids")

    libraries = commands.add_parser("libraries", help="other people's Triton kernels")
    libraries.add_argument("folder", type=Path, help="where to write the launches")
    libraries.add_argument("seed", type=int, help="the seed from which all sizes are drawn")
    libraries.add_argument("--only", default="", help="a regular expression for the programs")

    attention = commands.add_parser("attention", help="FlashInfer 0.6.3's attention; needs nvcc")
    attention.add_argument("target", type=Path, help="the .jsonl file to write")
    attention.add_argument("seed", type=int, help="the seed from which all sizes are drawn")
    attention.add_argument("--count", type=int, default=12, help="the launches of each family")

    languages = commands.add_parser("languages", help="CuTe DSL, TileLang, cuTile and cuBLAS")
    languages.add_argument("name", help="the NAME of a file languages/cases_NAME.py")
    languages.add_argument("folder", type=Path, help="where to write the rows and the recordings")
    languages.add_argument("--only", default="", help="a regular expression for the cases' ids")

    advice = commands.add_parser("advice", help="slow kernels and their fixes; needs CuPy")
    advice.add_argument("target", type=Path, help="the .jsonl file to write")

    programs = commands.add_parser("programs", help="whole programs, under PyTorch's profiler")
    programs.add_argument("target", type=Path, help="the .jsonl file to write")
    programs.add_argument("seed", type=int, help="the seed of all sizes, or 0 for wild.py")
    programs.add_argument("--only", default="", help="a regular expression for the programs")

    memory = commands.add_parser("memory", help="hints, partial writes and translation")
    memory.add_argument("target", type=Path, help="the .jsonl file to write")
    memory.add_argument("seed", type=int, help="the seed of all sizes, or 0 for the tuning set")

    launch = commands.add_parser("launch", help="what the other commands run under ncu")
    launch.add_argument("suite")
    launch.add_argument("work", type=Path)
    return top


def load_suite(name):
    """Import a suite, whose modules import each other by their bare names."""
    sys.path.insert(0, str(Path(__file__).parent / name))
    return importlib.import_module("suite")


def main():
    arguments = vars(parser().parse_args())
    command = arguments.pop("command")
    if command == "launch":
        load_suite(arguments["suite"]).under_profiler(json.loads(arguments["work"].read_text()))
    elif shutil.which("ncu"):
        load_suite(command).measure(**arguments)
    else:
        sys.exit("measuring needs Nsight Compute's ncu, which is not on the PATH")


if __name__ == "__main__":
    main()
