"""The structures that a controller can be given."""
