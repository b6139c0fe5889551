"""Fast mode, which follows only some cache lines and leaves out work that repeats.

These names are all that the chip knows of it, and the packages beneath know nothing of it.

- `Shortener` is the Python side. It decides what to leave out, and scales the results back up.
- `Fast` is the state of the compiled side. Until a Shortener sets it, the functions below leave
  nothing out, so one compiled engine serves both modes.
- `serve_burst` takes each burst to the memory system, `count_trip` hears of each jump back, and
  `count_time` of each tick. `place_in_grid` says which CTA starts next. `survey` looks
  at a launch before it runs.
"""

from gpusim.engine.fast.sampling import Sampling, serve_burst
from gpusim.engine.fast.shortening import Shortener
from gpusim.engine.fast.skipping import count_time, count_trip, place_in_grid
from gpusim.engine.fast.surveying import Surveying, survey

__all__ = [
    "Fast",
    "Shortener",
    "count_time",
    "count_trip",
    "place_in_grid",
    "serve_burst",
    "survey",
]


class Fast(Sampling, Surveying):
    pass
