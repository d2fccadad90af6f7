"""What `gainsmith design` does with a stack's result."""

from pathlib import Path

import numpy as np

from gainsmith.api.outputs.facts import Summary
from gainsmith.api.outputs.text import show
from gainsmith.api.stack_design import failure
from gainsmith.api.stack_result import StackResult
from gainsmith.cli.messages import say
from gainsmith.cli.summary import print_json

_MAX_CAUSES = 5


def deliver_stack(result: StackResult, output: Path | None, as_json: bool, on_failure: str) -> None:
    """Save and print the result, and then raise if some plants failed."""
    if output is not None and output.suffix:
        result.save(output)
    failed = result.failed
    if as_json:
        names = "law K cost stable status failed messages dt discount"
        print_json({name: getattr(result, name) for name in names.split()})
    else:
        facts = [
            ("Law", f"{result.law}, with each K {' by '.join(map(str, result.K.shape[1:]))}"),
            ("Solved", f"{len(result) - len(failed):,} of {len(result):,} plants"),
        ]
        if len(failed) < len(result):
            low, high = np.nanmin(result.cost), np.nanmax(result.cost)
            facts += [
                ("Stable", f"{result.stable.sum():,}"),
                ("Cost", f"from {low:.6g} to {high:.6g}"),
            ]
        facts += [
            (f"Plant {index}", text) for index, text in list(result.messages.items())[:_MAX_CAUSES]
        ]
        show(Summary(facts, []))
        if output is None:
            say("each plant has its own gain: -o saves them. For one gain for all, see --objective")
    if len(failed) and on_failure == "raise":
        raise failure(result)
