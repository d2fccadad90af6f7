"""Every feature beside its peer: `python benchmarks/everything.py [FEATURE ...] [--seed N]`.

Times are CPU times on one core. Linux only.
"""

import measure  # isort: skip

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from features import FEATURES

HERE = Path(__file__).resolve().parent
# A process inherits its parent's peak memory, so a small one in between starts it and reports.
LAUNCHER = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.executable, sys.argv[1:], os.environ), 0)
print("", used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def process(*words):
    """Run Python afresh, and return its CPU time, its peak memory and what it printed."""
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(words)} failed:\n{done.stderr}")
    if "the first run compiles" in done.stderr:
        return process(*words)
    return *map(float, done.stderr.split()[-2:]), done.stdout


def library(case):
    """Return our time, the peer's, our peak memory, and whether our answer is as good."""
    begin = time.process_time()
    agrees = case.agrees(case.ours(), case.peer())
    rounds = 3 if time.process_time() - begin < 0.3 else 1
    calls = {"ours": case.ours, "peer": case.peer}
    times = measure.side_by_side(calls, 0.03, rounds, time.process_time)
    return times["ours"], times["peer"], measure.peak_bytes(case.ours), agrees


def command_line(case):
    """Return the cells for the command. The script finds margins wherever the command does."""
    seconds, peak, printed = process("-m", "gainsmith", *case.command.split())
    script, margins = case.script or case.peer, '"margins"' in printed and '"cost"' in printed
    np.savez("peer.npz", **script.keywords)
    theirs = process(str(HERE / "peers.py"), script.func.__name__, *["margins"] * margins)[0]
    bare = f" ({ratio(float(Path('before_margins').read_text()), seconds)})" if margins else ""
    return f"{seconds:.2f} s", ratio(theirs, seconds) + bare, size_of(peak)


def ratio(theirs, ours):
    return f"{theirs / ours:.{2 if theirs < ours else 1 if theirs < 10 * ours else 0}f}"


def size_of(count):
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:.{int(count < 1e7)}f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help=", ".join(FEATURES))
    parser.add_argument("--seed", type=int, default=0, help="for other inputs")
    parser.add_argument("--library", action="store_true", help="leave the command line out")
    given = parser.parse_args()
    if unknown := set(given.features) - set(FEATURES):
        parser.error(f"there is no feature {unknown.pop()}; choose among {', '.join(FEATURES)}")
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX has no other switch for threads.
    paths = [str(HERE), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    measure.header(
        *["Feature", "Size", "Peer", "Library", "Ratio", "Memory", "Command", "Ratio", "Memory"]
    )
    for name in given.features or FEATURES:
        make, sizes, unit, peer = FEATURES[name]
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                case = make(np.random.default_rng([given.seed, size, *name.encode()]), size)
                ours, theirs, peak, agrees = library(case)
                cells = command_line(case) if case.command and not given.library else [""] * 3
            first = size == sizes[0]
            measure.row(
                *(
                    name * first,
                    f"{size:,}" + f" {unit[: -1 if size == 1 else None]}" * first,
                    peer.replace("*", r"\*") * first,
                ),
                measure.duration(ours),
                ratio(theirs, ours) + ", worse answer" * (not agrees),
                size_of(peak),
                *cells,
            )


if __name__ == "__main__":
    main()
