"""Fast mode, which follows only some cache lines and leaves out the middle of long loops.

These names are all that the chip knows of it, and the packages beneath know nothing of it.

- `Shortener` is the Python side. It decides what to leave out, and scales the results back up.
- `Fast` is the state of the compiled side. Until a Shortener sets it, the functions below leave
  nothing out, so one compiled engine serves both modes.
- `serve_burst` takes each burst to the memory system, `count_trip` hears of each jump back, and
  `count_time` of each tick. `survey` looks at a launch before it runs.
"""

from gpusim.engine.fast.sampling import Sampling, serve_burst
from gpusim.engine.fast.shortening import Shortener
from gpusim.engine.fast.skipping import Skipping, count_time, count_trip
from gpusim.engine.fast.surveying import Surveying, survey

__all__ = ["Fast", "Shortener", "count_time", "count_trip", "serve_burst", "survey"]


class Fast(Sampling, Surveying, Skipping):
    pass
