"""The ops of a trace: an integer register machine around tile-sized ops.

The warps of a team share out each tile op, and elect one thread for the single-thread ops (TMA,
mbarrier arrivals). Registers are named by strings and hold one value for the whole team.

Each family of ops has a module, which exports its ops and their union. A tile op declares its
`Traits` once (see `base`), and the passes ask `traits(op)` instead of asking for its class.
"""

# ruff: noqa: F403
from gpusim.trace.ops.accesses import *
from gpusim.trace.ops.barriers import *
from gpusim.trace.ops.compute import *
from gpusim.trace.ops.copies import *
from gpusim.trace.ops.machine import *
from gpusim.trace.ops.machine_tmem import *
from gpusim.trace.ops.places import *
from gpusim.trace.ops.products import *
from gpusim.trace.ops.queues import *
from gpusim.trace.ops.scalar import *
from gpusim.trace.ops.union import *
