"""Writes the Trace of an analysed kernel."""
