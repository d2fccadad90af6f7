"""An executor changes where the work is done, and never its result."""

import multiprocessing
import os
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import cache

import numpy as np
import pytest
from support import UNIT

import gainsmith as gs
from gainsmith.api.stack_design import SPECIALISED_FROM
from gainsmith.optim.sharing import valid_executor

CHAIN = gs.Plant([[0, 1, 0], [0, 0, 1], [1, -2, -1]], [0, 0, 1], C=np.eye(2, 3), dt=0)
CROSSED = gs.Plant(-np.diag([1.0, 2.0]), [[0.2, 1], [1, 0.1]], C=np.eye(2), dt=0)
PAIR = [gs.Plant([[a, 1], [0, 0.5]], [0, 1], C=[1, 0.3], dt=1) for a in (0.9, 1.05)]
SEARCHES = {
    "output": (CHAIN, gs.OutputFeedback()),
    "fixed-order": (CHAIN, gs.FixedOrder(1)),
    "pairings": (CROSSED, gs.PID("PI", pairing="auto")),
    "worst": (gs.Ensemble(PAIR, "worst"), gs.OutputFeedback()),
}


class Counting(Executor):
    """Shows that the work really was handed over."""

    def __init__(self, executor):
        self.inner, self.jobs = valid_executor(executor), 0

    def submit(self, function, *arguments):
        self.jobs += 1
        return self.inner.submit(function, *arguments)


def step(x, u, rng):
    return 0.9 * x + u + 0.01 * rng.normal(size=1), x @ x + u @ u


def falling(x, u, rng):
    return *step(x, u, rng), abs(x[0]) > 1.5


def reset(rng):
    return rng.normal(size=1)


class Unreadable(Exception):
    """Pickle writes it, but cannot read it back."""

    def __init__(self, part, code):
        super().__init__(f"{part} gave {code}")


def raising(x, u, rng):
    if rng.random() < 0.002:
        raise ZeroDivisionError("no mass")
    return step(x, u, rng)


def raising_oddly(x, u, rng):
    if rng.random() < 0.002:
        raise Unreadable("the valve", 7)
    return step(x, u, rng)


def breaking(x, u, rng):
    return step(x * (np.nan if rng.random() < 0.002 else 1.0), u, rng)


def dying(x, u, rng):
    if multiprocessing.parent_process() is not None:
        os._exit(1)
    return step(x, u, rng)


def square(y):
    return np.array([y[0], y[0] * abs(y[0])])


def searched(name, executor=None):
    plant, structure = SEARCHES[name]
    r = gs.design(plant, UNIT, structure, starts=4, seed=3, executor=executor)
    return r.K, r.P, r.start_costs, r.steps, r.pid, [stage.cost for stage in r.history]


@pytest.mark.parametrize("name", SEARCHES)
def test_starts(name, executor):
    counting = Counting(executor)
    np.testing.assert_equal(searched(name, counting), searched(name))
    assert counting.jobs >= 4


def test_a_failed_search_fails_alike(executor):
    plant, errors = gs.Plant([[0, 1], [1, 0]], [0, 1], C=[1, 0], dt=0), []
    for where in (None, executor):
        with pytest.raises(gs.NotFoundError) as caught:
            gs.design(plant, UNIT, gs.OutputFeedback(), starts=3, executor=where)
        errors.append((str(caught.value), caught.value.best))
    np.testing.assert_equal(*errors)


def test_progress_follows_the_starts(threads):
    seen = []
    gs.design(CHAIN, UNIT, gs.OutputFeedback(), starts=4, executor=threads, progress=seen.append)
    assert [x.done for x in seen] == [0.25, 0.5, 0.75, 1.0]


@pytest.mark.parametrize("count", [400, SPECIALISED_FROM + 3])
def test_chunks_of_a_stack(count, executor, tmp_path):
    rng, counting = np.random.default_rng(0), Counting(executor)
    A, B = rng.normal(size=(count, 2, 2)), rng.normal(size=(count, 2, 1))
    A[37], B[37] = 2.0 * np.eye(2), 0.0
    problem = gs.Plant(A, B, dt=1), gs.Cost(1, rng.uniform(1, 2, (count, 1, 1)))
    here = gs.design(*problem, on_failure="return", threads=1)
    there = gs.design(*problem, on_failure="return", executor=counting, out=tmp_path)
    for name in ("K", "P", "cost", "gap_bound", "stable", "status", "messages"):
        np.testing.assert_equal(getattr(there, name), getattr(here, name))
    assert list(there.failed) == [37]
    assert counting.jobs > 1


