"""A PID controller's defaults, and its picture."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal
from support import time_bases

import gainsmith as gs


def process(second=1.0, level=1.0):
    """Return two lags and a delay, with time and the output in other units."""
    lags = np.polymul([45 * second, 1], [12 * second, 1])
    return gs.Plant.of(signal.lti([0.8 * level], lags), delay=15 * second)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("second", "level"), [(1e-3, 1), (1 / 60, 100), (1, 1), (100, 1)])
def test_the_default_weight_suits_a_process_in_any_units(second, level, sampled):
    plant, options = process(second, level), {"sample_time": 5 * second if sampled else None}
    cost = gs.Cost.of_outputs(plant, Qy=level**-2, R=1)
    r = gs.design(plant, cost, gs.PID("PI"), **options)
    stated = float(r.notes[-1].removeprefix("by default, integral_weight is "))
    assert stated == pytest.approx((72 * second * level) ** -2, rel=0.05)
    explicit = gs.evaluate(plant, cost, r.K, gs.PID("PI", integral_weight=stated), **options)
    assert explicit.cost == pytest.approx(r.cost, rel=1e-9)
    assert r.margins.peak_sensitivity < 2
    assert 30 < r.pid.Ti.item() / second < 90


def test_each_loop_gets_its_own_outputs_weight():
    plant = gs.Plant(-np.eye(3), np.eye(3)[:, :2], np.diag([1, 10, 1]), dt=0)
    r = gs.design(plant, gs.Cost([9, 9, 9], 1), gs.PID("PI", pairing=[0, 1]), starts=1)
    assert r.notes == ("by default, integral_weight is 1, 0.01",)


@time_bases
def test_the_picture_follows_a_set_point_with_no_derivative_kick(dt):
    numerator, denominator = [1.0], np.poly([0.9, 0.6] if dt else [-1, -0.3])
    system = signal.dlti(numerator, denominator, dt=dt) if dt else signal.lti(1, denominator)
    plant = gs.Plant.of(system)
    r = gs.design(plant, gs.Cost.of_outputs(plant, 1, 0.1), gs.PID())
    (Kp, Ki, Kd), lag = r.K[0].tolist(), r.pid.filter_time + dt
    s = np.poly1d([1 / dt, -1 / dt] if dt else [1, 0])
    on_error, below = (Kp * s + Ki) * (lag * s + 1), s * (lag * s + 1)
    loop = on_error.c, (below * np.poly1d(denominator) + on_error + Kd * s * s).c
    times, drawn = r.plot(Figure()).axes[0].lines[0].get_data()
    if dt:
        steps = np.rint(times / dt).astype(int)
        expected = signal.dstep((*loop, dt), n=steps[-1] + 1)[1][0][steps, 0]
    else:
        expected = signal.step(loop, T=times)[1]
    assert drawn == pytest.approx(expected, abs=1e-8)
    assert drawn[-1] == pytest.approx(1, abs=0.02)
