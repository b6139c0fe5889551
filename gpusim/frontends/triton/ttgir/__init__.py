"""TTGIR in memory: its ops, its types and their layouts."""
