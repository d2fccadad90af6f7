"""Every example in the manual runs and prints what the manual shows, and the site builds.

Each page's blocks run in order, in one empty folder and one Python namespace.
docs/architecture.md, under "The manual", says how to write them.
"""

import doctest
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import gainsmith as gs
from gainsmith.cli.main import main

ROOT = Path(__file__).parents[1]
README, MANUAL = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
FENCED = re.compile(
    r"^(?:<!-- (?P<marker>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)


class Block(NamedTuple):
    line: int
    marker: str
    language: str
    code: str


def blocks_of(text):
    blocks = [
        Block(text.count("\n", 0, x.start("code")), x["marker"] or "", x["language"], x["code"])
        for x in FENCED.finditer(text)
    ]
    fences = re.findall(r"^[\s>]*(?:```|~~~)", text, re.MULTILINE)
    assert len(fences) == 2 * len(blocks), "a fence is indented or has more than a language"
    return blocks


def run_pycon(block, names):
    examples = doctest.DocTestParser().get_doctest(block.code, {}, "the block", "", 0)
    examples.globs, report = names, []
    runner = doctest.DocTestRunner(False, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(examples, out=report.append, clear_globs=False)
    assert attempted
    assert not failed, "".join(report)


def run_python(block, names):
    with redirect_stdout(printed := io.StringIO()):
        exec(compile(block.code, f"the block at line {block.line}", "exec"), names)
    return printed.getvalue()


def run_sh(block):
    """Run a block in a shell. If it has only plain commands of ours, save their start-up time."""
    lines = block.code.replace("\\\n", "").splitlines()
    if Path("src").exists() or not all(re.fullmatch(r"gainsmith [^|&<>$*]*", x) for x in lines):
        run = subprocess.run(["sh", "-ec", block.code], capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout + run.stderr
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        for line in lines:
            assert main(shlex.split(line, comments=True)[1:]) == 0, printed.getvalue()
    return printed.getvalue()


def apply_diff(block):
    """Change a copy of the package, which the page's later shell blocks then use."""
    if not Path("src").exists():
        shutil.copytree(Path(gs.__file__).parent, "src/gainsmith")  # With its compiled code.
        os.environ["PYTHONPATH"] = os.path.abspath("src")
    _, *parts = re.split(r"^--- (\S+)\n", block.code, flags=re.MULTILINE)
    assert parts
    for name, hunks in zip(parts[::2], parts[1::2], strict=True):
        file = Path("src/gainsmith", name)
        for hunk in hunks.split("@@\n"):
            lines = [x if x.strip() else " \n" for x in hunk.splitlines(keepends=True)]
            old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
            source = file.read_text("utf-8")
            assert source.count(old) == 1, f"{name} should hold this once:\n{old}"
            file.write_text(source.replace(old, new), "utf-8")


def assert_shown(shown, printed):
    """Each shown line is in the output, in order. Spacing is free, and `...` matches anything."""
    rest = " ".join(printed.split())
    for piece in re.split(r"\n|\.\.\.", shown):
        piece = " ".join(piece.split())
        assert piece in rest, f"{piece!r} is not in its place in:\n{printed}"
        rest = rest.split(piece, 1)[1] if piece else rest


def run_block(block, later, names, printed):
    """Run a block and return its output, which is None if it was not run."""
    if re.fullmatch(r"not run: .+", block.marker):
        return None
    if named := re.fullmatch(r"file: (\S+)", block.marker):
        file = Path(named[1])
        file.write_text(block.code, "utf-8")
        use = f"{file.stem}:" if file.suffix == ".py" else file.name
        assert any(use in x.code and not x.marker for x in later), f"no example uses {file}"
        return ""
    assert not block.marker, "expected the marker 'file: NAME' or 'not run: REASON'"
    match block.language:
        case "pycon":
            run_pycon(block, names)
        case "python":
            return run_python(block, names)
        case "sh":
            return run_sh(block)
        case "diff":
            apply_diff(block)
        case "text":
            if printed is not None:
                assert_shown(block.code, printed)
            return printed
        case _:
            pytest.fail(f"the {block.language!r} block at line {block.line} needs a marker")
    return ""


def run_page(text):
    blocks, names, printed = blocks_of(text), {"__name__": "__main__"}, ""
    for index, block in enumerate(blocks):
        try:
            printed = run_block(block, blocks[index + 1 :], names, printed)
        except Exception as error:
            error.add_note(f"in the block at line {block.line}:\n{block.code}")
            raise


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with mock.patch.dict(os.environ, PATH=path, COLUMNS="100", MPLBACKEND="agg"):
        yield


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_examples(page):
    text = page.read_text("utf-8")
    if "\ngcc " in text and not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    run_page(text)


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "text",
    [
        "```pycon\n>>> 1 + 1\n3\n```",
        "```python\nassert False\n```",
        "```python\nprint(1, 2)\n```\n\n```text\n2\n1\n```",
        "```sh\nfalse\ntrue\n```",
        "```sh\ngainsmith design missing.json\n```",
        "```toml\nA = 1\n```",
        "<!-- file: unused.toml -->\n```toml\nA = 1\n```",
        "<!-- not run -->\n```sh\ntrue\n```",
        "- A list\n\n    ```sh\n    false\n    ```",
    ],
)
def test_a_wrong_or_unchecked_example_fails(text):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        run_page(text)


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    targets = {ROOT / x for x in re.findall(r"\]\(([^)#:]+)[)#]", README.read_text("utf-8"))}
    assert targets >= set(MANUAL)
    assert all(target.exists() for target in targets)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The built site. A strict build fails on a broken link or anchor, or a page left out."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return folder


@pytest.mark.parametrize("module", [gs, gs.safe, gs.theory], ids=lambda module: module.__name__)
def test_every_public_name_is_in_the_reference(site, module):
    pages = "".join(page.read_text("utf-8") for page in site.glob("reference*.html"))
    assert not [name for name in module.__all__ if f'id="{module.__name__}.{name}"' not in pages]


def test_the_site_loads_nothing_from_elsewhere(site):
    for page in site.glob("*.html"):
        remote = r'<(?:script|link|img)[^>]*(?:src|href)="(?:https?:)?//'
        assert not re.search(remote, page.read_text("utf-8")), page.name
