"""The algebra of integer terms and their ranges."""
