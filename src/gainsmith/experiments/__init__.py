"""The papers' experiments, as thin users of the public library."""
