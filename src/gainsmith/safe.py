"""Safe step sizes and sample sizes, after Pirotta, Restelli and Bascetta and later work."""

from gainsmith.api.safe_inputs import Estimate, estimate
from gainsmith.optim.guarantees import Setting, bernstein_error, bernstein_size, chebyshev_size
from gainsmith.optim.safe import (
    COORDINATE_ACCURACY,
    Constant,
    Coordinate,
    Corollary44,
    Corollary51,
    Cubic,
    Proposal,
    Slope,
    Smoothness,
    Theorem52,
    Tightest,
    cubic_step,
)
from gainsmith.sampled.benchmark import Benchmark

__all__ = [
    "COORDINATE_ACCURACY",
    "Benchmark",
    "Constant",
    "Coordinate",
    "Corollary44",
    "Corollary51",
    "Cubic",
    "Estimate",
    "Proposal",
    "Setting",
    "Slope",
    "Smoothness",
    "Theorem52",
    "Tightest",
    "bernstein_error",
    "bernstein_size",
    "chebyshev_size",
    "cubic_step",
    "estimate",
]
