"""What a user should know about a critic's design, in words."""

import numpy as np

from gainsmith.optim.schedule import discount_of
from gainsmith.problem.regulator import name_signals
from gainsmith.sampled.stage_cost import EXACT
from gainsmith.sampled.synthesis import Design


def remarks(found: Design) -> tuple[str, ...]:
    """Return a remark on each way in which a design is not plain LQR on the observations."""
    model, cost, frame, notes = found.model, found.cost, found.frame, []
    if len(frame.free):
        names = name_signals("observation", frame.free.tolist(), None)
        notes.append(f"{names} may count up for ever at no cost, and got no gain")
    if dropped := sorted(set(range(len(frame.scale))).difference(frame.kept, frame.free)):
        names = name_signals("observation", dropped, None)
        notes.append(f"{names} added nothing to the others, and got no gain")
    if model.memory:
        notes.append(
            f"the policy remembers {model.memory} step{'s' * (model.memory > 1)}, since an "
            "observation is noisy or does not show the whole state; call policy.reset() as each "
            "episode starts"
        )
    if model.instrumented:
        notes.append("the sensors are noisy, so the fit used instrumental variables")
    if model.growing is not None:
        notes.append("the noise grows with the state or the input, and the gain allows for that")
    if cost.unexplained >= 1.0:
        notes.append("no quadratic fits the cost, so the critic regulated with a surrogate")
    elif cost.reshaped or cost.unexplained > 1e3 * EXACT:
        notes.append("the cost is noisy or not quadratic, so the critic used a local fit")
    if (np.abs(found.state[: len(frame.kept)]) > 1.0).any():
        notes.append("the set point was still moving, or lies beyond the data; more steps may help")
    if found.tempered:
        notes.append("the gain was tempered to suit the limits")
    if not found.stabilises:
        notes.append(
            f"the annealing stopped at discount {discount_of(found.shift):.6g}: the fitted plant "
            "could not be stabilised"
        )
    return tuple(notes)
