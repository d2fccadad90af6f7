"""The exported C, compiled strictly and run in closed loop beside Python."""

import ctypes
import shutil
import subprocess

import control
import numpy as np
import pytest
from results import COST, KINDS, PLANT, STEPPED, result_of

import gainsmith as gs

pytestmark = [
    pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed"),
    pytest.mark.filterwarnings("ignore::gainsmith.GainsmithWarning"),
]
STRICT = [
    "gcc",
    "-std=c99",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-pedantic",
    "-Wdouble-promotion",
    "-O2",
]
FEATURES = """#include "c.h"
void c_features(const c_real y[C_NY], c_real z[C_NZ])
{ z[0] = y[0]; z[1] = y[1]; z[2] = y[0] * y[1]; }
"""


class Compiled:
    def __init__(self, result, folder, precision="double", flags=(), **keywords):
        header, source, test = result.to_c("c", folder, precision=precision, **keywords)
        sources = [source]
        if "c_features" in header.read_text():
            sources.append(folder / "features.c")
            sources[-1].write_text(FEATURES)
        subprocess.run([*STRICT, *sources, test, "-o", folder / "test", "-lm"], check=True)
        subprocess.run([folder / "test"], check=True, capture_output=True)
        # Linked with -ffast-math, a library would change this process's floating-point mode.
        subprocess.run([*STRICT, *flags, "-c", "-fPIC", *sources], cwd=folder, check=True)
        objects = [path.with_suffix(".o") for path in sources]
        subprocess.run(["gcc", "-shared", *objects, "-o", folder / "c.so", "-lm"], check=True)
        self.library, self.memory = (
            ctypes.CDLL(str(folder / "c.so")),
            np.full(200, np.nan, precision[0]),
        )
        self.library.c_init(self.memory.ctypes)

    def __call__(self, y):
        y, u = np.array(y, self.memory.dtype), np.zeros(1, self.memory.dtype)
        self.code = self.library.c_step(self.memory.ctypes, y.ctypes, u.ctypes)
        return u.astype(float)


def in_python(result, dt):
    """Return the law as a function, sampled by python-control, and the plant's step."""
    if isinstance(result, gs.Learned):
        return result.policy, STEPPED.A, STEPPED.B, np.eye(2), 0, 0
    law, plant = result.to_control(), getattr(result.plant, "plants", [result.plant])[0]
    law, x = law if result.dt else law.sample(dt, "tustin"), np.zeros(law.nstates)
    setpoint, trim = result.operating_point

    def act(y):
        nonlocal x
        u, x = law.C @ x + law.D @ (y - setpoint), law.A @ x + law.B @ (y - setpoint)
        return trim - u

    C = np.eye(2) if result.measures_state or plant.C is None else plant.C
    model = control.ss(plant.A, plant.B, C, 0, plant.dt)
    model = model if plant.dt else model.sample(dt)
    return act, model.A, model.B, C, setpoint, trim


@pytest.mark.parametrize("precision", ["float", "double"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_controller_matches_python_in_closed_loop(kind, precision, tmp_path):
    result, runs = result_of(kind), []
    dt = result.dt or 0.01
    act, A, B, C, setpoint, trim = in_python(result, dt)
    for law in (act, Compiled(result, tmp_path, precision, sample_time=dt)):
        getattr(law, "reset", lambda: None)()
        x, inputs = np.array([0.5, -0.3]), []
        for _ in range(300):
            inputs.append(law(C @ x + setpoint))
            x = A @ x + B @ (inputs[-1] - trim)
        runs.append(np.array(inputs))
    np.testing.assert_allclose(
        *runs, atol=np.abs(runs[0]).max() * (1e-4 if precision == "float" else 1e-10)
    )


@pytest.mark.parametrize("flags", [(), ("-ffast-math",)])
def test_a_float_integrator_at_50_keeps_moving_at_10_khz(tmp_path, flags):
    result = gs.design(gs.Plant(-1, 1, dt=0), gs.Cost(1, 1), gs.PID("PI"))
    law = Compiled(result, tmp_path, "float", flags, sample_time=1e-4)
    law.memory[1] = 50.0
    first, *_, last = (law([0.01]).item() for _ in range(10_001))
    assert law.memory[1] == pytest.approx(50.01, abs=1e-5)
    assert first - last == pytest.approx(0.01 * result.pid.Ki.item(), 1e-2)


def test_saturation_does_not_wind_up(tmp_path):
    result = gs.design(gs.Plant(-1, 1, dt=0), gs.Cost(1, 1), gs.PID("PI"))
    law = Compiled(result, tmp_path, sample_time=0.01, limits=(-1, 2))
    assert [law([-100]).item() for _ in range(1000)] == [2] * 1000
    assert abs(law([0]).item()) < 1e-9
    law.memory[0] = 0.5  # The set point.
    assert law([0]).item() > 0
    before = law.memory.copy()
    assert (law([np.nan]).item(), law.code) == (0, 1)
    np.testing.assert_equal(law.memory, before)


def test_an_unstable_controller_stays_bounded_under_saturation(tmp_path):
    plant = gs.Plant.of(control.tf([1, -1], [1, -2, 0]))  # No stable controller stabilises it.
    result = gs.design(plant, gs.Cost(1, 1), gs.FixedOrder(2, direct=False))
    assert np.linalg.eigvals(result.controller.A).real.max() > 0
    law = Compiled(result, tmp_path, sample_time=1e-3, limits=1)
    assert max(abs(law([1.0]).item()) for _ in range(20_000)) == 1
    assert np.abs(law.memory[:3]).max() < 1e4


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "give the sample_time"),
        ({"sample_time": 0.5}, "unstable; sample faster"),
        ({"sample_time": 0.01, "name": "a; b"}, "C identifier"),
        ({"sample_time": 0.01, "limits": (0, 1)}, "exclude the operating point"),
        ({"sample_time": 0.01, "precision": "half"}, "'float'"),
    ],
)
def test_refusals_write_nothing(keywords, message, tmp_path):
    with pytest.raises(gs.InputError, match=message):
        gs.design(PLANT, COST).to_c(folder=tmp_path, **keywords)
    assert not list(tmp_path.iterdir())


def test_a_gain_that_rounding_ruins_is_refused(tmp_path):
    result = gs.design(gs.Plant(1e9 + 32, 1, dt=1), gs.Cost(1, 1))
    with pytest.raises(gs.InputError, match="precision='double'"):
        result.to_c(folder=tmp_path)


@pytest.mark.parametrize("dt", [0, 0.1])
@pytest.mark.parametrize("running", [False, True])
def test_a_step_in_the_set_point_gives_no_derivative_kick(tmp_path, dt, running):
    plant = gs.Plant(-0.2, 1, 1, dt=0, delay=0.5)
    result = gs.design(plant, gs.Cost(1, 0.1), gs.PID(), sample_time=dt or None)
    law = Compiled(result, tmp_path, sample_time=0.1)
    Kp, Ki, Kd = (x.item() for x in result.pid[:3])
    assert Kd / result.pid.filter_time > 0.1 * Kp
    if running:
        law.memory[0] = 3.0
        assert law([3.0]) == 0.0
    law.memory[0] = 5.0
    waited = 0.1 * (np.arange(5) + 0.5 * (not dt))  # Tustin's integral starts with half a step.
    np.testing.assert_allclose([law([3.0])[0] for _ in waited], 2.0 * (Kp + Ki * waited), rtol=1e-9)
