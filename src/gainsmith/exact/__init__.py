"""Objectives computed from a model, and the solvers built on them."""
