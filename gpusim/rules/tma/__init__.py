"""The TMA engine's descriptors: what is legal, and where each byte goes."""
