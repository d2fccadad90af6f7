"""The definite cost that a structured search anneals on, and the random gains that it suggests."""

import numpy as np

from gainsmith.arrays import Array
from gainsmith.exact.structured import Loops, Term
from gainsmith.linalg.definite import inverse_root
from gainsmith.problem.system import System

_START_SIZES = (1.0, 0.1, 10.0, 0.01, 100.0, 3.0, 0.3, 30.0)
_EMPHASIS = 1.5  # The standard deviation of a random weight's logarithm.


def is_definite(system: System) -> bool:
    """Return whether the cost weighs and excites everything, and so is infinite at the boundary."""
    n = system.sizes[0]
    for matrices in (system.weight, system.moment[:, :n, :n]):
        alike = len(matrices) == 1 or (matrices == matrices[0]).all()
        if any(inverse_root(matrix) is None for matrix in (matrices[:1] if alike else matrices)):
            return False
    return True


def padded(system: System, loops: Loops) -> Term:
    """Return a diagonal, definite cost of about the true one's size, in balanced units."""
    (n, m, _), square = system.sizes, loops.scale**2
    weights = np.abs(system.weight.diagonal(0, 1, 2)).mean(0)
    moments = system.moment.diagonal(0, 1, 2).mean(0)
    Q = weights[:n] + (np.mean(weights[:n] / square) or 1.0) * square
    kicks = moments[:n] + (np.mean(moments[:n] * square) or 1.0) / square
    speed = np.sqrt(np.mean(loops.drift**2 * square[:, None] / square) * n) or 1.0
    reach = Q @ np.mean(system.B**2, axis=0) / speed**2
    R = np.where(weights[n:] > 0.0, weights[n:], 0.1 * reach + (reach == 0.0))
    weight, moment = np.zeros(system.weight.shape), np.zeros(system.moment.shape)
    weight[:, range(n + m), range(n + m)] = np.concatenate([Q, R])
    moment[:, range(n), range(n)] = kicks
    return Term(weight, moment, 0.0 * system.direct)


def reweighted(term: Term, rng: np.random.Generator) -> Term:
    """Return a cost with random emphasis. Annealing soon forgets its start, but not this."""
    a, b = (np.exp(_EMPHASIS * rng.normal(size=x.shape[1])) for x in (term.weight, term.moment))
    return Term(term.weight * np.outer(a, a), term.moment * np.outer(b, b), 0.0 * term.direct)


def random_gain(system: System, term: Term, rng: np.random.Generator, index: int) -> Array:
    """Return a random gain. Successive indices range over four orders of magnitude."""
    n, C = system.sizes[0], system.C[0]
    weight, initial = term.weight[0], term.moment[0, :n, :n]
    seen = np.sum(C @ initial * C, axis=1)
    # At this size an input costs about as much as a state.
    unit = (
        np.vdot(weight[:n, :n], initial) / n / np.outer(weight.diagonal()[n:], seen + (seen == 0))
    )
    return _START_SIZES[index % len(_START_SIZES)] * rng.normal(size=unit.shape) * np.sqrt(unit)
