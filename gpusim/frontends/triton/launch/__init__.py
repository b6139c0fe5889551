"""A user's launch: its arguments, and the compiled kernel that they select."""
