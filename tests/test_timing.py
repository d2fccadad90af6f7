"""Delays and sampling, against simulation and closed forms."""

import numpy as np
import pytest
from scipy import linalg
from scipy.interpolate import pade
from scipy.special import factorial
from support import UNIT, error

import gainsmith as gs

A, B = np.array([[0.0, 1.0], [-1.0, -0.4]]), np.array([[0.2, 0.0], [1.0, 0.5]])
K = np.array([[0.3, 0.5], [0.1, -0.2]])
Q, R, N = np.diag([2.0, 1.0]), np.diag([0.5, 1.0]), np.array([[0.1, 0.0], [0.2, 0.1]])


def simulate(delays, discount, substeps=200, dt=0.5):
    """Return the integral cost, and the sum of the states' cost at the samples."""
    h, commands, x = dt / substeps, [], np.eye(2)
    half = linalg.expm(0.5 * h * np.block([[A, B], [np.zeros((2, 4))]]))[:2]
    integral = at_samples = 0.0
    for tick in range(80 * substeps):
        if tick % substeps == 0:
            commands.append(-K @ x)
            at_samples += np.trace(x.T @ Q @ x)
        sent = [(tick - round(delay / h)) // substeps for delay in delays]
        u = np.array([commands[k][i] if k >= 0 else [0, 0] for i, k in enumerate(sent)])
        x = half @ np.vstack([x, u])
        rate = np.trace(x.T @ Q @ x + u.T @ R @ u + 2 * x.T @ N @ u)
        integral += h * discount ** ((tick + 0.5) * h) * rate
        x = half @ np.vstack([x, u])
    return integral, at_samples


@pytest.mark.parametrize("delays", [(0, 0), (0.5, 1.0), (0.15, 0.8)])
def test_sampling_and_delay_against_simulation(delays):
    integral, at_samples = simulate(delays, 0.9)
    plant = gs.Plant(A, B, dt=0, delay=delays)
    at = gs.evaluate(plant, gs.Cost(Q, R, N), K, sample_time=0.5, discount=0.9)
    assert at.cost == pytest.approx(integral, rel=1e-5)
    step = linalg.expm(0.5 * np.block([[A, B], [np.zeros((2, 4))]]))
    discrete = gs.Plant(step[:2, :2], step[:2, 2:], dt=0.5, delay=delays)
    assert gs.evaluate(discrete, gs.Cost(Q, 0), K).cost == pytest.approx(at_samples, rel=1e-5)


@pytest.mark.parametrize("structure", [None, gs.StateFeedback(integral=[0]), gs.PID("PI")])
def test_fast_sampling_nears_continuous_time(structure):
    plant, cost = gs.Plant(A, B, dt=0), gs.Cost(Q, R, N)
    continuous, sampled = (gs.design(plant, cost, structure, sample_time=h) for h in (None, 1e-4))
    assert sampled.dt == 1e-4
    assert error(sampled.K, continuous.K) < 1e-3
    assert sampled.cost == pytest.approx(continuous.cost, rel=1e-3)


def test_sampling_a_stiff_plant():
    result = gs.design(gs.Plant(-1e6, 1, dt=0), UNIT, sample_time=1.0)
    assert result.cost == pytest.approx(0.5e-6)


def test_continuous_delay_is_the_pade_approximant_and_says_so():
    plant = gs.Plant(0.5, 1, dt=0, delay=0.4)
    result = gs.design(plant, UNIT)
    top, bottom = pade((-0.4) ** np.arange(9) / factorial(np.arange(9)), 4)
    loop = np.poly1d([1, -0.5]) * bottom + result.K.item() * top
    assert error(np.poly(result.poles), loop.coeffs / loop.coeffs[0]) < 1e-9
    assert "Pade" in result.notes[0]


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (gs.Plant(-0.5, 1, dt=1, delay=0.5), {}, "no path between samples"),
        (gs.Plant(0.5, 1, dt=1e-3, delay=5), {}, "the limit is 2,000"),
        (gs.Plant(0.5, 1, dt=1), {"sample_time": 0.1}, "needs a continuous plant"),
        (gs.Plant(50, 1, dt=0), {"sample_time": 100}, "overflows"),
    ],
)
def test_refusals(plant, options, message):
    with pytest.raises(gs.InputError, match=message):
        gs.design(plant, UNIT, **options)
