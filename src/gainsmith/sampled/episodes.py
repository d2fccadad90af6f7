"""A batch of episodes: what is asked of a simulator, and what comes back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gainsmith.arrays import Array, BoolArray, IntArray
from gainsmith.policies.act import layers_of
from gainsmith.policies.policy import Policy
from gainsmith.sampled.stepping import CAP, ENDING, ESCAPED, LENGTH, TERMINATED, Rules


class Guard(NamedTuple):
    """Ends an episode once `|root @ signals|^2` is above 1 or below `floor`."""

    root: Array
    floor: float = 0.0


NO_GUARD = Guard(np.zeros((0, 0)))


@dataclass(eq=False)
class Episodes:
    """Episodes of one policy, or of one variant of its parameters each.

    `board` and `status` are as in `stepping.py`. The other arrays have an axis for the episode and
    then one for time, and are zero past an episode's end.
    """

    policy: Policy
    parameters: Array
    guard: Guard
    board: Array
    status: IntArray
    horizon: int
    ends_at_goal: bool = False
    first: int = 0
    """The place of the first episode in its batch, which decides its seed."""
    resets: int = 0
    idle_steps: int = 0
    """Taken by a vector environment's finished members while they wait for the rest."""

    def __len__(self) -> int:
        return len(self.status)

    def rules(self) -> Rules:
        """Return the policy and the guard, for compiled code."""
        policy, (root, floor) = self.policy, self.guard
        layers = layers_of(policy.form, np.ascontiguousarray(self.parameters.T))
        work = np.empty((max(policy.form.hidden, len(root), 1), len(self)))
        guard = np.ascontiguousarray(root), float(floor)
        return policy.form[:], layers, policy.centre, policy.limits, guard, work

    def part(self, share: slice) -> "Episodes":
        """Return a copy of some episodes, to be played apart."""
        return replace(
            self,
            parameters=self.parameters[share if len(self.parameters) > 1 else slice(None)],
            board=self.board[..., share].copy(),
            status=self.status[share].copy(),
            first=share.start,
            resets=0,
            idle_steps=0,
        )

    def absorb(self, first: int, board: Array, status: IntArray, resets: int) -> None:
        """Take back a part that was played."""
        share = slice(first, first + len(status))
        self.board[..., share], self.status[share] = board, status
        self.resets += resets

    @property
    def tape(self) -> Array:
        """The board, by episode, time and row."""
        return self.board.transpose(2, 0, 1)

    @property
    def caps(self) -> IntArray:
        """The most steps that each episode may take."""
        return self.status[:, CAP]

    @property
    def lengths(self) -> IntArray:
        """The steps in each episode."""
        return self.status[:, LENGTH]

    @property
    def endings(self) -> IntArray:
        """Why each episode ended."""
        return self.status[:, ENDING]

    @property
    def observations(self) -> Array:
        """One more than the steps."""
        return self.tape[:, :, : self.policy.form.observations]

    @property
    def signals(self) -> Array:
        """What the gain multiplied. One more than the steps."""
        p, _, d = self.policy.form[:3]
        return self.tape[:, :, p : p + d]

    @property
    def actions(self) -> Array:
        """As applied, after the limits."""
        m = self.policy.form.inputs
        return self.tape[:, :-1, -1 - 2 * m : -1 - m]

    @property
    def noise(self) -> Array:
        """What was added to the mean action, before the limits. It runs on past the end."""
        return self.tape[:, :-1, -1 - self.policy.form.inputs : -1]

    @property
    def costs(self) -> Array:
        """Of each step."""
        return self.tape[:, :-1, -1]

    @cached_property
    def live(self) -> BoolArray:
        """Whether each step was taken."""
        return np.arange(len(self.board) - 1) < self.lengths[:, None]

    @cached_property
    def over(self) -> BoolArray:
        """Whether each episode has no future: it was terminated, or escaped."""
        return (self.endings == TERMINATED) | (self.endings == ESCAPED)

    @cached_property
    def fell(self) -> BoolArray:
        """Whether each episode escaped, or was terminated where that is no goal."""
        return self.endings == ESCAPED if self.ends_at_goal else self.over

    @cached_property
    def forfeits(self) -> Array:
        """What each episode is charged for every step that it missed by falling.

        Without a charge, the cheapest policy would often be to fall at once.
        """
        charge = np.zeros(len(self))
        for index in np.flatnonzero(self.fell & (self.lengths > 0)):
            costs = self.costs[index, : self.lengths[index]]
            if self.endings[index] == TERMINATED:
                charge[index] = max(costs[: max(len(costs) - 1, 1)].mean(), 0.0)
            else:
                charge[index] = max(costs.max(), 0.0)
        return charge

    @cached_property
    def charged_costs(self) -> Array:
        """The costs, with the forfeits in the steps after a fall."""
        if not self.fell.any():
            return self.costs
        return np.where(self.live, self.costs, self.forfeits[:, None])
