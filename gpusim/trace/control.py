"""The part of the builder for control flow: roles, loops, branches and variables."""

import contextlib
from collections.abc import Callable, Iterator

from gpusim.support.diagnostics import InputError
from gpusim.trace import ops
from gpusim.trace.emitter import Label
from gpusim.trace.recorder import Recorder, caller
from gpusim.trace.values import Int, Value, Variable, combine, constant, current


class ControlFlow:
    """The builder's roles, loops, branches and variables."""

    def __init__(self, warps: int) -> None:
        self._recorder = Recorder()
        self._default_warps = warps
        self._roles: dict[str, tuple[int, int, int | None]] = {}
        """Each role's warps, the warps in its teams, and its registers."""
        self._last_when: Label | None = None
        self._unentered: list[str] = []
        """An error for each `range` and `when` that was called and has not been entered yet."""

    @contextlib.contextmanager
    def role(
        self, name: str, warps: int, team: int | None = None, registers: int | None = None
    ) -> Iterator[None]:
        """Enclose code for warps of their own: `with k.role("producer", warps=1):`.

        Code outside any role is run by every role. A role may be entered again, with the same
        arguments. Roles get their warps in the order in which they are first entered.

        Args:
            name: The role's name in results and findings.
            warps: The number of its warps.
            team: The warps that act together. By default all of them form one team.
            registers: The registers that each of its threads asks for with setmaxnreg.

        Raises:
            InputError: If it lies inside another role, or had other arguments before.
        """
        shape = (constant(warps), constant(warps if team is None else team), registers)
        if self._recorder.role is not None:
            raise InputError(f"role {name!r} lies inside role {self._recorder.role!r}")
        if self._roles.setdefault(name, shape) != shape:
            raise InputError(f"role {name!r} was given other warps or registers before")
        self._recorder.role = name
        with self._recorder.block():
            yield
        self._recorder.role = None

    @property
    def team_warps(self) -> int:
        """The number of warps in a team of the current role."""
        role = self._recorder.role
        return self._default_warps if role is None else self._roles[role][1]

    @property
    def team_id(self) -> Value:
        """The index of this team among those of its role."""
        return Value(self._recorder, ops.TEAM)

    @property
    def warp_id(self) -> Value:
        """The index of this warp in its role. It raises InputError unless the role has `team=1`."""
        if self.team_warps != 1:
            raise InputError("warp_id needs a role with team=1; larger teams have team_id")
        return self.team_id

    def var(self, initial: Int = 0) -> Variable:
        """Return a variable: a value that is carried through loops and branches.

        It starts as `initial`. Change it with `.set(...)`, or with `+=` and its like. A plain
        Python assignment is not carried.
        """
        variable = Variable(self._recorder, self._recorder.new_register())
        variable.set(initial)
        return variable

    def range(self, start: Int, stop: Int | None = None, step: Int = 1) -> Iterator[Value]:
        """Make a loop of the kernel: `for i in k.range(start, stop, step):`.

        The arguments are those of Python's `range`, and may be traced; a traced `step` must be
        positive. The body runs once in Python, with a traced index, and must not use `break` or
        `return`.

        Raises:
            InputError: If `step` is 0.
        """
        self._unentered.append(f"the k.range at {caller()} is in no `for` statement")
        if stop is None:
            stop = start
            start = 0
        return self._loop(start, current(stop), current(step))

    def _loop(self, start: Int, stop: Int, step: Int) -> Iterator[Value]:
        self._unentered.pop()
        if not isinstance(step, Value) and step == 0:
            raise InputError("a loop's step cannot be 0")
        down = not isinstance(step, Value) and step < 0
        recorder = self._recorder
        top = Label()
        done = Label()
        index = Value(recorder, self.var(start).register)
        recorder.jump(done, unless=combine("<", stop, start) if down else combine("<", start, stop))
        recorder.place(top)
        with recorder.block():
            yield index
            recorder.arith("+", index, step, index.register)
            recorder.jump(top, unless=index <= stop if down else index >= stop)
        recorder.place(done)

    @contextlib.contextmanager
    def while_(self, condition: Callable[[], Int]) -> Iterator[None]:
        """Enclose code that repeats while a condition holds: `with k.while_(lambda: i < n):`.

        Args:
            condition: A function that computes the condition, which is tested before each trip.

        Raises:
            InputError: If the body neither changes a `k.var` nor exits, and so could never end.
        """
        top = Label()
        self._recorder.place(top)
        with self.when(condition()):
            yield
            self._recorder.jump(top)
        if not self._recorder.can_end_since(top):
            raise InputError(
                f"the k.while_ at {caller()} can never end: its body changes no k.var "
                "(write i.set(i + 1) or i += 1, not i = i + 1)"
            )
        self._last_when = None

    def when(self, condition: Int) -> contextlib.AbstractContextManager[None]:
        """Enclose code that runs only if `condition` is not 0: `with k.when(i < n):`."""
        self._unentered.append(f"the k.when at {caller()} needs `with`, not `if`")
        return self._branch(condition)

    @contextlib.contextmanager
    def _branch(self, condition: Int) -> Iterator[None]:
        self._unentered.pop()
        with self._recorder.branch(condition) as end:
            yield
        self._last_when = end

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """Enclose the `else` of the `k.when` block just before: `with k.otherwise():`.

        Raises:
            InputError: If it does not follow such a block directly.
        """
        recorder = self._recorder
        skipped = self._last_when
        done = Label()
        if skipped is None or not recorder.take_back(skipped):
            raise InputError("k.otherwise must follow a k.when block directly")
        recorder.jump(done)
        recorder.place(skipped)
        with recorder.block():
            yield
        recorder.place(done)

    def exit(self, when: Int = 1) -> None:
        """End this team's program if `when` is not 0, as an early `return` would."""
        self._recorder.jump(self._recorder.exit, unless=combine("==", when, 0))

    def _require_entered(self) -> None:
        if self._unentered:
            raise InputError(self._unentered[0])
