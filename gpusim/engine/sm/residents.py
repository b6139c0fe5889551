"""What is on the GPU at one moment: launches, their CTAs on SMs, and those CTAs' teams."""

import enum

from gpusim.arch import Arch, schema
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled
from gpusim.engine.core.state import PerCta, PerSm, PerTeam, Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.loading import LaunchShape

NOBODY = -1
"""Stands for no team, no CTA or no SM."""


class Launch(LaunchShape):
    serial: int
    """Tells it from the earlier launches that used the same row."""
    tally_offset: int
    """Added to an instruction's number, this gives its row of the tallies."""
    started: int
    running: int
    """The CTAs that have started so far, and those of them that have not ended."""
    following: int
    """The next launch that waits for SMs, as its row plus one."""
    last_write: int
    """When its last write to global memory is acknowledged."""
    warp_time: int
    """The time for which its warps have been resident, summed over them."""
    longest_life: int
    """The longest that one of its CTAs has had its place."""
    held_time: int
    """The time for which its CTAs have had their places, summed over those that have ended."""
    most_running: int


class Sm:
    """An SM, and what its resident CTAs take of it."""

    gpc: int
    ctas: int
    teams: int
    warps: int
    registers: int
    smem_bytes: int
    active_since: int
    active_time: int


class Cta:
    live_warps: int
    """Zero means that the slot is free."""
    launch: int
    sm: int
    index: int
    """Its number in the grid."""
    serial: int
    """Tells it from the earlier CTAs that used the same slot."""
    first_team: int
    placed: int
    started: int


class TeamState(enum.IntEnum):
    """The states above RUNNING say what a team waits for."""

    FREE = 0
    EXITED = enum.auto()
    RUNNING = enum.auto()
    AT_PORT = enum.auto()
    AT_QUEUE = enum.auto()
    AT_SCOREBOARD = enum.auto()
    AT_MBARRIER = enum.auto()
    AT_SYNC = enum.auto()
    AT_CLUSTER = enum.auto()
    AT_TMEM = enum.auto()


class Team:
    state: TeamState
    pc: int
    time: int
    """The time that the team has reached, which may be ahead of the clock."""
    since: int
    """When its current instruction began."""
    streamed: int
    """When its loads from shared memory have all arrived."""
    cta: int
    sm: int
    gpc: int
    warps: int
    number: int
    first_register: int
    tally_offset: int
    next_team: int
    """The teams of a CTA form a list."""
    waits_on: int
    """The mbarrier or the named barrier at which it waits."""
    waits_for: int
    """The warps that meet at that named barrier, or 0 for all."""
    watched: bool
    """Whether the timeline shows it."""


class Residents:
    sm: schema.Sm
    launches: Rows[Launch]
    sms: PerSm[Sm]
    ctas: PerCta[Cta]
    teams: PerTeam[Team]


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    storage.set("sms", gpc=[gpc for gpc, size in enumerate(arch.gpc_sizes) for _ in range(size)])


@compiled
def occupy(sm: Sm, launch: Launch, change: int, now: int) -> None:
    """Add a CTA of the launch to an SM if `change` is 1, or take one off if it is -1."""
    if sm.ctas == 0:
        sm.active_since = now
    sm.ctas += change
    sm.teams += change * launch.members
    sm.warps += change * launch.warps
    sm.registers += change * launch.registers
    sm.smem_bytes += change * launch.smem_bytes
    if sm.ctas == 0:
        sm.active_time += now - sm.active_since


def active_time(storage: Storage, now: int) -> int:
    """Return the time for which SMs have held a CTA so far, summed over them."""
    sms = storage["sms"]
    still_active = sms["ctas"] > 0
    return int(sms["active_time"].sum() + (now - sms["active_since"][still_active]).sum())
