"""The discrete-event model, which says how long a Trace takes on an Arch.

Each package imports only from those before it: `core`, `program`, `memory`, `sm`, `warps`,
`fast`, `chip`.
"""

from gpusim.engine.chip.compiling import compile_engine
from gpusim.engine.chip.device import Device, Stream
from gpusim.engine.chip.evaluation import stored_values
from gpusim.engine.chip.method import TooSlowError
from gpusim.engine.chip.simulation import Simulation, simulate

__all__ = [
    "Device",
    "Simulation",
    "Stream",
    "TooSlowError",
    "compile_engine",
    "simulate",
    "stored_values",
]
