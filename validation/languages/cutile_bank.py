"""Reads what the driver really gives each cuTile case: constant bank 0, with its hidden parameters.

    python validation/languages/cutile_bank.py validation/h100/cutile_banks.jsonl

No interface of the driver shows those. So the start of each kernel's machine code is replaced by a
loop that copies the bank out. The cubin's attributes and its host code stay as they are.
"""

import io
import json
import sys

import cuda.tile as ct
import torch
from cases_cutile import CASES
from elftools.elf.elffile import ELFFile

from gpusim.frontends.cuda.toolkit import assemble

_FIRST_PARAMETER = 0x210
_COPY = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry copy(.param .align 8 .b8 parameters[8]) {{
    .reg .b64 from, to, at;
    .reg .b32 word;
    .reg .pred more;
    mov.b64 at, 0;
again:
    .pragma "nounroll";
    mov.b64 from, parameters;
    add.s64 from, from, at;
    ld.param.b32 word, [from + -{first}];
    add.s64 to, at, {address};
    st.global.b32 [to], word;
    add.s64 at, at, 4;
    setp.lt.s64 more, at, {size};
    @more bra again;
}}
"""


def _section(cubin, name):
    return ELFFile(io.BytesIO(cubin)).get_section_by_name(name)


def copying(cubin, symbol, address):
    """Return a cubin whose kernel only copies its bank to an address."""
    size = _section(cubin, f".nv.constant0.{symbol}")["sh_size"]
    ptx = _COPY.format(first=_FIRST_PARAMETER, address=address, size=size)
    code = _section(assemble(ptx, "sm_90"), ".text.copy").data()
    text = _section(cubin, f".text.{symbol}")
    code = code[: text["sh_size"]]
    return cubin[: text["sh_offset"]] + code + cubin[text["sh_offset"] + len(code) :]


def main(target):
    bank = torch.zeros(1 << 12, dtype=torch.uint8, device="cuda")
    compile_kernel = ct.kernel._compile

    def compile_copying(*arguments):
        cubin, symbol, *rest = compile_kernel(*arguments)
        return copying(cubin, symbol, bank.data_ptr()), symbol, *rest

    ct.kernel._compile = compile_copying
    with open(target, "w") as out:
        for case, prepare in CASES.items():
            bank.zero_()
            prepare()()
            contents = bank.cpu().numpy().tobytes().rstrip(b"\0")
            print(json.dumps({"id": case, "bank": contents.hex()}), file=out, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
