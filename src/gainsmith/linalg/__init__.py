"""Compiled matrix primitives and Lyapunov solvers."""
