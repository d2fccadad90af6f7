"""Hard problems from a seed, and a judge of gainsmith's answers that uses none of its solvers.

    python benchmarks/hard_inputs.py 0 100000      # seeds from, and up to
    python benchmarks/hard_inputs.py --seeds 17 42

The judge builds each loop from the manual's definitions, in double precision and, where that
disagrees with gainsmith, in 100 digits. It takes a refusal only with a witness of its own.
"""

import argparse
import faulthandler
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hard_model import (
    Fault,
    in_either_precision,
    precise,
    require,
)
from hard_problems import KINDS, Problem, generate
from hard_refusals import check_infeasible, check_input_error, is_easy
from hard_results import (
    AGREEMENT,
    ROUGH_AGREEMENT,
    check_exact_delay,
    check_extras,
    check_result,
    check_shape,
    feels_rounding,
)
from numpy.linalg import LinAlgError

import gainsmith as gs


class Verdict(NamedTuple):
    """An outcome, what was wrong with it if anything, and gainsmith's processor time."""

    outcome: str
    fault: str | None
    seconds: float


def judge(problem: Problem, time_limit: float | None = None) -> Verdict:
    """Pose a problem and judge the answer. A time limit needs the main thread of a Unix process."""
    began = time.process_time()
    answer: Any = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", gs.GainsmithWarning)
            if time_limit:
                signal.setitimer(signal.ITIMER_PROF, time_limit)
            try:
                answer = problem.design()
            except gs.GainsmithError as error:
                answer = error
            finally:
                seconds = time.process_time() - began
                if time_limit:
                    signal.setitimer(signal.ITIMER_PROF, 0.0)
            if isinstance(answer, gs.Result) and problem.seed % 8 == 0:
                check_extras(problem, answer)
    except Fault as fault:
        return Verdict("result", str(fault), seconds)
    except Exception:
        return Verdict("crash", " ".join(traceback.format_exc(-2).split())[-420:], seconds)
    outcome = type(answer).__name__.replace("Result", "result")
    with warnings.catch_warnings(action="ignore"):
        try:
            return Verdict(outcome + _examine(problem, answer), None, seconds)
        except Exception as fault:  # A judge that breaks has confirmed nothing.
            said = "" if outcome == "result" else f" [{answer}]"
            return Verdict(outcome, f"{fault!r}{said}", seconds)


def _examine(problem: Problem, answer: Any) -> str:
    """Raise a Fault, or return a remark on the outcome."""
    if isinstance(answer, gs.InputError):
        check_input_error(problem, str(answer))
        return ""
    require("malformed" not in problem.traits, "malformed input was accepted")
    if isinstance(answer, gs.NotFoundError):
        sorts = {"no optimum": "full state", "no gain": "not stabilised", "no res": "unconfirmed"}
        sort = next((x for start, x in sorts.items() if str(answer).startswith(start)), "other")
        with suppress(LinAlgError):  # What defeats SciPy's solvers is not easy.
            sort += ", easy" * is_easy(problem)
        return f" ({sort})"
    if isinstance(answer, gs.InfeasibleError):
        in_either_precision(check_infeasible, problem, str(answer))
        return ""
    check_shape(problem, answer.K)
    for note in answer.notes:
        if listed := note.partition("integral_weight is ")[2]:
            weights = {"integral_weight": [float(x) for x in listed.split(",")]}
            problem = replace(problem, structure=problem.structure | weights)
    if not problem.period and "delay" in problem.plants[0]:
        check_exact_delay(problem, answer)
    try:
        in_either_precision(check_result, problem, answer, AGREEMENT)
    except Fault:
        if not feels_rounding(problem, answer):
            raise
        check_result(problem, answer, ROUGH_AGREEMENT, precise)
        return " (limited by rounded data)"
    return ""


def _time_is_up(*_: Any) -> None:
    raise TimeoutError("the time limit has passed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("range", nargs="*", type=int, default=[0, 1000], help="from, and up to")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of a range")
    parser.add_argument("--limit", type=float, default=60.0, help="processor seconds a problem")
    parser.add_argument("--show", help="also list the seeds whose outcome has this text")
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, _time_is_up)
    for seed in range(70):  # Compile, off the clock.
        judge(generate(seed))
    counts: Counter[tuple[str, str]] = Counter()
    longest, total, began = (0.0, 0), 0.0, time.process_time()
    for seed in arguments.seeds or range(*arguments.range):
        # A signal cannot interrupt compiled code.
        faulthandler.dump_traceback_later(10.0 * arguments.limit, exit=True)
        problem = generate(seed)
        outcome, fault, seconds = judge(problem, arguments.limit)
        counts["FAULT" if fault else outcome, problem.kind] += 1
        longest, total = max(longest, (seconds, seed)), total + seconds
        if seed % 5000 == 0:
            print(f"at seed {seed}", file=sys.stderr)
        if fault or seconds > 2.0 or (arguments.show and arguments.show in outcome):
            traits = sorted(problem.traits)
            print(seed, problem.kind, traits, outcome, f"{seconds:.1f} s", fault or "", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(f"{'':40}", *(f"{kind:>7}" for kind in (*KINDS, "all")))
    for outcome in sorted({outcome for outcome, _ in counts}):
        row = [counts[outcome, kind] for kind in KINDS]
        print(f"{outcome:40}", *(f"{count:7}" for count in (*row, sum(row))))
    print(f"longest {longest[0]:.2f} s (seed {longest[1]}); gainsmith {total:.0f} s", end=" ")
    print(f"of {time.process_time() - began:.0f} s")
    return any(outcome == "FAULT" for outcome, _ in counts)


if __name__ == "__main__":
    sys.exit(main())
