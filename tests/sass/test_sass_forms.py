"""Instructions that ptxas emits too rarely for a small kernel to have them."""

from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.opcodes import meaning_of


def results_of(opcode, *operands):
    return meaning_of(Instruction(0, "", "", "", opcode, [], [*operands], 1, None, None, 0)).results


def test_the_return_address_register_can_hold_a_value():
    ((kept_in, kept),) = results_of("RPCMOV", "Rpc.LO", "R3")
    assert kept == "R3"
    assert results_of("RPCMOV", "R5", "Rpc.LO") == [("R5", kept_in)]
    assert results_of("RPCMOV", "R5", "Rpc.HI") != [("R5", kept_in)]
