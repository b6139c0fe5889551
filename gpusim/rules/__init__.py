"""Rules of the hardware that hold exactly and need no simulation of time."""
