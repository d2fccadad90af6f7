"""The `gainsmith` command."""
