"""A learned policy as a summary for people, or as JSON for programs."""

import json
from collections.abc import Iterator

from gainsmith.api.learned import Learned
from gainsmith.arrays import Array
from gainsmith.cli.summary import plain, show_facts, show_matrix


def report(result: Learned, as_json: bool) -> None:
    """Print the result to stdout."""
    policy = result.policy
    if not as_json:
        rows, columns = (
            [f"{x}{i}" for i in range(n)] for x, n in zip("uz", result.K.shape, strict=True)
        )
        columns = (
            [f"y{name[1:]}" for name in columns]
            if len(columns) == len(policy.setpoint)
            else columns
        )
        return show_matrix(show_facts(_facts(result)), "K", result.K, rows, columns)
    names = "law K cost verified check steps resets method seed dt notes"
    fields = {name: getattr(result, name) for name in names.split()}
    fields |= {name: getattr(policy, name) for name in ("trim", "setpoint", "limits", "memory")}
    fields["stable"] = None  # Episodes cannot prove it; see `verified`.
    if policy.memory:
        fields["centre"] = policy.centre
    if policy.form.hidden:
        fields |= dict(zip(("W1", "b1", "W2"), policy.layers()[2:], strict=True))
    if policy.covariance is not None:
        fields["covariance"] = policy.covariance
    print(json.dumps({name: plain(value) for name, value in fields.items()}))


def _listed(values: Array) -> str:
    return ", ".join(f"{value:.6g}" for value in values)


def _facts(result: Learned) -> Iterator[tuple[str, str]]:
    policy, check = result.policy, result.check
    yield "Law", result.law
    if policy.centre.any() or policy.trim.any():
        yield "Set point y0", _listed(policy.setpoint)
        yield "Trim u0", _listed(policy.trim)
    verdict = "verified by sampling" if result.verified else "NOT VERIFIED"
    if check is None:
        yield "Check", f"{verdict}: no episodes were played"
    else:
        low, high = check.interval
        yield "Check", f"{verdict}: {check.falls} of {check.episodes} fresh episodes fell"
        yield "Cost", f"{check.cost:.6g} an episode, 95% interval {low:.6g} to {high:.6g}"
        yield "Return", f"{-check.cost:.6g}"
    yield "Search", f"{result.steps:,} steps and {result.resets:,} resets, method {result.method}"
    for note in result.notes:
        yield "Note", note
    if policy.form.hidden:
        yield "Note", "--json prints the network's weights"
