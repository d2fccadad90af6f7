"""The one door to a simulator: it seeds, counts and budgets every episode."""

import math
import pickle
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from gainsmith.arrays import Array, IntArray
from gainsmith.errors import GainsmithError, NotFoundError
from gainsmith.optim.sharing import in_order
from gainsmith.policies.policy import Policy
from gainsmith.sampled.episodes import NO_GUARD, Episodes, Guard
from gainsmith.sampled.sources import Source
from gainsmith.sampled.stepping import BROKEN, CAP, RUNNING, TRUNCATED

DEFAULT_HORIZON = 1000
_CHUNK_NUMBERS = 2**20
_MAX_SHARES = 32


class OutOfSteps(Exception):
    """The steps allowed ran out in the middle of a batch."""


class SimulatorFailure(Exception):
    """The simulator raised, returned NaN, or lost its worker."""


@dataclass
class Runner:
    """Plays batches of episodes.

    Attributes
    ----------
    limit
        The count of steps at which `run` stops, as a function of the runner.
    stage_cost
        Replaces the simulator's costs, given rows of observations and of actions.
    starts_vary
        Whether two episodes have been seen to start differently.
    """

    source: Source
    rng: np.random.Generator
    declared_horizon: int | None
    stage_cost: Callable[[Array, Array], Array] | None = None
    ends_at_goal: bool = False
    executor: Executor | None = None
    limit: Callable[["Runner"], float] = lambda runner: math.inf
    after_batch: Callable[[], None] = lambda: None
    steps: int = 0
    resets: int = 0
    starts_vary: bool = False
    _first_start: Array | None = None
    _longest: int = 0
    _longest_truncated: int = 0

    @property
    def knows_horizon(self) -> bool:
        """Whether the horizon was declared, or no episode has outlasted a truncated one."""
        return bool(self.declared_horizon) or 0 < self._longest == self._longest_truncated

    @property
    def horizon(self) -> int:
        """The steps in a full episode."""
        if self.declared_horizon or not self.knows_horizon:
            return self.declared_horizon or DEFAULT_HORIZON
        return self._longest

    @property
    def left(self) -> float:
        """The steps that may still be taken."""
        return self.limit(self) - self.steps

    @contextmanager
    def sharing(self, share: float, most: float = math.inf) -> Iterator[None]:
        """Allow only a share of the steps that are left, and at most so many."""
        outer, stop = self.limit, self.steps + min(share * self.left, most)
        self.limit = lambda runner: min(outer(runner), stop)
        try:
            yield
        finally:
            self.limit = outer

    def seed(self) -> int:
        """Return a seed for a new batch."""
        return int(self.rng.integers(2**31))

    def whole(self, count: float) -> int:
        """Round a count of episodes up to what the source can run."""
        return math.ceil(count / self.source.width) * self.source.width

    def chunks(self, policy: Policy, count: int, length: int, columns: int = 0) -> Iterator[int]:
        """Split a count of episodes into batches that fit in a fixed amount of memory."""
        p, m, d = policy.form[:3]
        size = self.whole(max(1, _CHUNK_NUMBERS // ((length + 1) * (p + d + 2 * m + 1 + columns))))
        for done in range(0, count, size):
            yield self.whole(min(size, count - done))

    def run(
        self,
        policy: Policy,
        caps: IntArray,
        *,
        seed: int | None = None,
        noise: Array | None = None,
        parameters: Array | None = None,
        guard: Guard = NO_GUARD,
        partial: bool = False,
    ) -> Episodes:
        """Play an episode of at most each cap. Raise OutOfSteps unless all end, or `partial`."""
        (p, m, d), count = policy.form[:3], len(caps)
        board = np.zeros((caps.max() + 1, p + d + 2 * m + 1, count))
        status = np.zeros((count, 3), int)
        status[:, CAP] = caps
        variants = policy.parameters[None] if parameters is None else parameters
        episodes = Episodes(policy, variants, guard, board, status, self.horizon, self.ends_at_goal)
        if noise is not None:
            episodes.noise[:] = noise
        allowance = int(min(max(self.left, 0), 2**62))
        try:
            self._fill(episodes, self.seed() if seed is None else seed, allowance)
        except (GainsmithError, SimulatorFailure):
            raise
        except Exception as error:
            raise SimulatorFailure(f"raised {error!r:.200}") from error
        finally:
            self.steps += sum(episodes.lengths.tolist()) + episodes.idle_steps
            self.resets += episodes.resets
        endings = set(episodes.endings.tolist())
        if BROKEN in endings:
            raise SimulatorFailure("returned NaN")
        self._note(episodes)
        self.after_batch()
        if RUNNING in endings and not partial:
            raise OutOfSteps
        return episodes

    def columns(
        self, policy: Policy, kicks: Array, sigma: float, offset: bool
    ) -> tuple[Array, Array]:
        """Play episodes under noise `sigma kicks`, and return their features and costs.

        The axes are time, signal and episode. With `offset`, the last feature is the constant 1.
        """
        steps, _, count = kicks.shape
        fast = getattr(self.source, "columns", None)
        if fast and self.stage_cost is None and self.left >= steps * count:
            found = fast(policy, kicks, sigma, offset, self.rng)
            if found is not None:
                self.steps, self.resets = self.steps + steps * count, self.resets + count
                self.starts_vary = True  # These simulators draw their starts.
                self.after_batch()
                return found
        episodes = self.run(policy, np.full(count, steps), noise=sigma * kicks.transpose(2, 0, 1))
        features = np.dstack([episodes.signals[:, :-1], *[episodes.live] * offset])
        features *= episodes.live[..., None]
        return features.transpose(1, 2, 0).copy(), episodes.costs.T.copy()

    def _fill(self, episodes: Episodes, seed: int, allowance: int) -> None:
        """Play here, or share the episodes out if each has its own seed and all are affordable."""
        caps, source = episodes.caps, self.source
        shared = self.executor is not None and source.separable(episodes.policy)
        if not shared or len(played := np.flatnonzero(caps)) < 2 or caps.sum() > allowance:
            return source.fill(episodes, seed, allowance)
        firsts = [int(x[0]) for x in np.array_split(played, min(len(played), _MAX_SHARES))]
        shares = list(map(slice, [0, *firsts[1:]], [*firsts[1:], len(caps)]))
        jobs = ((source, episodes.part(share), seed) for share in shares)
        with closing(in_order(self.executor, _play_share, jobs)) as parts:
            for share in shares:
                try:
                    board, status, resets, error = next(parts)
                except NotFoundError as loss:
                    raise SimulatorFailure("lost its worker") from loss.__cause__
                episodes.absorb(share.start, board, status, resets)
                # Stop where one simulator would have, so that even a failure is the same.
                if error is not None:
                    raise error
                if (episodes.endings == BROKEN).any():
                    return

    def _note(self, episodes: Episodes) -> None:
        lengths = episodes.lengths
        if not self.starts_vary and len(starts := episodes.observations[lengths > 0, 0]):
            self._first_start = starts[0] if self._first_start is None else self._first_start
            self.starts_vary = bool((starts != self._first_start).any())
        self._longest = max(self._longest, *lengths.tolist())
        if not self.declared_horizon and (timed_out := episodes.endings == TRUNCATED).any():
            # Some simulators also truncate a blow-up, which says nothing of the horizon.
            sizes = np.abs(episodes.observations).max(2)
            timed_out &= sizes[np.arange(len(sizes)), lengths] < 1e3 * sizes[:, :2].max() + 1e-300
            self._longest_truncated = int(lengths[timed_out].max(initial=self._longest_truncated))
        if self.stage_cost is not None:
            live = episodes.live
            costs = self.stage_cost(episodes.observations[:, :-1][live], episodes.actions[live])
            episodes.costs[live] = costs
        if not math.isfinite(episodes.board.sum()):  # An episode overflowed as it escaped.
            np.nan_to_num(episodes.board, copy=False, posinf=1e100, neginf=-1e100)


def _play_share(
    source: Source, part: Episodes, seed: int
) -> tuple[Array, IntArray, int, Exception | None]:
    """Play part of a batch on a copy of the simulator."""
    source, failure = deepcopy(source), None
    own = replace(part, board=part.board.copy(), status=part.status.copy())  # Dask's are read-only.
    try:
        with np.errstate(all="ignore"):
            source.fill(own, seed, 2**62)
    except Exception as error:
        failure = _portable(error)
    return own.board, own.status, own.resets, failure


def _portable(error: Exception) -> Exception:
    """Return an error that can cross to another process, with its traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:  # It would break a process pool.
        error = RuntimeError(repr(error))
    error.add_note(f"In the worker:\n{trace}")
    return error
