"""Gaussian and piecewise-linear policies on a known plant, for `design` and `evaluate`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gainsmith.api import full_state
from gainsmith.api.assessment import Assessment, assess_full_state
from gainsmith.api.details import FullStateDetails
from gainsmith.api.full_state_design import design_full_state
from gainsmith.api.options import Options
from gainsmith.api.result import Result, Stage
from gainsmith.arrays import Array
from gainsmith.errors import InputError, NotFoundError
from gainsmith.exact.methods import DIRECTIONS, METHODS
from gainsmith.exact.piecewise import TwoSided
from gainsmith.optim.annealing import Schedule, anneal
from gainsmith.optim.protocols import Method
from gainsmith.optim.steps import Backtracking
from gainsmith.policies.families import Gaussian, Linear, Piecewise
from gainsmith.problem.cost import Cost, covariance_root
from gainsmith.problem.inputs import MAX_ENTRY, choice, number, real_array, shaped
from gainsmith.problem.plant import Plant
from gainsmith.problem.regulator import Regulator, frozen, regulator

ModelPolicy = Gaussian | Piecewise


def problem_of(
    plant: Any, cost: Any, policy: Any, discount: float, noise: Any, plain: bool
) -> Regulator:
    """Return the full-state problem behind a policy. `plain` says that no other option was set."""
    if not isinstance(policy, Gaussian) and noise is not None:
        raise InputError(
            "noise needs a gs.Gaussian policy, whose covariance may be 0; or see gs.H2"
        )
    name = f"gs.{type(policy).__name__}"
    if not (isinstance(plant, Plant) and isinstance(cost, Cost) and plain):
        raise InputError(f"{name} takes one gs.Plant and a gs.Cost, with no margin or sample_time")
    if plant.continuous or plant.delay is not None:
        raise InputError(f"{name} needs a discrete-time plant with no delay")
    if isinstance(policy, Piecewise) and plant.B.size > 1:
        raise InputError(f"{name} has an exact cost for one state and one input only; see gs.learn")
    problem = regulator(plant, cost, discount)
    if isinstance(policy, Gaussian):
        if problem.discount == 1.0:
            raise InputError(
                "under noise the cost is infinite without a discount; give one below 1"
            )
        if policy.mean not in ("affine", "linear") and not isinstance(policy.mean, Linear):
            raise InputError("a Gaussian policy has an exact cost only about a linear mean")
    return problem


def _covariance(name: str, value: Any, size: int, signals: str) -> Array:
    root = covariance_root(name, 0.0 if value is None else value, size, signals)
    return root @ root.T


@dataclass
class _Noise:
    """A Gaussian policy's terms: the entropy's weight, and the two covariances."""

    problem: Regulator
    entropy: float
    V: Array
    W: Array

    @classmethod
    def of(cls, problem: Regulator, policy: Gaussian, noise: Any) -> "_Noise":
        n, m = problem.B.shape
        entropy = number("entropy", policy.entropy, "a weight of 0 or more", 0.0, MAX_ENTRY)
        V = _covariance("covariance", policy.covariance, m, "inputs")
        return cls(problem, entropy, V, _covariance("noise", noise, n, "states"))

    def stirred(self) -> Regulator:
        """Return the noiseless problem with the same gradient in K."""
        problem, g = self.problem, self.problem.discount
        kicks = problem.B @ self.V @ problem.B.T + self.W
        return problem._replace(initial=frozen(problem.second_moment + g / (1.0 - g) * kicks))

    def curvature(self, P: Array) -> Array:
        return self.problem.R + self.problem.discount * self.problem.B.T @ P @ self.problem.B

    def cost(self, P: Array) -> float:
        each = float(np.vdot(self.problem.R, self.V))
        if self.entropy:
            each -= 0.5 * self.entropy * float(np.linalg.slogdet(math.tau * math.e * self.V)[1])
        return float(np.vdot(P, self.stirred().second_moment)) + each / (
            1.0 - self.problem.discount
        )

    def require_spread(self) -> None:
        if self.entropy and np.linalg.matrix_rank(self.V, hermitian=True) < len(self.V):
            raise InputError("with entropy, the covariance must be given and positive definite")


def evaluate_policy(problem: Regulator, K: Any, policy: ModelPolicy, noise: Any) -> Assessment:
    """Return the cost and the gradients of a Gaussian or a piecewise-linear policy."""
    if isinstance(policy, Piecewise):
        point = _two_sided(problem, policy).at(_pair("K", K), problem.shift)
        return Assessment(
            point.cost, point.gradient, point.p, point.growth < 0.0, point.slopes.astype(complex)
        )
    terms = _Noise.of(problem, policy, noise)
    terms.require_spread()
    at = assess_full_state(terms.stirred(), problem.gain("K", K))
    pull = 0.5 * terms.entropy * np.linalg.inv(terms.V) if terms.entropy else 0.0
    slope = (terms.curvature(at.P) - pull) / (1.0 - problem.discount)
    cost = terms.cost(at.P) if at.cost < math.inf else math.inf
    return replace(at, cost=cost, covariance_gradient=slope)


def design_policy(
    plant: Plant, problem: Regulator, policy: ModelPolicy, noise: Any, options: Options
) -> Result:
    """Return the optimal Gaussian or piecewise-linear policy."""
    if isinstance(policy, Piecewise):
        return _design_piecewise(plant, problem, policy, options)
    terms = _Noise.of(problem, policy, noise)
    learned = terms.entropy > 0.0 if policy.learned is None else policy.learned
    if not learned:
        terms.require_spread()
    result = design_full_state(plant, terms.stirred(), None, options)
    if learned:
        terms.V = 0.5 * terms.entropy * np.linalg.inv(terms.curvature(result.P))
    result.cost, result.covariance = terms.cost(result.P), terms.V
    result.law = "u ~ N(-K x, covariance)"
    return result


def _pair(name: str, K: Any) -> Array:
    return shaped(name, real_array(name, K), (1, 2), "the gains above and below zero")


def _two_sided(problem: Regulator, policy: Piecewise) -> TwoSided:
    share = number("above", policy.above, "a share between 0 and 1", 1e-12, 1.0 - 1e-12)
    return TwoSided(problem, problem.second_moment.item() * np.array([share, 1.0 - share]))


@dataclass(slots=True)
class _PiecewiseDetails(FullStateDetails):
    stages: tuple[Stage, ...] = ()

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def history(self) -> tuple[Stage, ...]:
        return self.stages


def _design_piecewise(
    plant: Plant, problem: Regulator, policy: Piecewise, options: Options
) -> Result:
    """Descend; the sole stationary point is the linear optimum, whose proof is the check."""
    method, objective = choice("method", options.method, METHODS), _two_sided(problem, policy)
    start = _pair("start", [0.0, 0.0] if options.start is None else options.start)
    linear = design_full_state(
        plant, problem, None, Options(None, "auto", "auto", None, None, 0, False)
    )
    recipe = Method[Any](DIRECTIONS.get(method, DIRECTIONS["gauss-newton"]), Backtracking(0.25))
    schedule = Schedule(final_tolerance=1e-15, max_steps=options.max_steps or 100_000)

    def stage(point: Any, steps: int) -> Stage:
        return full_state.stage(point.shift, point.cost, point.growth, steps, point.parameters)

    watch = options.observe and (lambda point: options.observe(stage(point, 1)))
    run = anneal(objective, start, problem.shift, recipe, schedule, watch)
    stages = tuple(stage(objective.at(K, shift), steps) for shift, steps, K in run.stages)
    if not (run.point.shift <= problem.shift and run.point.cost <= linear.cost * (1.0 + 1e-8)):
        raise NotFoundError(
            f"no optimum was found: {run.outcome.value}", stages[-1] if stages else None
        )
    base: Any = linear._details
    details = _PiecewiseDetails(problem, base.solution, linear.stable, plant.dt, None, stages)
    law, columns = "u = -K [max(x, 0); min(x, 0)]", ("above 0", "below 0")
    K, P = np.tile(linear.K, 2), np.tile(linear.P.ravel(), 2)
    return replace(linear, K=K, P=P, law=law, columns=columns, method=method, _details=details)
