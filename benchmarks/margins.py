"""All of `gs.check`'s margins, beside python-control's."""

import measure  # isort: skip

import warnings

import control
import numpy as np

import gainsmith as gs


def theirs(loop, points=500):
    """Find the classical margins of each loop, the disk margin, and the peak sensitivity."""
    m = loop.ninputs
    S = control.feedback(control.ss([], [], [], np.eye(m), loop.dt), loop)
    grid = np.append(1e-9, np.geomspace(1e-3, np.pi / loop.dt if loop.dt else 1e4, points))
    for i in range(m):
        own = loop if m == 1 else control.feedback(loop, np.diag(1.0 * (np.arange(m) != i)))[i, i]
        # Its polynomial method overflows on large plants, which need the frequency response.
        control.stability_margins(own if loop.nstates < 50 else control.frd(own, grid, smooth=True))
    peak = control.linfnorm(S)[0]
    if points > 500:  # For comparing values: linfnorm can miss a peak that is far above the poles.
        peak = max(peak, np.linalg.norm(S(1j * grid, squeeze=False), 2, (0, 1)).max())
    return control.disk_margins(loop, grid)[0], peak


def lagged_loop(rng, n, m):
    """Return a random plant behind an actuator, and a gain whose design did not know of that."""
    A, B = rng.normal(size=(n, n)) / np.sqrt(n) - 0.9 * np.eye(n), rng.normal(size=(n, m))
    K = gs.design(gs.Plant(A, B, dt=0), gs.Cost(1, 1)).K
    A = np.block([[A, B], [np.zeros((m, n)), -50 * np.eye(m)]])
    return A, 50 * np.eye(n + m, m, -n), np.hstack([K, np.zeros((m, m))])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measure.header(
        "States", "Inputs", "gainsmith", "python-control", "Ratio", "Disk and peak differ by"
    )
    for n, m in ((10, 1), (10, 3), (200, 1), (200, 3)):
        times, differences = [], []
        for seed in range(5):
            A, B, K = lagged_loop(np.random.default_rng(seed), n, m)
            calls = {
                "ours": lambda A=A, B=B, K=K: gs.check(gs.Plant(A, B, dt=0), K).margins,
                "theirs": lambda A=A, B=B, K=K: theirs(control.ss(A, B, K, 0)),
            }
            found, (disk, peak) = calls["ours"](), theirs(control.ss(A, B, K, 0), 6000)
            differences += [abs(found.disk / disk - 1), abs(found.peak_sensitivity / peak - 1)]
            times.append(list(measure.side_by_side(calls, 0.1).values()))
        ours, peer = np.median(times, axis=0)
        ratio = np.median([b / a for a, b in times])
        measure.row(
            n, m, *map(measure.duration, (ours, peer)), f"{ratio:.1f}", f"{max(differences):.0e}"
        )
