"""A user's Numba functions, compiled into one loop over a batch of episodes."""

import sys
from collections.abc import Callable
from typing import Any

from gainsmith.arrays import Array, IntArray
from gainsmith.errors import InputError
from gainsmith.sampled.episodes import Episodes
from gainsmith.sampled.sources import generators
from gainsmith.sampled.stepping import ENDING, LENGTH, RUNNING, TERMINATED, Rules, tick


def all_jitted(*functions: Any) -> bool:
    """Return whether each function is Numba's, or None. It does not import Numba to find out."""
    numba = sys.modules.get("numba")
    return numba is not None and all(numba.extending.is_jitted(f) for f in functions if f)


def compiled_player(
    step: Any, reset: Any, observe: Any, features: Any
) -> Callable[[Episodes, int, int], None]:
    """Return a function that does as `Source.fill` does."""
    from numba import njit
    from numba.core.errors import TypingError

    observe = observe or njit(inline="always")(lambda state, rng: state)

    def write_features(column: Array, p: int, d: int) -> None:
        column[p : p + d] = features(column[:p].copy())

    lift = njit(inline="always")(write_features if features else lambda column, p, d: None)

    @njit(nogil=True, error_model="numpy")
    def play(
        starts: Any, rng: Any, rules: Rules, board: Array, status: IntArray, allowance: int
    ) -> None:
        p, m, d, _, _, _ = rules[0]
        states = [reset(starts) for _ in range(len(status))]
        for e in range(len(status)):
            board[0, :p, e] = observe(states[e], rng)
            lift(board[0, :, e], p, d)
        for t in range(len(board)):
            running = tick(rules, board, status, t)
            if not running or running > allowance:
                return
            allowance -= running
            for e in range(len(status)):
                if status[e, ENDING] == RUNNING:
                    status[e, LENGTH] = t + 1  # First, so that a step that raises is counted.
                    outcome = step(states[e], board[t, p + d : p + d + m, e].copy(), rng)
                    if t < 0:  # Never; but it widens the list's type, where a store would round.
                        states.append(outcome[0])
                    states[e], board[t, -1, e] = outcome[0], outcome[1]
                    board[t + 1, :p, e] = observe(outcome[0], rng)
                    lift(board[t + 1, :, e], p, d)
                    if len(outcome) > 2 and outcome[-1]:
                        status[e, ENDING] = TERMINATED

    def fill(episodes: Episodes, seed: int, allowance: int) -> None:
        try:
            play(*generators(seed), episodes.rules(), episodes.board, episodes.status, allowance)
        except TypingError as error:
            raise InputError(
                "Numba cannot compile the functions together: reset and step must give states of "
                "one type, such as float64 vectors, and step a scalar cost"
            ) from error

    return fill
