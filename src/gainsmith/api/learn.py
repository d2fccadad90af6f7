"""`learn`: from a simulator, or a log, to a checked policy."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gainsmith.api.learn_inputs import (
    StageCost,
    family_of,
    known_cost,
    method_for,
    require_room,
    source_of,
)
from gainsmith.api.learned import Learned
from gainsmith.api.learning import (
    CRITICS,
    Best,
    Request,
    learn_from,
    require_minimum,
    with_covariance,
)
from gainsmith.api.safe_inputs import Bounds, SafeOptions, plan_of
from gainsmith.errors import InputError, NotFoundError
from gainsmith.io.progress import Progress, reporting
from gainsmith.optim.sharing import valid_executor
from gainsmith.policies.families import Family, Linear
from gainsmith.policies.policy import Policy
from gainsmith.problem.cost import Cost
from gainsmith.problem.inputs import choice, count
from gainsmith.problem.plant import Plant
from gainsmith.sampled import shaping
from gainsmith.sampled import verify as checking
from gainsmith.sampled.identify import Brief, identify_log
from gainsmith.sampled.runner import Runner, SimulatorFailure
from gainsmith.sampled.simulator import MAX_HORIZON
from gainsmith.sampled.transitions import Log

_UNBUDGETED_SCALE = 100_000  # Steps, by which a run with no budget is said to be half done.
_ONE_START = "every episode starts alike; a reset that varies would teach more, and test more"


def learn(
    env: Any,
    *,
    budget: int | None = None,
    policy: str | Family = "affine",
    method: str = "auto",
    cost: Cost | Callable[[Any, Any], float] | None = None,
    setpoint: ArrayLike | None = None,
    trim: ArrayLike | None = None,
    termination: str = "failure",
    start: ArrayLike | Policy | None = None,
    horizon: int | None = None,
    anneal: bool | None = None,
    verify: bool = True,
    seed: int = 0,
    executor: Any = None,
    progress: bool | Callable[[Progress], None] | None = None,
    bounds: Bounds | None = None,
    confidence: float | None = None,
    discount: float | None = None,
    step: Any = None,
    samples: str | None = None,
    batch: int | None = None,
    updates: int | None = None,
) -> Learned:
    """Learn a policy from rollouts alone, by discount-annealed policy gradient, and check it.

    Parameters
    ----------
    env
        A Gymnasium environment, vector environment or id; a `Simulator`; a `Plant`, with its
        `cost`; or a `Log`.
    budget
        The most simulator steps to take, the check's included. Without one, it stops by itself.
    policy
        "affine", "linear", "piecewise", "network" or "gaussian", or the same with settings:
        `Linear`, `Features`, `Piecewise`, `Network` or `Gaussian`.
    method
        "critic" or "lstdq" fit a critic to all steps so far. "reinforce", "gpomdp" (or "pgt"),
        "natural", "actor-critic" and "two-point" estimate gradients from fresh rollouts.
        "safe" makes only updates that are sure to help.
    cost, setpoint, trim
        Replaces the simulator's cost: a `Cost` on `y - setpoint` and `u - trim`, or a function
        of (y, u).
    termination
        What a terminated episode means: "failure" or "goal".
    start
        The gain or the earlier policy to begin from, stabilising or not. Zero by default.
    horizon
        The steps in a full episode, where the simulator does not say or should be overruled.
    anneal
        Whether a rollout method raises the discount by stages. By default it does if the
        starting policy diverges or falls.
    verify
        Whether to check the policy on fresh full-length episodes.
    seed
        The same seed gives the same result.
    executor
        Any `concurrent.futures.Executor`, or a Dask client, to share out batches of episodes to
        copies of a Python simulator. The result is the same.
    progress
        True shows a bar on stderr during long runs, as does the default on a terminal. A function
        is called with each `Progress`.
    bounds, confidence, discount
        For "safe": its `Bounds`; the chance that every promise holds, 0.95 by default; and the
        discount of the return that the promises concern, `1 - 2 / horizon` by default.
    step, samples, batch, updates
        For "safe": a step rule and an error bound, the tightest by default; a fixed number of
        episodes for each update; and the most updates, 1,000 by default.

    Raises
    ------
    InputError
        An argument is malformed.
    NotFoundError
        The check failed, the budget could not pay for it, or the simulator raised or returned
        NaN. Its `best` holds the best policy so far, as does that of a KeyboardInterrupt.

    Examples
    --------
    >>> import gainsmith as gs
    >>> r = gs.learn(gs.Plant(2, 1, dt=1), cost=gs.Cost(1, 1))
    >>> r.K.round(4), r.verified
    (array([[1.618]]), True)
    """
    steps = math.inf if budget is None else count("budget", _whole(budget), 1, 10**12)
    seed = count("seed", seed, 0, 2**64)
    horizon = None if horizon is None else count("horizon", horizon, 1, MAX_HORIZON)
    goal = choice("termination", termination, ("failure", "goal")) == "goal"
    with ExitStack() as stack:
        source = None if isinstance(env, Log) else source_of(env, cost, stack)
        spaces = env.spaces if source is None else source.spaces
        hidden = isinstance(env, Plant) and env.C is not None  # Its cost is on the state.
        weight, priced = known_cost(None if hidden else cost, setpoint, trim, spaces)
        mean, gaussian, root = family_of(policy, spaces.inputs)
        if root is None and isinstance(start, Policy) and start.covariance is not None:
            root = np.asarray(np.linalg.cholesky(start.covariance))
        method = method_for(method, mean, gaussian, spaces)
        plans = bool(verify) and budget is not None
        request = Request(mean, gaussian, root, method, weight, start, anneal, plans)
        blank = shaping.blank(mean, spaces, start, np.zeros(spaces.observations))
        require_room(blank, horizon or spaces.horizon)
        if method not in (*CRITICS, "safe"):
            shaping.require_few(len(blank.parameters) - spaces.inputs)
        runner = source and Runner(
            source,
            np.random.default_rng(seed),
            horizon or spaces.horizon,
            priced,
            goal,
            valid_executor(executor),
        )
        safe = SafeOptions(bounds, confidence, discount, step, samples, batch, updates)
        if method != "safe":
            safe.refuse()
        elif runner:
            request = replace(request, safe=plan_of(safe, mean, gaussian, root, blank, runner))
        best = Best(blank, lambda: runner.steps if runner else 0)

        def result(check: checking.Verification | None = None, verified: bool = False) -> Learned:
            final = replace(best.policy, shapes=(spaces.observation_shape, spaces.action_shape))
            counts = best.steps(), runner.resets if runner else 0
            trail = tuple(best.history), best.notes
            return Learned(final, *counts, verified, check, method, seed, spaces.dt, *trail)

        stack.enter_context(np.errstate(all="ignore"))  # A loop may well diverge.
        fault: str | None
        try:
            if not runner:
                _from_log(env, request, priced, best)
                check, fault = None, "a log has no episodes to check it on; pass verify=False"
            else:
                show = stack.enter_context(reporting(_wanted(progress)))
                if show is not None:
                    runner.after_batch = lambda: show(best.shift, _done(runner.steps, steps))
                check, fault = _from_simulator(runner, request, best, steps, verify)
        except SimulatorFailure as failure:
            message = f"the simulator {failure} at step {best.steps():,}"
            ending = "the best policy so far is kept"
            if best.steps() <= 1:
                ending = f"it was given an action of shape {spaces.action_shape}"
            raise NotFoundError(f"{message}; {ending}", result()) from failure.__cause__
        except (KeyboardInterrupt, InputError) as interruption:
            interruption.best = result()  # type: ignore[union-attr]
            raise
    if verify and fault is not None:
        if request.safe is not None:
            fault += ". The promises hold all the same; verify=False returns the policy"
        raise NotFoundError(f"the policy is not verified: {fault}", result(check))
    return result(check, bool(verify))


def _whole(budget: Any) -> Any:
    return int(budget) if isinstance(budget, float) and budget.is_integer() else budget


def _wanted(progress: Any) -> Any:
    return sys.stderr is not None and sys.stderr.isatty() if progress is None else progress


def _done(steps: int, budget: float) -> float:
    return steps / (budget if budget < math.inf else steps + _UNBUDGETED_SCALE)


def _from_simulator(
    runner: Runner, request: Request, best: Best, budget: float, verify: bool
) -> tuple[checking.Verification | None, str | None]:
    runner.limit = lambda runner: budget - (checking.reserve(runner, budget) if verify else 0)
    learn_from(runner, request, best)
    if not best.history:
        best.notes += ("no update was made",)
    runner.limit = lambda runner: budget
    unchecked = checking.Outcome(None, None)
    check, fault, resting = checking.verify(runner, best.policy, best.aim) if verify else unchecked
    if runner.resets > 1 and not runner.starts_vary:
        best.notes += (_ONE_START,)
        fault = fault and f"{fault}. Also, {_ONE_START}"
    if resting is not None and not best.aim.regulates and request.safe is None:
        best.policy = shaping.resting_at(best.policy, request.mean, resting)
    return check, fault


def _from_log(log: Log, request: Request, priced: StageCost | None, best: Best) -> None:
    data, spaces = log.transitions, log.spaces
    if request.method not in CRITICS or not isinstance(request.mean, Linear):
        raise InputError("a log supports linear policies, by the methods 'critic' and 'lstdq'")
    if priced is not None:
        data = data._replace(costs=priced(data.observations, data.actions))
    elif not log.priced:
        raise InputError("the log has no costs or rewards; add them, or give cost=")
    lstdq = request.method == "lstdq"
    findings = identify_log(data, Brief(request.mean, spaces.limits, 200, request.weight, lstdq))
    require_minimum(findings.design)
    best.found(findings)
    best.policy = with_covariance(best.policy, findings.design, request)
