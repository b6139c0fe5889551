"""The folder that a recorded program finds first on its path."""
