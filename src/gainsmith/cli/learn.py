"""`gainsmith learn`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from gainsmith.cli import arguments
from gainsmith.cli.arguments import Output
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
    anneal: Annotated[bool | None, Parameter(negative="--no-anneal")] = None,
    verify: Annotated[bool, Parameter(negative="--no-verify")] = True,
    output: Output = None,
    report: Path | None = None,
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
        Whether a rollout method raises the discount by stages. By default, where it must.
    verify
        Whether to check the policy on fresh full-length episodes.
    output
        Save the result, as .json or .mat.
    report
        Write an HTML page.
    json
        Print one JSON object in place of the summary.
    """
    own = "env", "output", "report", "json"
    settings: dict[str, Any] = {key: x for key, x in locals().items() if key not in (*own, "own")}

    from gainsmith.api.learn import learn as run
    from gainsmith.cli.summary import print_result

    arguments.require_writable(output, report, Path(env))
    try:
        result = run(_source(env), **settings)
    except (NotFoundError, KeyboardInterrupt) as error:
        if (best := getattr(error, "best", None)) is not None and best.history:
            say("the best policy so far follows; it is not verified")
            if output is not None:  # An earlier, verified result must not be replaced by it.
                best.save(spare := output.with_suffix(f".unverified{output.suffix}"))
                say(f"it is saved as {spare}")
            print_result(best, json)
        raise
    arguments.deliver(result, output, report, json)


def _source(env: str) -> Any:
    from gainsmith.io.log_file import read_log

    if env.endswith(".py"):
        raise InputError(f"register the environment in {env}, and give {Path(env).stem}:ITS_ID")
    if Path(env).suffix.lower() not in (".json", ".npz", ".mat") and not Path(env).is_file():
        if ":" in env:  # A module beside the user is found, as `python` would find it.
            sys.path.append(os.getcwd())
        return env
    with arguments.naming(env):
        log, ignored = read_log(Path(env))
    arguments.note_ignored(env, ignored)
    return log
