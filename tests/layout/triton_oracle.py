"""Reads [encoding, shape] lines and prints Triton's bases. Bad input would abort the process."""

import json
import os
import sys

from triton._C.libtriton import gluon_ir, ir
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import AMDMFMALayout
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

NAMES = {
    "reg_bases": "register",
    "lane_bases": "lane",
    "warp_bases": "warp",
    "block_bases": "block",
    "offset_bases": "offset",
    "rows": "row",
    "cols": "col",
}


def gluon(name, f):
    cluster = f.get("CGALayout", [])
    match name:
        case "blocked":
            return gl.BlockedLayout(
                f["sizePerThread"], f["threadsPerWarp"], f["warpsPerCTA"], f["order"], cluster
            )
        case "nvidia_mma":
            return gl.NVMMADistributedLayout(
                [f["versionMajor"], 0], f["warpsPerCTA"], f["instrShape"], cluster
            )
        case "amd_mfma":
            return AMDMFMALayout(3, f["instrShape"], f["isTransposed"], f["warpsPerCTA"])
        case "dot_op":
            return gl.DotOperandLayout(f["opIdx"], gluon(*f["parent"]), f["kWidth"])
        case "slice":
            return gl.SliceLayout(f["dim"], gluon(*f["parent"]))
        case "swizzled_shared":
            return gl.SwizzledSharedLayout(
                f["vec"], f["perPhase"], f["maxPhase"], f["order"], cluster
            )
        case "nvmma_shared":
            return gl.NVMMASharedLayout(
                f["swizzlingByteWidth"], f["elementBitWidth"], f["rank"], f["transposed"]
            )
    return TensorMemoryLayout((f["blockM"], f["blockN"]), f["colStride"])


context = ir.context()
ir.load_dialects(context)
builder = gluon_ir.GluonOpBuilder(context)
for line in sys.stdin:
    encoding, shape = json.loads(line)
    linear = builder.to_linear_layout(gluon(*encoding)._to_ir(builder), shape)
    bases = {
        name: getattr(linear, field) for field, name in NAMES.items() if hasattr(linear, field)
    }
    print(json.dumps(bases), flush=True)
os._exit(0)  # its bindings complain of leaks at an orderly exit
