"""Agazzi and Chen's results on the discounted regulator, as functions."""

from gainsmith.api.bounds import (
    Contraction,
    Domination,
    StageBound,
    StepBound,
    contraction,
    cost_difference,
    gradient_domination,
    theorem1,
    theorem2,
    theorem3,
)
from gainsmith.exact.two_features import noisy_tanh, trap, trap_feature

__all__ = [
    "Contraction",
    "Domination",
    "StageBound",
    "StepBound",
    "contraction",
    "cost_difference",
    "gradient_domination",
    "noisy_tanh",
    "theorem1",
    "theorem2",
    "theorem3",
    "trap",
    "trap_feature",
]
