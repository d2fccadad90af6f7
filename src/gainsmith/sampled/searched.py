"""What a search by rollouts varies."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.policies.policy import Policy


@dataclass(frozen=True)
class Searched:
    """A policy's `free` parameters, and then the lower triangle of the noise's root if `learned`.

    `units` holds a typical size for each free parameter.
    """

    policy: Policy
    free: IntArray
    units: Array
    root: Array
    learned: bool = False
    entropy: float = 0.0

    def start(self) -> Array:
        """Return the parameters of the policy as it stands."""
        own = self.root[np.tril_indices(len(self.root))] if self.learned else np.zeros(0)
        return np.append(self.policy.parameters[self.free], own)

    def unpack(self, parameters: Array) -> tuple[Policy, Array]:
        """Return the policy and the noise's root."""
        values, root = self.policy.parameters.copy(), self.root.copy()
        values[self.free] = parameters[: len(self.free)]
        if self.learned:
            root[np.tril_indices(len(root))] = parameters[len(self.free) :]
        covariance = None if self.policy.covariance is None else root @ root.T
        return replace(self.policy, parameters=values, covariance=covariance), root

    def bonus(self, root: Array) -> float:
        """Return what the entropy takes off each step's cost."""
        spread = float(np.log(np.abs(root.diagonal())).sum())
        return self.entropy * (spread + 0.5 * len(root) * math.log(math.tau * math.e))

    def damped(self, metric: Array) -> Array:
        """Keep each parameter's move in proportion to its unit. A network's are far from linear."""
        damping = np.zeros(len(metric))
        damping[: len(self.free)] = self.units**-2.0
        return metric + np.diag(damping * (0.02 if self.policy.form.hidden else 1e-6))
