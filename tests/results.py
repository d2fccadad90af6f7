"""A result of every kind, for the tests of saving and exporting."""

from functools import cache

import numpy as np

import gainsmith as gs

NAMES = {"states": ["<script>alert(1)</script>", "*/ $x^$ ??/"], "inputs": ["=1+1 /* @name"]}
A, B, C = [[0, 1], [2, -0.5]], [0, 1], [1, 0]
PLANT = gs.Plant(A, B, C, dt=0, x_eq=[3, 0], u_eq=-1, **NAMES)
STEPPED = gs.Plant([[1.1, 0.3], [0, 0.9]], [0, 0.5], dt=0.1)
COST = gs.Cost([4, 1], 0.1)
SIMULATOR = gs.PlantSimulator(STEPPED, COST, limits=6, horizon=30)


def features(y):
    return [y[0], y[1], y[0] * y[1]]


def _searched(policy):
    return gs.learn(SIMULATOR, policy=policy, method="natural", budget=40_000, verify=False)


KINDS = {
    "state": lambda: gs.design(PLANT, COST),
    "integral": lambda: gs.design(PLANT, COST, gs.StateFeedback(integral=[0])),
    "bounded": lambda: gs.design(STEPPED, COST, gs.OutputFeedback(bounds=([[-np.inf, 0]], 2))),
    "pid": lambda: gs.design(PLANT, COST, gs.PID()),
    "delayed": lambda: gs.design(
        gs.Plant(A, B, C, dt=0, delay=0.03), COST, gs.PID(), sample_time=0.02
    ),
    "fixed-order": lambda: gs.design(
        PLANT, gs.H2(np.eye(2, 3), np.eye(3, 2), [0, 0, 0.3], Dyw=[0, 0, 0.1]), gs.FixedOrder(2)
    ),
    "ensemble": lambda: gs.design(gs.Ensemble([gs.Plant(A, [0, b], dt=0) for b in (1, 2)]), COST),
    "gaussian": lambda: gs.design(STEPPED, COST, gs.Gaussian(entropy=1), discount=0.99, noise=0.1),
    "learned": lambda: gs.learn(SIMULATOR, budget=1000),
    "memory": lambda: gs.learn(SIMULATOR, policy=gs.Linear(memory=2), budget=1000),
    "piecewise": lambda: _searched(gs.Gaussian("piecewise")),
    "tanh": lambda: _searched(gs.Network(3)),
    "relu": lambda: _searched(gs.Network(3, "relu")),
    "features": lambda: _searched(gs.Features(features)),
}


@cache
def result_of(kind):
    return KINDS[kind]()