LESSONS = {
    "critic": (step, {}),
    "reinforce": (falling, {"method": "reinforce", "budget": 2000, "verify": False}),
    "two-point": (step, {"method": "two-point", "budget": 2000, "verify": False}),
    "features": (step, {"policy": gs.Features(square), "budget": 2000, "verify": False}),
    "gymnasium": ("Pendulum-v1", {"method": "two-point", "budget": 3000, "verify": False}),
}


def learned(name, executor=None):
    env, options = LESSONS[name]
    env = env if isinstance(env, str) else gs.Simulator(env, reset, horizon=20)
    r = gs.learn(env, seed=5, executor=executor, **options)
    return r.policy.parameters, r.steps, r.resets, r.check, r.history


learned_here = cache(learned)


@pytest.mark.parametrize("name", LESSONS)
def test_rollouts(name, executor):
    counting = Counting(executor)
    np.testing.assert_equal(learned(name, counting), learned_here(name))
    assert counting.jobs > 1


def failure_of(function, executor):
    simulator = gs.Simulator(function, reset, horizon=20)
    with pytest.raises(gs.NotFoundError) as caught:
        gs.learn(simulator, method="reinforce", budget=50_000, executor=executor)
    return caught.value


@pytest.mark.parametrize("function", [raising, breaking])
def test_a_simulator_fails_at_the_same_step(function, executor):
    here, there = failure_of(function, None), failure_of(function, executor)
    assert str(there) == str(here)
    assert type(there.__cause__) is type(here.__cause__)
    assert (there.best.steps, there.best.resets) == (here.best.steps, here.best.resets)
    np.testing.assert_equal(there.best.K, here.best.K)


def test_an_error_that_pickle_cannot_read_leaves_the_pool_whole(pool):
    error = failure_of(raising_oddly, pool)
    assert "the valve gave 7" in str(error)
    assert "in raising_oddly" in error.__cause__.__notes__[0]
    assert pool.submit(abs, -1).result() == 1


def test_learning_keeps_its_best_policy_when_a_pool_breaks():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as doomed:
        error = failure_of(dying, doomed)
        assert "lost its worker" in str(error)
        assert isinstance(error.best, gs.Learned)
        with pytest.raises(gs.NotFoundError, match="lost a worker"):
            searched("output", doomed)


def test_cancelled_work_is_a_lost_worker():
    class Cancelling(Executor):
        def submit(self, function, *arguments):
            (future := Future()).cancel()
            return future

    with pytest.raises(gs.NotFoundError, match="lost a worker"):
        searched("output", Cancelling())


def test_a_lambda_needs_dask(pool, cluster):
    simulator = gs.Simulator(step, lambda rng: rng.normal(size=1), horizon=20)
    with pytest.raises(gs.InputError, match="top of a module"):
        gs.learn(simulator, executor=pool)
    np.testing.assert_equal(gs.learn(simulator, executor=cluster).K, gs.learn(simulator).K)


def test_a_simulator_that_cannot_be_copied_is_refused(executor):
    simulator = gs.Simulator(step, reset, horizon=20)
    simulator.lock = threading.Lock()
    with pytest.raises(gs.InputError, match=r"cannot be copied.*lock"):
        gs.learn(simulator, executor=executor)


@pytest.mark.parametrize("wrong", [2, "dask", ProcessPoolExecutor])
def test_what_is_no_executor_is_refused(wrong):
    with pytest.raises(gs.InputError, match="Executor or a Dask client"):
        gs.design(CHAIN, UNIT, executor=wrong)
    with pytest.raises(gs.InputError, match="Executor or a Dask client"):
        gs.learn(gs.Simulator(step, reset), executor=wrong)
