"""Turns a Trace into priced instructions, once, before it runs."""
