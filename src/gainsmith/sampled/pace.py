"""When the critic fits again, and when its design has settled."""

import numpy as np

from gainsmith.policies.policy import Policy
from gainsmith.sampled.identify import is_quiet, start_moment
from gainsmith.sampled.synthesis import Design
from gainsmith.sampled.transitions import Transitions

_GROWTH, _STRIDE = 1.3, 3.0
_SETTLED = 1e-3


class Pace:
    """A fit is `due` whenever the rows have grown by a share, and by the count of `unknowns`.

    While a design with an exact cost predicts each new step, a fit would change little. It may then
    be put off to `latest`. Such fits come a stride apart, and lead to the first that could settle.
    """

    def __init__(self, unknowns: int, lstdq: bool) -> None:
        self.unknowns, self._lstdq = unknowns, lstdq
        self.due, self.latest = float(unknowns), 0.0
        self.past: list[tuple[int, Policy]] = []
        """The rows and the policy of each fit."""

    def wait(self, rows: int, foreseen: bool) -> None:
        """Set the next look, after a fit or in place of one."""
        usual = max(_GROWTH * rows, rows + self.unknowns)
        self.due = min(2.0 * rows, self.latest) if foreseen else usual
        self.latest *= foreseen

    def has_settled(self, data: Transitions, found: Design, horizon: int) -> bool:
        """Judge the newest design, and note how long the next fit may be put off."""
        rows, wanted = len(data.age), self._rows_to_settle(data, found, horizon)
        # On a curved plant each fit moves the next episodes, and so improves the next fit.
        linear = found.model.linear or rows < 8 * self.unknowns
        if linear and found.cost.exact and (found.stabilises or self._lstdq):
            self.latest = wanted
            while self.latest > (_STRIDE + 1.0) * rows:
                self.latest /= _STRIDE
        return wanted <= rows

    def _rows_to_settle(self, data: Transitions, found: Design, horizon: int) -> float:
        """Return the fewest rows at which the design may settle. Its error falls as they grow."""
        rows = len(data.age)
        rough = 1e-5 < found.cost.unexplained < 1.0  # Two such fits can agree by chance.
        if rows < (least := (2000 if rough else 300) + 2 * len(found.weight) ** 2):
            return least
        if self._lstdq and not found.stabilises:
            return 2 * rows  # Critics too noisy to anneal agree with each other, on a poor gain.
        moment = start_moment(data, found, horizon) + 0.01 * np.eye(len(found.P))
        # Once a model's error is curvature and not noise, more data do little for it.
        curved = not found.model.even and rows > 2500
        tolerance = _SETTLED * (1.0 if not curved else 1e3 if is_quiet(data, found) else 5.0)
        earlier = [fit for fit in self.past if fit[0] <= 0.6 * rows][-2:]
        earlier = [fit for fit in earlier if fit[0] > 0.25 * rows] or earlier[-1:]
        excesses = np.array([found.excess(policy, moment) for _, policy in earlier])
        # LSTDQ's gain is not the model's optimum, so one that costs less disagrees with it too.
        excess = (np.abs(excesses) if self._lstdq else excesses).max(initial=-1.0)
        if excess < tolerance:
            return rows
        return 1.0 + rows * max(1.0, min(0.5 * excess / tolerance, _STRIDE))
