"""Checks of a finished design and diagnosis of a failed one."""
