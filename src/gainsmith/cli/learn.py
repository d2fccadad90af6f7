"""`gainsmith learn`."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gainsmith.cli.messages import say
from gainsmith.errors import InputError, NotFoundError


def learn(
    env: str,
    /,
    *,
    budget: int | None = None,
    policy: Literal["affine", "linear", "piecewise", "network", "gaussian"] = "affine",
    method: Literal[
        "auto",
        "critic",
        "lstdq",
        "reinforce",
        "gpomdp",
        "pgt",
        "natural",
        "actor-critic",
        "two-point",
    ] = "auto",
    horizon: int | None = None,
    termination: Literal["failure", "goal"] = "failure",
    seed: int = 0,
    anneal: Annotated[bool, Parameter(negative="--no-anneal")] = True,
    verify: Annotated[bool, Parameter(negative="--no-verify")] = True,
    json: bool = False,
) -> None:
    """Learn a policy from a simulator or a log, and check it on fresh episodes.

    Parameters
    ----------
    env
        A Gymnasium id, `module:id` for one of your own, or a .json or .npz log of steps.
    budget
        The most simulator steps to take, the check's included. Without one, it stops by itself.
    policy
        The family of policies to search.
    method
        The default suits the policy.
    horizon
        The steps in a full episode, where the simulator does not say.
    termination
        What a terminated episode means.
    seed
        The same seed gives the same result.
    anneal
        Whether a rollout method raises the discount by stages.
    verify
        Whether to check the policy on fresh full-length episodes.
    json
        Print one JSON object in place of the summary.
    """
    settings: dict[str, Any] = {k: v for k, v in locals().items() if k not in ("env", "json")}

    from gainsmith.api.learn import learn as run
    from gainsmith.cli.learned_summary import report

    try:
        result = run(_source(env), **settings)
    except (NotFoundError, KeyboardInterrupt) as error:
        if (best := getattr(error, "best", None)) is not None and best.history:
            say("the best policy so far follows; it is not verified")
            report(best, json)
        if isinstance(error, KeyboardInterrupt):
            raise
        message = str(error).replace("verify=False", "--no-verify")
        raise NotFoundError(re.sub(r"(\w+)='(\w+)'", r"--\1 \2", message)) from None
    report(result, json)


def _source(env: str) -> Any:
    from gainsmith.io.log_file import read_log

    if Path(env).suffix.lower() not in (".json", ".npz") and not Path(env).is_file():
        if ":" in env:  # A module beside the user is found, as `python` would find it.
            sys.path.append(os.getcwd())
        return env
    try:
        log, ignored = read_log(Path(env))
    except InputError as error:
        raise InputError(f"{env}: {error}") from None
    if ignored:
        say(f"note: {env}: ignoring {', '.join(map(repr, ignored))}")
    return log
