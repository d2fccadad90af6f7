"""Each feature's job without gainsmith, as a function and as a script.

`python peers.py JOB` takes the job's arguments from peer.npz. A job imports only what it uses, so
that the script starts as fast as it can.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

# A design's answer has its `loops`, each (A, B, C, dt), for a script that goes on to the margins.


def riccati(A, B):
    """Call Slycot directly, which is quicker to start and to run than python-control's `lqr`."""
    from slycot import sb02md

    P = sb02md(len(A), A, B @ B.T, np.eye(len(A)), "C")[0]
    K = B.T @ P
    return {"K": K, "P": P, "cost": P.trace(), "loops": [(A, B, K, 0)]}


def output_feedback(A, B, C):
    import recipes

    cost, K = recipes.output_feedback(A, B, C)
    return {"K": K, "cost": cost, "loops": [(A, B, K @ C, 0)]}


def masked(A, B, mask, start):
    import recipes

    cost, K = recipes.from_a_stable_start([A], [B], mask, start, False)
    return {"K": K, "cost": cost, "loops": [(A, B, K, 0)]}


def pid(A, B, C, filter_time, integral_weight):
    """Tune a loop for each input. The states are the plant's, the integrals and the filters."""
    import recipes

    n, m = B.shape
    x, integrals, filters = np.split(np.eye(n + 2 * m), [n, n + m])
    slopes, own = (C @ x - filters) / filter_time, x.T @ x + integrals.T @ integrals
    A, B, C = np.vstack([A @ x, C @ x, slopes]), x.T @ B, np.vstack([C @ x, integrals, slopes])
    mask = np.tile(np.eye(m, dtype=bool), 3)
    Q = x.T @ x + integral_weight * integrals.T @ integrals
    cost, K = recipes.output_feedback(A, B, C, False, (Q, np.eye(m), own), mask)
    return {"K": K, "cost": cost, "loops": [(A, B, K @ C, 0)]}


def fixed_order(A, B, C, order):
    """Tune a discrete controller, from a small random gain, as zero is a stationary point."""
    import recipes
    from scipy.linalg import block_diag

    (n, m), one = B.shape, np.eye(order)
    Q, R = (block_diag(np.eye(size), 0 * one) for size in (n, m))
    A, B, C = block_diag(A, 0 * one), block_diag(B, one), block_diag(C, one)
    start = np.random.default_rng(0).normal(0, 0.01, (len(R), len(C)))
    cost, K = recipes.output_feedback(A, B, C, True, (Q, R, Q), start=start)
    return {"K": K, "cost": cost, "loops": [(A - B[:, m:] @ K[m:] @ C, B[:, :m], K[:m] @ C, 1)]}


def ensemble(A, B, dt):
    """Start from the mean plant's gain, which must stabilise all."""
    import recipes
    from scipy.linalg import solve_discrete_are

    a, b = A.mean(0), B.mean(0)
    P = solve_discrete_are(a, b, np.eye(len(a)), np.eye(b.shape[1]))
    start = np.linalg.solve(np.eye(b.shape[1]) + b.T @ P @ b, b.T @ P @ a)
    mask = np.ones(start.shape, bool)
    cost, K = recipes.from_a_stable_start(A, B, mask, start, True, recipes.mean_by_batch)
    return {"K": K, "cost": cost, "loops": [(a, b, K, dt) for a, b in zip(A, B, strict=True)]}


def stack_by_loop(A, B):
    return {"K": np.array([riccati(a, b)["K"] for a, b in zip(A, B, strict=True)])}


