"""Questions that take several runs: sweeps, tuning, sensitivity and differences."""
