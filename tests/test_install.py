"""A wheel and a git URL, each in an empty environment. `make test-install` runs these."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hdf5storage
import numpy as np
import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
PROBLEM = {"A": [[0, 1], [2, 0]], "B": [[0], [1]], "Q": [10, 1], "R": 0.1, "dt": 0}
GAIN = [[12.198039, 5.864817]]
NOTICE = "gainsmith: the first run compiles; later runs use the cache.\n"


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


class Install:
    """An environment with a home of its own, and nothing of the checkout on its path."""

    def __init__(self, home, requirement):
        self.home, self.bin = home, home / "env" / "bin"
        venv.create(self.bin.parent, symlinks=True)
        pip("--python", self.bin / "python", "install", "--no-compile", requirement)
        (self.package,) = self.bin.parent.glob("lib/*/site-packages/gainsmith")
        (home / "plant.json").write_text(json.dumps(PROBLEM))

    def run(self, command, **variables):
        program, *arguments = shlex.split(command)
        kept = {key: x for key, x in os.environ.items() if key == "LD_LIBRARY_PATH"}
        return subprocess.run(
            [self.bin / program, *arguments],
            cwd=self.home,
            env={"HOME": self.home, **kept, **variables},
            capture_output=True,
            text=True,
        )

    def design(self):
        """Design, check the gain, and return what was said on stderr."""
        run = self.run("gainsmith design plant.json --json")
        assert run.returncode == 0, run.stderr
        np.testing.assert_allclose(json.loads(run.stdout)["K"], GAIN, rtol=1e-6)
        return run.stderr


def from_a_wheel(home):
    pip("wheel", "--no-deps", "--wheel-dir", home, ROOT)
    install = Install(home, *home.glob("*.whl"))
    with ThreadPoolExecutor(2) as threads:
        return install, list(threads.map(Install.design, [install, install]))


def from_git(home):
    url = ROOT.as_uri().replace("//", "//localhost", 1)  # An older pip wants a host.
    install = Install(home, f"gainsmith[plot] @ git+{url}")
    # Permissions do not bind root, but nobody can make a folder where a file has its name.
    for module in install.package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    return install, [install.design()]


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """Each install, and what its first runs said. They proceed side by side to save time."""
    with ThreadPoolExecutor(2) as threads:
        return {
            name: threads.submit(install, tmp_path_factory.mktemp(name))
            for name, install in (("wheel", from_a_wheel), ("git", from_git))
        }


@pytest.fixture(scope="module")
def core(first_runs):
    install, _ = first_runs["wheel"].result()
    for name in ("state", "memory"):
        shutil.copy(ROOT / f"tests/data/saved/v1-{name}.json", install.home / f"{name}.json")
    hdf5storage.savemat(str(install.home / "v73.mat"), {"A": np.eye(2)}, format="7.3")
    return install


@pytest.fixture(scope="module")
def with_plot(first_runs):
    return first_runs["git"].result()[0]


def test_the_wheel_holds_the_whole_package(core):
    source = ROOT / "src" / "gainsmith"
    for path in (source / "py.typed", *source.rglob("*.py")):
        assert (core.package / path.relative_to(source)).is_file()


def test_two_processes_compile_at_once_and_a_third_reads_their_cache(first_runs):
    install, said = first_runs["wheel"].result()
    assert said == [NOTICE, NOTICE]
    assert install.design() == ""


def test_a_git_install_that_cannot_be_written_caches_in_the_home(first_runs):
    install, said = first_runs["git"].result()
    assert said == [NOTICE]
    assert not list(install.package.rglob("*.jit"))
    assert install.design() == ""


def assert_hints(install, command, extra, cache):
    """With an empty cache any computation would announce a compile, so one line means none."""
    run = install.run(command, NUMBA_CACHE_DIR=cache)
    assert run.returncode == 2
    (line,) = run.stderr.splitlines()
    assert "is not installed; add it with `pip install " in line
    assert f"the `{extra}` extra" in line


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("design plant.json --report report.html", "plot"),
        ("learn Pendulum-v1 --report report.html", "plot"),
        ("sweep plant.json -o study --vary R=1,2", "plot"),
        ("reproduce all --quick", "plot"),
        ("learn Pendulum-v1", "gym"),
        ("design v73.mat", "matlab"),
    ],
)
def test_a_command_names_its_missing_extra_before_any_work(core, tmp_path, command, extra):
    assert_hints(core, f"gainsmith {command}", extra, tmp_path)


def test_workers_name_their_missing_extra_before_any_work(with_plot, tmp_path):
    assert_hints(with_plot, "gainsmith sweep plant.json -o study --workers 2", "cluster", tmp_path)


def test_the_library_names_each_missing_extra(core):
    calls = {"gs.learn('Pendulum-v1')": "gym"}
    for result in ("gs.load('state.json')", "gs.load('memory.json')"):
        methods = {"plot()": "plot", "report('report.html')": "plot", "to_control()": "control"}
        calls |= {f"{result}.{method}": extra for method, extra in methods.items()}
    attempts = [f"try: {call}\nexcept gs.InputError as error: print(error)" for call in calls]
    (core.home / "calls.py").write_text("\n".join(["import gainsmith as gs", *attempts]))
    run = core.run("python calls.py")
    assert (run.returncode, run.stderr) == (0, "")
    for line, extra in zip(run.stdout.splitlines(), calls.values(), strict=True):
        assert f"the `{extra}` extra" in line
    assert not (core.home / "report.html").exists()
