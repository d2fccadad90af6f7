"""Calls from several threads give what they give one at a time, and change no shared setting."""

import multiprocessing
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

import gainsmith as gs

SPRING = {"A": [[0, 1], [-1, -0.5]], "B": [0, 1], "C": [1, 0], "dt": 0}


def design(structure=None):
    return gs.design(gs.Plant(**SPRING), gs.Cost(1, 1), structure)


def stack(count):
    A = np.random.default_rng(0).normal(size=(count, 2, 2))
    return gs.design(gs.Plant(A, np.eye(2), dt=1), gs.Cost(1, 1))


JOBS = [
    lambda: design().K,
    lambda: design(gs.OutputFeedback()).K,
    lambda: design(gs.PID()).K,
    lambda: stack(20).K,
    lambda: stack(1200).K,
    lambda: gs.learn(gs.Plant([[1.1]], [1], dt=1), cost=gs.Cost(1, 1), budget=3000).K,
    lambda: repr(gs.check(gs.Plant(**SPRING), [[2.0]], gs.OutputFeedback()).margins),
]


def together():
    """Start every job twice at one instant, each under error settings of its own thread."""
    start = threading.Barrier(2 * len(JOBS))

    def run(job):
        np.seterr(under="ignore", over="raise")
        settings = np.geterr()
        start.wait()
        answer = job()
        assert np.geterr() == settings
        return answer

    with ThreadPoolExecutor(start.parties) as threads:
        return list(threads.map(run, 2 * JOBS))


def in_a_new_process():
    sys.setswitchinterval(1e-4)
    warnings.simplefilter("error")
    first = together()  # These threads also race to import modules and to load compiled code.
    filters, errors = list(warnings.filters), np.geterr()
    second = together()
    assert (warnings.filters, np.geterr()) == (filters, errors)
    return first + second


def test_threads_agree_with_one_at_a_time_to_the_last_bit():
    alone = [job() for job in JOBS]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        np.testing.assert_equal(process.submit(in_a_new_process).result(), 4 * alone)
