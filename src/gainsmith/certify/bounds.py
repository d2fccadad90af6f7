"""The certificate of a full-state gain.

Write the input as u = v - Kx. For a candidate P, let `form` be the quadratic form in (x, v) of
the stage cost plus the change in x'Px over one step, and `change` that of the change in x'Xx for
some X > 0. Suppose that, for a slack e,

    form - e change > 0        and        form + e change < 0 on v = 0.

Then x'Xx falls along the loop, which is therefore stable, and

    P - eX  <=  the optimal cost-to-go  <=  K's cost-to-go  <=  P + eX.

With X = P this is the bound `gap <= C d / (q + d)` of a definite cost, widened for the error in
P. Any other X makes it hold for semidefinite and indefinite costs too.
"""

import math
from typing import NamedTuple

from gainsmith.arrays import Array
from gainsmith.linalg.dense import cholesky
from gainsmith.linalg.jit import entry, kernel

_ACCURACY = 1e-8  # The most that eX may be, relative to P.


class Check(NamedTuple):
    """What the check of a full-state design found.

    Attributes
    ----------
    residual
        The norm of the Riccati residual, relative to the equation's terms.
    gap_bound
        No gain of finite cost is cheaper than this one by more than this amount.
    """

    residual: float
    gap_bound: float


@kernel
def _is_positive(
    form: Array, change: Array, sign: float, slack: float, noise: Array, out: Array
) -> bool:
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = sign * form[i, j] - slack * change[i, j]
        out[i, i] -= noise[i]
    return cholesky(out)


@entry
def proven_slack(
    form: Array,
    change: Array,
    noise: Array,
    decay: Array,
    P: Array,
    X: Array,
    floor: float,
    scratch: Array,
) -> float:
    """Return a slack that meets both inequalities and the accuracy asked; else infinity.

    `noise` allows for the rounding of `form`, and `diag(decay)` estimates how fast x'Xx falls.
    P's diagonal counts as at least `floor`. `scratch` is shaped like `form`.
    """
    n = len(P)
    largest, squares, rounding, limit = 0.0, 0.0, 0.0, math.inf
    for i in range(n):
        largest = max(largest, abs(P[i, i]))
        scratch[0, i] = 1.0 / decay[i]
    for i in range(n):
        limit = min(limit, _ACCURACY * (abs(P[i, i]) + 1e-4 * largest + floor) / X[i, i])
        rounding = max(rounding, noise[i] / decay[i])
        for j in range(n):
            squares += (form[i, j] * scratch[0, i]) * (form[i, j] * scratch[0, j])
    # The Frobenius norm may overstate the residual, so the limit itself is always worth a try.
    slack = min(2.0 * (math.sqrt(squares) + rounding), limit)
    states = scratch.reshape(scratch.size)[: n * n].reshape((n, n))
    while 0.0 < slack < math.inf:
        if _is_positive(form, change, -1.0, slack, noise, states) and _is_positive(
            form, change, 1.0, slack, noise, scratch
        ):
            return slack
        slack = min(8.0 * slack, limit) if slack < limit else math.inf
    return math.inf
