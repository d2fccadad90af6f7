"""Delays and sampling, against simulation and closed forms."""

import mpmath
import numpy as np
import pytest
from scipy import linalg, signal
from support import UNIT, error

import gainsmith as gs
from gainsmith.api.structured import pose
from gainsmith.certify.confirm import poles_of
from gainsmith.certify.delay import true_poles_beyond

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


@pytest.mark.parametrize("sample_time", [None, 0.3])
@pytest.mark.parametrize(
    ("poles", "delay", "expected"),
    [
        ([-0.2], 0, 0.5),
        ([-0.2], 1, 0.1),
        ([0], 6, 0.6),
        ([0, -0.5], 0, 0.2),
        ([-0.1, -0.5], 1, 0.3),
    ],
)
def test_the_default_filter_follows_the_delay_and_the_lesser_lags(
    sample_time, poles, delay, expected
):
    plant = gs.Plant(np.diag(poles), np.ones(len(poles)), np.ones(len(poles)), dt=0, delay=delay)
    result = gs.design(plant, UNIT, gs.PID(), sample_time=sample_time, starts=1)
    assert result.pid.filter_time == pytest.approx(expected)
    if sample_time is None:
        assert gs.check(plant, result.K, gs.PID()).margins.disk == pytest.approx(
            result.margins.disk
        )


def test_sampling_a_stiff_plant():
    result = gs.design(gs.Plant(-1e6, 1, dt=0), UNIT, sample_time=1.0)
    assert result.cost == pytest.approx(0.5e-6)


def test_continuous_delay_is_the_pade_approximant_and_says_so():
    plant = gs.Plant(0.5, 1, dt=0, delay=0.4)
    result = gs.design(plant, UNIT)
    series = [(-0.4) ** k / mpmath.factorial(k) for k in range(9)]
    top, bottom = (np.poly1d(np.array(x, float)[::-1]) for x in mpmath.pade(series, 4, 4))
    loop = np.poly1d([1, -0.5]) * bottom + result.K.item() * top
    assert error(np.poly(result.poles), loop.coeffs / loop.coeffs[0]) < 1e-9
    assert "Pade" in result.notes[0]


def true_abscissa(plant, controller, steps=400):
    """Return the growth rate of a single loop, with its delay as a long chain of samples."""
    h, (Ac, Bc, Cc, Dc, _) = plant.delay[0] / steps, controller
    D = np.zeros((1, 1)) if plant.D is None else plant.D
    A = np.block([[plant.A, np.zeros((len(plant.A), len(Ac)))], [Bc @ plant.C, Ac]])
    series = A, np.vstack([plant.B, Bc @ D]), np.hstack([Dc @ plant.C, Cc]), Dc @ D
    A, B, C, D, _ = signal.cont2discrete(series, h, "bilinear")
    F = linalg.block_diag(A, np.eye(steps, k=-1))
    F[: len(A), -1:], F[len(A), : len(A)], F[len(A), -1] = B, -C, -D.item()
    return np.log(np.abs(np.linalg.eigvals(F)).max()) / h


RESONANT = gs.Plant([[0, 1], [-100, -0.4]], [0, 100], [1, 0], dt=0, delay=1)


@pytest.mark.parametrize(
    ("plant", "R", "structure", "margin"),
    [
        (RESONANT, 1, gs.OutputFeedback(), 0),
        (RESONANT, 1, gs.PID(), 0),
        (gs.Plant(-0.2, 0.4, 1, 0.5, dt=0, delay=1), 0.001, gs.PID(), 0),
        (gs.Plant(-0.2, 0.4, 1, dt=0, delay=20), 0.01, gs.PID(), 0.025),
    ],
)
def test_a_design_cannot_exploit_the_approximant(plant, R, structure, margin):
    result = gs.design(plant, gs.Cost(1, R), structure, margin=margin, starts=4)
    assert true_abscissa(plant, result.controller) < -0.99 * margin


@pytest.mark.parametrize("gain", [-0.247, -0.05, -0.02, 0.03, 0.07, 0.3, 2])
def test_evaluation_is_for_the_exact_delay(gain):
    static = np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0)), np.array([[gain]]), 0
    at = gs.evaluate(RESONANT, UNIT, gain, gs.OutputFeedback())
    assert at.stable == (at.cost < np.inf) == (true_abscissa(RESONANT, static) < 0)


@pytest.mark.parametrize("gain", [1, 2, 7, 8, 20, 100])
def test_counting_the_poles_of_a_delayed_integrator(gain):
    """A pair of roots of `s + gain exp(-s)` crosses at each gain of pi/2 + 2 pi k."""
    plant = gs.Plant(0, 1, dt=0, delay=1)
    posed, K, one = pose(plant, UNIT, None, 1.0, 0.0, None), np.array([[float(gain)]]), np.eye(1)
    poles, controller = poles_of(posed.reduced.system, K)[0][0], posed.reduced.controller(K)[:4]
    count = true_poles_beyond((0 * one, one, one, 0 * one), controller, one[0], 4, poles, 0.0)
    assert count == 2 * np.ceil((gain - np.pi / 2) / (2 * np.pi))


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
