"""One package for each input language."""
