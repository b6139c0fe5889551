"""Exact, timeless hardware rules."""
