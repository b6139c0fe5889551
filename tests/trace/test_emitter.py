"""The emitter on its own, as a front end uses it."""

from gpusim import symbolic
from gpusim.trace import ops
from gpusim.trace.emitter import Emitter, Label
from gpusim.trace.term_emitter import TermEmitter


def kinds(program):
    return [op.op for op in program]


def test_each_role_gets_its_own_jump_targets():
    emitter = Emitter()
    end = Label()
    emitter.jump(end)
    emitter.role = "producer"
    emitter.emit(ops.Fence)
    emitter.role = None
    emitter.place(end)
    emitter.jump(emitter.exit)
    assert [op.to for op in emitter.program("producer") if op.op == "jump"] == [2, 3]
    assert [op.to for op in emitter.program("consumer")] == [1, 2]


def test_a_wait_inside_a_branch_does_not_count_after_it():
    emitter = Emitter()
    with emitter.branch("flag"):
        emitter.wait_for("token")
        emitter.wait_for("token")
    emitter.wait_for("token")
    assert kinds(emitter.program()) == ["jump", "await", "await"]


def test_simultaneous_moves_can_swap_two_registers():
    emitter = Emitter()
    emitter.move_all([("a", "b"), ("b", "a")])
    registers = {"a": 1, "b": 2}
    for op in emitter.program():
        registers[op.target] = registers[op.a] + op.b
    assert (registers["a"], registers["b"]) == (2, 1)


def test_a_term_is_computed_once_in_each_block_that_cannot_see_it():
    emitter = TermEmitter(len)
    block = symbolic.register(0, 99, "block_x")
    with emitter.when(symbolic.register(0, 1, "team")):
        inside = emitter.operand(block * 3)
        assert emitter.operand(block * 3) == inside
    assert emitter.operand(block * 3) != inside
    assert kinds(emitter.program()) == ["jump", "arith", "arith"]


def test_only_what_varies_with_the_row_runs_for_each_row():
    emitter = TermEmitter(len)
    start = symbolic.register(0, 99, "block_x") * 3 + symbolic.axis("row", 8)
    for _ in range(2):
        _, per_row = emitter.per_row(start)
        assert [(op.operator, op.b) for op in per_row] == [("+", ops.ROW)]
    assert [(op.operator, op.b) for op in emitter.program()] == [("*", 3)]
