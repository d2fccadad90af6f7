"""What a search by rollouts varies."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.policies.policy import Policy


@dataclass(frozen=True)
class Searched:
    """A policy's `free` parameters, and then the lower triangle of the noise's root if `learned`.

    `units` holds a typical size for each free parameter. With `by_input`, they are the rows of K,
    or of `[K u0]`, in order.
    """

    policy: Policy
    free: IntArray
    units: Array
    root: Array
    learned: bool = False
    entropy: float = 0.0
    by_input: bool = False

    @property
    def factored(self) -> bool:
        """Whether the metric is a Kronecker product, of the inputs' part and the signals'."""
        return self.by_input and not self.learned

    @cached_property
    def input_factors(self) -> tuple[Array, Array]:
        """The noise's root and its inverse covariance if the metric is factored; otherwise 1."""
        root = self.root if self.factored else np.ones((1, 1))
        return root, np.asarray(np.linalg.inv(root @ root.T), np.float64)

    @cached_property
    def places(self) -> tuple[IntArray, IntArray]:
        """Each free parameter's row and column in `[K u0]`, if there is no hidden layer."""
        _, m, d = self.policy.form[:3]
        gain = self.free < m * d
        return np.where(gain, self.free // d, self.free - m * d), np.where(gain, self.free % d, d)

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

    def damped(self, gram: Array) -> Array:
        """Keep each parameter's move in proportion to its unit. A network's are far from linear."""
        return gram + self._damping

    @cached_property
    def _damping(self) -> Array:
        damping = self.units**-2.0 * (0.02 if self.policy.form.hidden else 1e-6)
        if self.factored:
            return np.diag(damping[: len(damping) // len(self.root)] * (self.root[0] ** 2).sum())
        return np.diag(np.pad(damping, (0, len(self.start()) - len(damping))))