def stack_by_jax(A, B, compiled=[]):  # noqa: B006
    from stacks import jax_solver

    compiled[:] = compiled or [jax_solver(0)]
    batches = zip(*(np.array_split(x, max(len(x) // 1000, 1)) for x in (A, B)), strict=True)
    return {"K": np.concatenate([compiled[0](*batch) for batch in batches])}


def least_squares(A, B, steps, seed):
    """Refit whenever the data have grown by 30%."""
    import learners
    import linear_env

    (n, m), env = B.shape, linear_env.make(A, B)
    fits = {int(steps / 1.3**k) for k in range(99) if steps / 1.3**k > n + m}
    run = learners.least_squares_lqr(
        env, np.eye(n), np.eye(m), list(range(n)), seed, fits.__contains__
    )
    return {"K": next(K for taken, K in run if taken == steps)}


def lstdq(A, B, steps, seed):
    import learners
    import linear_env

    env, (n, m) = linear_env.make(A, B), B.shape
    return {"K": learners.policy_iteration(env, np.eye(n), np.eye(m), steps, seed)}


def rollouts(A, B, method, rate, steps, seed, in_turn=False):
    """Run `learners.policy_gradient`, on NumPy's rollouts or on Gymnasium's."""
    import learners
    import linear_env

    play = partial(linear_env.play_together, A, B)
    if in_turn:
        play = partial(linear_env.play_in_turn, linear_env.make(A, B))
    run = learners.policy_gradient(play, B.T.shape, linear_env.HORIZON, method, rate, seed)
    return {"K": next(K for taken, K in run if taken >= steps)}


def margins(A, B, K, dt=0):
    import control
    from margins import theirs

    return dict(zip(("disk", "peak"), theirs(control.ss(A, B, K, 0, dt)), strict=True))


def read_csv():
    return {name: np.loadtxt(f"{name}.csv", delimiter=",", ndmin=2) for name in "AB"}


def read_mat():
    from scipy.io import loadmat

    return loadmat("problem.mat")


def design_from(reader):
    values = globals()[reader]()
    return riccati(values["A"], values["B"])


def read_result():
    values = json.loads(Path("result.json").read_bytes())
    parts = values | values["problem"]
    return {name: np.array(parts[name]) for name in "KPAB"}


def result_to_mat():
    from scipy.io import savemat

    savemat("peer.mat", read_result())
    return {}


def report(A, B, K=None):
    """Write a page with the margins, the responses, the poles and the sensitivity."""
    import base64
    import io

    import control
    from matplotlib.figure import Figure

    K = riccati(A, B)["K"] if K is None else K
    found, (n, m), F = margins(A, B, K), B.shape, A - B @ K
    figure = Figure((13.8, 7.2))
    axes, poles = figure.subplots(2, 3).ravel(), np.linalg.eigvals(F)
    times = np.linspace(0, -6 / poles.real.max(), 401)
    states = control.step_response(control.ss(F, B.sum(1), np.eye(n), 0), times).outputs[:, 0]
    for panel, letter, rows in ((axes[0], "x", states[:7]), (axes[1], "u", (-K @ states)[:7])):
        for index, row in enumerate(rows):
            panel.plot(times, row, label=f"{letter}{index}")
    for name, values, style in (("plant", np.linalg.eigvals(A), "o"), ("loop", poles, "x")):
        axes[2].plot(values.real, values.imag, style, label=name)
    grid = np.geomspace(0.03 * np.abs(poles).min(), 30 * np.abs(poles).max(), 100)
    T = control.ss(F, B, K, 0)(1j * grid, squeeze=False)
    for name, values in (("S", np.eye(m)[..., None] - T), ("T", T)):
        axes[3].loglog(grid, np.linalg.norm(values, 2, (0, 1)), label=name)
    for panel in axes[4:]:  # It has no search to show, and draws a line in its place.
        panel.plot(np.sort(poles.real)[:7], "o-", label="search")
    for index, panel in enumerate(axes):
        panel.set(title=f"Panel {index}", xlabel="x", ylabel="y")
        panel.grid(alpha=0.25)
        panel.legend(fontsize="small")
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    image = f'<img src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'
    Path("peer.html").write_text(f"<pre>{found}\n{K}</pre>{image}")
    return found


def export(sample_time, A=None, B=None, K=None):
    """Round a gain, find the sampled loop's margins, and write the gain as a C array."""
    import control

    A, B, K = (read_result()[name] for name in "ABK") if A is None else (A, B, K)
    plant, K = control.ss(A, B, K, 0).sample(sample_time), K.astype(np.float32)
    assert np.abs(np.linalg.eigvals(plant.A - plant.B @ K)).max() < 1
    rows = ",\n".join("{" + ", ".join(f"{x:.8e}f" for x in row) + "}" for row in K.tolist())
    Path("peer.c").write_text(f"const float K[{len(K)}][{len(A)}] = {{{rows}}};\n")
    return margins(plant.A, plant.B, K, sample_time)


def script(job, with_margins=False):
    """Run a job and print its answer. Before any margins, say how much CPU time has passed."""
    with np.load("peer.npz") as file:
        answer = globals()[job](**{key: x if x.ndim else x.item() for key, x in file.items()})
    loops = answer.pop("loops", ())
    if np.ndim(answer.get("K")) == 3:
        return np.savez("gains.npz", **answer)
    print(json.dumps({key: np.asarray(x).tolist() for key, x in answer.items()}))
    if with_margins:
        Path("before_margins").write_text(str(time.process_time()))
        print([margins(*loop) for loop in loops])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    script(*sys.argv[1:])
