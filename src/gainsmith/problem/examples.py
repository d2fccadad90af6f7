"""Built-in problems, in the form of a problem file's contents."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gainsmith.problem.plant import Plant


def cartpole() -> dict[str, Any]:
    """Return a 1 kg cart that balances a uniform 0.1 kg pole, 1 m long, linearised upright."""
    cart, pole, half_length, gravity = 1.0, 0.1, 0.5, 9.8
    total = cart + pole
    inertia = half_length * (4 / 3 - pole / total)
    lever = pole * half_length / total
    fall, push = gravity / inertia, -1 / (total * inertia)
    return {
        "A": [[0, 1, 0, 0], [0, 0, -lever * fall, 0], [0, 0, 0, 1], [0, 0, fall, 0]],
        "B": [0, 1 / total - lever * push, 0, push],
        "Q": 1,
        "R": 0.1,
        "dt": 0,
        "states": ["position", "speed", "angle", "spin"],
        "inputs": ["force"],
    }


def paper() -> dict[str, Any]:
    """Return the unstable plant of 10 states and 10 inputs from Agazzi and Chen's paper."""
    # fmt: off
    A = [
        [ 0.87,  0.82,  2.87, -0.89, -0.25,  0.91, -2.17, -0.46, -0.26,  0.53],
        [ 1.23,  2.15,  0.67, -0.93, -1.11, -0.26,  0.88,  1.73,  0.54,  0.83],
        [-0.59,  0.13, -0.26,  1.57,  0.14, -0.90,  0.40, -0.43, -0.94,  0.35],
        [-0.60, -2.06,  0.68,  1.41,  0.71, -1.03,  0.12, -1.23,  0.76, -0.99],
        [ 0.69, -0.91, -0.59, -0.93, -0.10, -2.67, -1.13, -0.15,  1.99,  0.08],
        [ 1.89,  0.34,  1.49,  0.39,  0.44,  0.24, -0.03, -0.10,  1.54, -1.00],
        [-0.65, -0.12, -0.82,  1.30, -0.42,  0.03, -0.84, -1.27,  0.36,  0.18],
        [-0.17, -0.21, -0.72, -0.62, -1.15,  0.64,  0.79,  1.23, -2.04,  0.15],
        [-0.68, -0.46,  0.65, -0.28, -1.78, -0.07, -0.24, -1.35, -0.79, -0.33],
        [-1.90, -0.48,  0.22, -1.34,  1.00, -1.60,  1.33, -0.09, -0.26,  0.57],
    ]
    B = [
        [-0.82, -0.53, -1.22,  0.32, -0.42, -0.11,  1.20,  0.21, -0.99, -1.53],
        [-0.48,  0.93,  1.07, -0.08,  0.26, -0.01,  0.34, -0.76, -1.93, -0.06],
        [ 0.44,  0.23,  0.69, -0.24,  1.25,  1.11, -1.21, -0.62,  1.06,  1.05],
        [-0.37, -1.98,  1.87, -0.90,  1.19, -2.13, -1.31,  0.85,  1.00,  1.13],
        [ 0.72, -0.41, -0.18,  1.48, -0.47,  0.68, -0.41,  1.69,  1.00,  1.39],
        [-0.87,  0.86,  1.13,  0.69, -0.36,  1.40, -0.56, -0.29,  1.17,  1.08],
        [-0.46, -0.81,  1.53,  1.70,  1.68,  0.52, -0.16, -1.26,  0.06, -0.55],
        [-0.07, -0.26,  1.09,  0.81, -0.93,  0.57,  0.25,  0.10, -2.46,  0.14],
        [-1.05, -1.52, -0.65, -1.44,  1.28, -1.09,  0.46,  0.45, -1.07,  1.24],
        [-1.91,  0.88,  1.65, -0.24, -0.61,  1.18, -1.41, -0.86,  1.88,  1.01],
    ]
    # fmt: on
    return {"A": A, "B": B, "Q": 1, "R": 1, "dt": 1}


def tank() -> dict[str, Any]:
    """Return Johansson's quadruple tank at its non-minimum-phase point, for two PI loops."""
    areas, outlets = np.array([28, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])
    levels, pumps, valves = np.array([12.6, 13.0, 4.8, 4.9]), np.array([3.14, 3.29]), (0.43, 0.34)
    outflow = outlets * np.sqrt(981 / (2 * levels))
    split = [[valves[0], 0], [0, valves[1]], [0, 1 - valves[1]], [1 - valves[0], 0]]
    return {
        "A": (np.eye(4, k=2) - np.eye(4)) * outflow / areas[:, None],
        "B": split * pumps / areas[:, None],
        "C": 0.5 * np.eye(2, 4),
        "Q": [0.25, 0.25, 0, 0],
        "R": 0.1,
        "dt": 0,
        "inputs": ["pump 1", "pump 2"],
        "outputs": ["level 1", "level 2"],
        "structure": "pid",
        "terms": "PI",
        "pairing": "auto",
        "integral_weight": 0.001,
    }


def cartpole_plants(lengths: int, masses: int) -> list[Plant]:
    """Return 1 kg carts with bobs of 0.05 to 1 kg on rods of 0.15 to 2 m, sampled at 50 Hz."""
    from scipy.linalg import expm

    plants = []
    for length in np.geomspace(0.15, 2.0, lengths):
        for mass in np.linspace(0.05, 1.0, masses):
            rates = np.diag([1.0, 0.0, 1.0, 0.0], 1)
            rates[1, 2:], rates[3, 2:] = (
                (-9.81 * mass, 0, 1),
                (9.81 * (1 + mass) / length, 0, -1 / length),
            )
            step = expm(0.02 * rates)
            plants.append(Plant(step[:4, :4], step[:4, 4:], dt=0.02))
    return plants


def cartpole_family() -> dict[str, Any]:
    """Return 50 cart-poles that must share one gain."""
    plants = cartpole_plants(10, 5)
    matrices = {"A": np.array([x.A for x in plants]), "B": np.array([x.B for x in plants])}
    return cartpole() | matrices | {"R": 1, "dt": 0.02, "objective": "mean"}


EXAMPLES: dict[str, Callable[[], dict[str, Any]]] = {
    "cartpole": cartpole,
    "paper": paper,
    "tank": tank,
    "cartpole-family": cartpole_family,
}
