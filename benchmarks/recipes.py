"""What a careful SciPy user would write for a structured gain: the baselines to beat."""

import numpy as np
from scipy import linalg, optimize

UNSTABLE, STABLE = 1e10, -1e-8


def cost_and_gradient(A, B, C, K, discrete=False, weights=None):
    """Return the cost and its gradient, or None for an unstable loop.

    `weights` are Q, R and the initial state's second moment, all identities by default.
    """
    F, KC, identity = A - B @ K @ C, K @ C, np.eye(len(A))
    Q, R, initial = weights or (identity, np.eye(len(K)), identity)
    poles, RKC = np.linalg.eigvals(F), R @ KC
    if (np.abs(poles).max() >= 1) if discrete else (poles.real.max() >= 0):
        return None
    if discrete:
        P = linalg.solve_discrete_lyapunov(F.T, Q + KC.T @ RKC)
        S = linalg.solve_discrete_lyapunov(F, initial)
        return np.vdot(P, initial), 2 * (RKC - B.T @ P @ F) @ S @ C.T
    P = linalg.solve_continuous_lyapunov(F.T, -Q - KC.T @ RKC)
    S = linalg.solve_continuous_lyapunov(F, -initial)
    return np.vdot(P, initial), 2 * (RKC - B.T @ P) @ S @ C.T


def log_cost(found):
    if found is None or not found[0] > 0:
        return UNSTABLE, None
    return np.log(found[0]), found[1] / found[0]


def output_feedback(A, B, C, discrete=False, weights=None, mask=None, start=None):
    """Minimise the abscissa by BFGS until it is negative, and then the log of the cost.

    Returns the cost and the gain.
    """
    mask = np.ones((B.shape[1], len(C)), bool) if mask is None else mask
    rng = np.random.default_rng(0)

    def abscissa(entries):
        poles, left, right = linalg.eig(A - B @ placed(entries, mask) @ C, left=True)
        rates = np.abs(poles) - 1 if discrete else poles.real
        i = rates.argmax()
        w, v = left[:, i].conj(), right[:, i]
        outward = poles[i].conj() / abs(poles[i]) if discrete else 1
        return rates[i], -(outward * np.outer(w @ B, C @ v) / (w @ v)).real[mask]

    def stop_once_stable(intermediate_result):
        if intermediate_result.fun < STABLE:
            raise StopIteration

    def objective(entries):
        K = placed(entries, mask)
        value, slope = log_cost(cost_and_gradient(A, B, C, K, discrete, weights))
        return value, 0 * entries if slope is None else slope[mask]

    start = np.zeros(mask.sum()) if start is None else start[mask]
    for _ in range(11):
        if abscissa(start)[0] >= STABLE:
            start = optimize.minimize(abscissa, start, jac=True, callback=stop_once_stable).x
        if abscissa(start)[0] < STABLE:
            found = optimize.minimize(objective, start, jac=True, options={"gtol": 1e-7})
            return np.exp(found.fun), placed(found.x, mask)
        start = rng.normal(size=start.shape)
    return np.inf, None


def placed(entries, mask):
    K = np.zeros(mask.shape)
    K[mask] = entries
    return K


def mean_by_loop(A, B, K, discrete):
    """Return the mean cost and gradient of stacked plants, or None if any loop is unstable."""
    identity = np.eye(K.shape[1])
    found = [cost_and_gradient(a, b, identity, K, discrete) for a, b in zip(A, B, strict=True)]
    if any(each is None for each in found):
        return None
    return [sum(each) / len(found) for each in zip(*found, strict=True)]


def mean_by_batch(A, B, K, discrete):
    """Return the same by Kronecker products, which is far faster on many small discrete plants."""
    assert discrete
    F, n = A - B @ K, K.shape[1]
    if np.abs(np.linalg.eigvals(F)).max() >= 1:
        return None
    system = np.eye(n * n) - np.einsum("kij,kab->kiajb", F, F).reshape(-1, n * n, n * n)
    P = np.linalg.solve(system.mT, (np.eye(n) + K.T @ K).ravel()).reshape(F.shape)
    S = np.linalg.solve(system, np.eye(n).ravel()).reshape(F.shape)
    return np.trace(P.mean(0)), (2 * (K - B.mT @ P @ F) @ S).mean(0)


def from_a_stable_start(A, B, mask, start, discrete, mean=mean_by_loop):
    """Minimise the log of the plants' mean cost by L-BFGS. Return the cost and the gain."""

    def objective(entries):
        if (found := mean(A, B, placed(entries, mask), discrete)) is None:
            return 100.0, 0 * entries  # A huge value would end L-BFGS's line search.
        value, slope = log_cost(found)
        return value, slope[mask]

    found = optimize.minimize(objective, start[mask], jac=True, method="L-BFGS-B")
    return np.exp(found.fun), placed(found.x, mask)
