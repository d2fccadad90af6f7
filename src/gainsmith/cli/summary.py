"""Results and verdicts as summaries for people, or as JSON for programs."""

import json
from typing import Any

from gainsmith.api.learned import Learned
from gainsmith.api.outputs.facts import margins_are_quick, summary_of
from gainsmith.api.outputs.text import show
from gainsmith.api.result import Result
from gainsmith.io.plain import plain
from gainsmith.problem.ensemble import Ensemble


def print_result(result: Result | Learned, as_json: bool) -> None:
    """Print a result to stdout."""
    if not as_json:
        return show(summary_of(result))
    print_json(_learned_fields(result) if isinstance(result, Learned) else _design_fields(result))


def print_json(fields: dict[str, Any]) -> None:
    """Print one JSON object, with numbers at full precision and null for infinity."""
    print(json.dumps(plain(fields)))


def _design_fields(result: Result) -> dict[str, Any]:
    names = "law K cost stable optimum P poles dt discount rows columns method steps warnings notes"
    fields = {name: getattr(result, name) for name in names.split()}
    if result.check is not None:
        fields |= result.check._asdict()
    else:
        fields |= {"start_costs": result.start_costs, "lqr_bound": result.lqr_bound}
    if len(result.controller.A):
        fields["controller"] = result.controller
    if result.pid is not None:
        fields["pid"] = result.pid
    if isinstance(result.plant, Ensemble):
        fields["per_plant"] = result.per_plant
    if margins_are_quick(result):
        fields |= {"margins": result.margins, "fragile": result.fragile}
    return fields


def _learned_fields(result: Learned) -> dict[str, Any]:
    names, policy = "law K cost verified check steps resets method seed dt notes", result.policy
    fields = {name: getattr(result, name) for name in names.split()}
    fields |= {name: getattr(policy, name) for name in ("trim", "setpoint", "limits", "memory")}
    fields["stable"] = None  # Episodes cannot prove it; see `verified`.
    if policy.memory:
        fields["centre"] = policy.centre
    if policy.form.hidden:
        fields |= dict(zip(("W1", "b1", "W2"), policy.layers()[2:], strict=True))
    if policy.covariance is not None:
        fields["covariance"] = policy.covariance
    return fields
