"""What a careful SciPy user would write for a structured gain: the baselines to beat."""

import numpy as np
from scipy import linalg, optimize

UNSTABLE, STABLE = 1e10, -1e-8


def cost_and_gradient(A, B, C, K, discrete=False):
    """Return trace P for unit weights and its gradient, or None for an unstable loop."""
    F, KC, identity = A - B @ K @ C, K @ C, np.eye(len(A))
    poles = np.linalg.eigvals(F)
    if (np.abs(poles).max() >= 1) if discrete else (poles.real.max() >= 0):
        return None
    if discrete:
        P = linalg.solve_discrete_lyapunov(F.T, identity + KC.T @ KC)
        S = linalg.solve_discrete_lyapunov(F, identity)
        return np.trace(P), 2 * (KC - B.T @ P @ F) @ S @ C.T
    P = linalg.solve_continuous_lyapunov(F.T, -identity - KC.T @ KC)
    S = linalg.solve_continuous_lyapunov(F, -identity)
    return np.trace(P), 2 * (KC - B.T @ P) @ S @ C.T


def log_cost(found):
    if found is None or not found[0] > 0:
        return UNSTABLE, None
    return np.log(found[0]), found[1] / found[0]


def output_feedback(A, B, C):
    """Minimise the abscissa by BFGS until it is negative, and then the log of the cost."""
    shape, rng = (B.shape[1], len(C)), np.random.default_rng(0)

    def abscissa(entries):
        poles, left, right = linalg.eig(A - B @ entries.reshape(shape) @ C, left=True)
        i = poles.real.argmax()
        w, v = left[:, i].conj(), right[:, i]
        return poles[i].real, -(np.outer(w @ B, C @ v) / (w @ v)).real.ravel()

    def stop_once_stable(intermediate_result):
        if intermediate_result.fun < STABLE:
            raise StopIteration

    def objective(entries):
        value, slope = log_cost(cost_and_gradient(A, B, C, entries.reshape(shape)))
        return value, 0 * entries if slope is None else slope.ravel()

    start = np.zeros(shape).ravel()
    for _ in range(11):
        if abscissa(start)[0] >= STABLE:
            start = optimize.minimize(abscissa, start, jac=True, callback=stop_once_stable).x
        if abscissa(start)[0] < STABLE:
            return np.exp(optimize.minimize(objective, start, jac=True, options={"gtol": 1e-7}).fun)
        start = rng.normal(size=start.shape)
    return np.inf


def from_a_stable_start(plants, mask, start, discrete):
    """Minimise the log of the plants' mean cost by L-BFGS, over the entries in the mask."""

    def objective(entries):
        K = np.zeros(mask.shape)
        K[mask] = entries
        found = [cost_and_gradient(A, B, np.eye(len(A)), K, discrete) for A, B in plants]
        if any(each is None for each in found):
            return 100.0, 0 * entries  # A huge value would end L-BFGS's line search.
        value, slope = log_cost([sum(each) / len(found) for each in zip(*found, strict=True)])
        return value, slope[mask]

    return np.exp(optimize.minimize(objective, start[mask], jac=True, method="L-BFGS-B").fun)
