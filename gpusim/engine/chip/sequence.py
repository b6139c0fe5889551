"""Runs a program's launches in order through one memory system, and each repeat only once.

A launch repeats an earlier one if it has the same code, follows the same code, and finds about as
much of each tensor in the cache. Repeats are skipped. Before the next launch that does run, the
last of those that were skipped run after all, to leave in the cache what they would have left.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.chip.method import Method
from gpusim.engine.chip.recency import Recency, Use, uses_of
from gpusim.engine.chip.sparing_device import SparingDevice
from gpusim.kernels.programs.unmodelled import Span, Unmodelled
from gpusim.results import LaunchRecord, Result, Shortcuts
from gpusim.results.program import Placed, ProgramResult
from gpusim.rules.tensor_cores import flops_per_cycle
from gpusim.support.diagnostics import GpusimError
from gpusim.support.progress import BRIEF_SECONDS, progress_bar
from gpusim.trace import Workload
from gpusim.trace.program import Code, Schedule, Site
from gpusim.trace.workload import Plan

LONG_US = 500
LONG_IN_FAST_MODE_US = 20
"""A launch that is longer runs only once. A stand-in that must be, runs alone in fast mode."""
_REPLAYED_US = 60
"""Of a skipped launch that is longer, only the ends of its tensors are touched."""


def run_program(how: Method, name: str, plan: Schedule) -> ProgramResult:
    sites = plan.sites
    rounds = 2 if how.cache == "warm" else 1
    runner = _Runner(replace(how, arch=queued(how.arch), cache="cold"))
    placed: list[Placed] = []
    with progress_bar(f"simulating the launches of {name}", delay=BRIEF_SECONDS) as advance:
        try:
            for site in [*sites] * rounds:
                placed.append(runner.run(site))
                advance(len(placed), rounds * len(sites))
        finally:
            runner.release()
    return ProgramResult.of(name, plan, how.arch, how.cache, placed[len(placed) - len(sites) :])


def queued(arch: Arch) -> Arch:
    """Return the GPU with the overhead of a launch that waits in a queue behind another."""
    launch = arch.launch.model_copy(update={"start_ns": arch.launch.queued_ns, "end_ns": 0})
    return arch.model_copy(update={"launch": launch})


class _Runner:
    def __init__(self, how: Method) -> None:
        self._how = how
        self._recency = Recency(how.arch)
        self._device: SparingDevice | None = None
        self._known: dict[Hashable, tuple[Code, Result]] = {}
        self._plans: dict[Code, Plan] = {}
        """The form in which each code runs."""
        self._replaced: dict[Code, Code] = {}
        self._long: dict[Code, Result] = {}
        """The launches that are so long that what they find in the cache hardly matters."""
        self._skipped: list[tuple[Site, Result]] = []
        """The launches since the last one that ran on the device."""
        self._previous: Code | None = None

    def run(self, site: Site) -> Placed:
        key = (site.code, self._previous, self._recency.signature(site))
        self._previous = site.code
        if key in self._known:
            code, result = self._known[key]
            self._skipped.append((replace(site, code=code), result))
        else:
            code, result = self._known[key] = self._first_run(site)
        site = replace(site, code=code)
        self._recency.touch(uses_of(site, result._launches[0]))
        return Placed(site, result)

    def release(self) -> None:
        if self._device:
            self._device._release()
        self._device = None

    def _first_run(self, site: Site) -> tuple[Code, Result]:
        """Run a launch. If it fails, fall back on its TTGIR, and then on its tensors' bytes."""
        code = self._replaced.get(site.code, site.code)
        placed = replace(site, code=code)
        try:
            if code not in self._long and self._is_sampled(code):
                work = Workload(code.plan.traces[0].name, lambda _: code.plan)
                self._long[code] = replace(self._how, fast=True).run(work)
            if code in self._long:
                self._skipped.append((placed, self._long[code]))
                return code, self._long[code]
            self._catch_up()
            result = self._launch(self._plan(code), placed)
            if result.time_us > LONG_US and not self._how.every_cta:
                self._long[code] = result
            return code, result
        except GpusimError as error:
            self.release()
            plan = self._plans.get(code)
            if plan and plan.traces[0].machine_code:
                self._plans[code] = code.plan.despite(error, self._how.arch)
            elif code.fallback:
                self._replaced[site.code] = replace(code.fallback, reason=str(error))
            else:
                raise
            return self._first_run(site)

    def _plan(self, code: Code) -> Plan:
        if code not in self._plans:
            timing = self._how.timing_asked if code.origin == "compiled" else "auto"
            self._plans[code] = code.plan.timed(self._how.arch, timing)
        return self._plans[code]

    def _is_sampled(self, code: Code) -> bool:
        how = self._how
        arch = how.arch
        if code.origin == "compiled":
            return how.fast
        if how.every_cta or not (useful := code.plan.useful):
            return False
        flops_per_us = flops_per_cycle(arch, "bf16") * arch.sm.count * arch.clock.max_mhz
        bytes_per_us = arch.hbm.peak_bytes_per_second / 1e6
        least_us = max(useful.flops / flops_per_us, useful.bytes / bytes_per_us)
        return least_us > (LONG_IN_FAST_MODE_US if how.fast else LONG_US)

    def _launch(self, plan: Plan, site: Site) -> Result:
        how = self._how
        if self._device is None:
            self._device = SparingDevice(
                how.arch,
                stepping=how.stepping,
                burst=how.burst,
                max_trips=how.max_trips,
                timeline=True,
            )
            self._device.most_events = 1 << 62 if how.every_cta else how.most_events
        device = self._device
        device.left_out = 0.0
        placed = replace(plan, traces=[plan.traces[0].at(site.addresses)])
        work = Workload(placed.traces[0].name, lambda _: placed)
        result: Result = device.env.run(device.stream().launch(work))  # type: ignore[assignment]
        shortcuts = Shortcuts(1, 0.0, device.left_out) if device.left_out else None
        return replace(result, _launches=[_own_writes(*result._launches)], shortcuts=shortcuts)

    def _catch_up(self) -> None:
        """Run as many of the last launches that were skipped as it takes to fill the cache."""
        room = self._recency.capacity
        due: list[tuple[Site, Result, list[Use]]] = []
        while self._skipped and room > 0:
            site, result = self._skipped.pop()
            due.append((site, result, uses_of(site, result._launches[0])))
            room -= sum(use.touched_bytes for use in due[-1][2])
        self._skipped.clear()
        for site, result, uses in reversed(due):
            if result.time_us < _REPLAYED_US and site.code not in self._long:
                self._launch(self._plan(site.code), site)
            else:
                self._touch_ends(site, uses)

    def _touch_ends(self, site: Site, uses: Sequence[Use]) -> None:
        """Touch the same last share of each tensor, which together fill the cache."""
        share = min(self._recency.capacity / max(sum(use.touched_bytes for use in uses), 1), 1)
        spans = []
        addresses = {}
        for use in uses:
            size = round(use.touched_bytes * share)
            spans.append(Span(name=use.name, size_bytes=size, is_written=use.is_written))
            addresses[use.name] = (use.end - size) // LINE_BYTES * LINE_BYTES
        spans.sort(key=lambda span: span.is_written)
        plan = Unmodelled(name="ends", reason="", spans=tuple(spans)).plan(self._how.arch)
        self._launch(plan, replace(site, addresses=addresses))


def _own_writes(record: LaunchRecord) -> LaunchRecord:
    """Share the write-backs out among the launch's own outputs, whoever wrote the lines."""
    stored: Counter[str] = Counter()
    for op in record.ops:
        stored[op.tensor or ""] += round(op.counts["l2_writes"])
    share = sum(record.written_sectors.values()) / max(stored.total(), 1)
    return replace(record, written_sectors={name: round(x * share) for name, x in stored.items()})
