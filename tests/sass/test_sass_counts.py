"""What a kernel executes and moves, and the path that it takes on data that is not known."""

import numpy as np
import pytest
from sass_support import assumptions, cubin, launch, on_each_gpu, op_counts, source, unknown

import gpusim
from gpusim.frontends.sass.launch import kernel_in
from gpusim.frontends.sass.listing import disassemble

INSTRUCTIONS = "smsp__inst_executed.sum"
LOADED = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"
STORED = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"
ACCESSES = ["ld.b16", "ld.b32", "ld.b64", "ld.b128", "st.b64", "st.b128", "ldmatrix.x4"]


def run(name, *arguments, **shapes):
    return launch(cubin(source("counts"), "h100"), name, "h100", *arguments, **shapes)


def opcodes(name):
    code = cubin(source("counts"), "h100")
    return [i.opcode for i in disassemble(code, kernel_in(code, name)).instructions]


def test_straight_code_and_its_sectors():
    warps = 3 * 2
    length = opcodes("strided").index("EXIT") + 1
    for stride, sectors in ((0, 1), (1, 4), (2, 8), (9, 32)):
        counters = run("strided", unknown(8192), unknown(768), stride, grid=3, block=64).counters
        assert counters[INSTRUCTIONS] == warps * length
        assert counters[LOADED] == warps * sectors
        assert counters[STORED] == warps * 4


def test_each_trip_of_a_loop_counts():
    few, many = (run("looping", unknown(128), x).counters[INSTRUCTIONS] for x in (1, 101))
    assert many - few == 100 * len(["FFMA", "add", "compare", "branch"])


@pytest.mark.parametrize("instruction", ACCESSES)
def test_bank_conflicts_equal_the_rule(instruction):
    is_matrix = "matrix" in instruction
    size = 16 if is_matrix else int(instruction[4:]) // 8
    random = np.random.default_rng(2)
    warps = []
    for units in (2, 8, 64, 256) * 8:
        offsets = random.integers(0, units, 32) * size
        offsets = offsets[np.arange(32) & ~random.integers(0, 3)]  # Neighbours may share a word.
        is_idle = random.random(32) < (0 if is_matrix else random.choice([0, 0.3, 0.8]))
        warps.append(np.where(is_idle, -1, offsets))
    costs = [
        gpusim.bank_conflicts("h100", instruction, [None if x < 0 else x for x in warp.tolist()])
        for warp in warps
    ]
    which = ACCESSES.index(instruction)
    offsets = np.array(warps, np.int32)
    result = run("banks", offsets, unknown(4096), which, block=1024, smem_bytes=4096)
    assert sum(op_counts(result, "wavefronts")) == sum(cost.wavefronts for cost in costs)
    assert sum(op_counts(result, "conflicts")) == sum(cost.conflicts for cost in costs)


@pytest.mark.parametrize("name", ["divide", "sine", "if_greater"])
def test_unknown_data_takes_the_path_of_ordinary_data(name):
    guessed = run(name, unknown(256))
    ordinary = run(name, np.repeat(np.float32([1.5, 0.7]), 32))
    assert assumptions(guessed)
    assert not assumptions(ordinary)
    assert guessed.counters[INSTRUCTIONS] == ordinary.counters[INSTRUCTIONS]
    assert guessed.counters[STORED] == 4


def test_rare_data_takes_the_slow_path():
    slow = run("sine", np.full(32, 1e9, np.float32))
    assert slow.counters[INSTRUCTIONS] > 2 * run("sine", unknown(128)).counters[INSTRUCTIONS]


@on_each_gpu
def test_library_arithmetic_runs_to_its_end(gpu):
    result = launch(cubin(source("library"), gpu), "library", gpu, *[unknown(512)] * 4)
    assert result.counters[STORED] == 8 + 4 + 4 + 8
    # The last product is sparse, and counts as its dense half.
    assert result.flops == 2 * (8 * 8 * 4 + 16 * 8 * 8 + 16 * 8 * 16)


def test_an_unknown_opcode_is_refused_by_name_and_address():
    address = 16 * opcodes("texture").index("TLD")
    with pytest.raises(
        gpusim.GpusimError, match=f"opcode TLD is not supported.* at {address:#06x}"
    ):
        run("texture", unknown(8), unknown(128))
