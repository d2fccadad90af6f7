import control
import numpy as np
import pytest
from scipy import signal
from support import error, random_problem

import gainsmith as gs

A, B, Q, R, N = random_problem(np.random.default_rng(5), 3, 2)
C = np.array([[1.0, 0.0, 2.0]])
CONTINUOUS, DISCRETE, OPEN = (control.ss(A, B, C, 0, dt) for dt in (0, 0.1, None))


@pytest.mark.parametrize(
    ("name", "args", "keywords"),
    [
        *((name, (A, B, Q, R, *cross), {}) for name in ("lqr", "dlqr") for cross in ((), (N,))),
        ("lqr", (CONTINUOUS, Q, R, N), {}),
        ("lqr", (DISCRETE, Q, R), {}),
        ("lqr", (OPEN, Q, R), {"method": "scipy"}),
        ("dlqr", (OPEN, Q, R), {}),
        ("dlqr", (DISCRETE, Q, R, N), {}),
        ("lqr", (CONTINUOUS, np.eye(4), R), {"integral_action": C}),
        ("dlqr", (A, B, np.eye(4), R), {"integral_action": C}),
        ("lqr", (-1, 2, 3, 4), {}),
    ],
)
def test_matches_python_control(name, args, keywords):
    ours, theirs = (getattr(library, name)(*args, **keywords) for library in (gs, control))
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    assert error(ours[0], theirs[0]) < 1e-9
    assert error(ours[1], theirs[1]) < 1e-9
    assert error(np.poly(ours[2]), np.poly(theirs[2])) < 1e-5  # Slycot's poles are single.


def test_other_systems_and_a_named_cross_term():
    expected = gs.dlqr(A, B, Q, R, N)[0]
    for system in (gs.Plant(A, B, dt=2), signal.StateSpace(A, B, C, [[0, 0]], dt=2)):
        assert np.array_equal(gs.lqr(system, Q, R, N=N)[0], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.dlqr(CONTINUOUS, Q, R), "needs a discrete-time system"),
        (lambda: gs.dlqr(signal.StateSpace(A, B, C, [[0, 0]]), Q, R), "discrete-time system"),
        (lambda: gs.lqr(control.tf(1, [1, 1]), 1, 1), "expected state-space form"),
        (lambda: gs.lqr(A, B, Q), r"expected lqr\(A, B, Q, R"),
        (lambda: gs.lqr(A, B, Q, R, N, N=N), r"expected lqr\(A, B, Q, R"),
        (lambda: gs.lqr(A, B, Q, R, integral_action=np.ones((1, 2))), "integral_action has shape"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(gs.InputError, match=message):
        call()
