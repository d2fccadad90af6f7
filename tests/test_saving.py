"""Saved results, the report and the plots."""

import json
import os
from dataclasses import fields, is_dataclass
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from matplotlib.figure import Figure
from results import KINDS, NAMES, features, result_of

import gainsmith as gs
from gainsmith.cli.main import main

SAVED = sorted((Path(__file__).parent / "data" / "saved").glob("*.json"))
LAZY = "history", "per_plant", "poles", "lqr_bound", "controller", "steps", "operating_point"


def contents(value):
    if is_dataclass(value):
        names = [x.name for x in fields(value) if x.name[0] != "_" and x.name != "problem"]
        names += LAZY if isinstance(value, gs.Result) else ()
        return {name: contents(getattr(value, name)) for name in names}
    return [contents(x) for x in value] if isinstance(value, tuple) else value


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_opens_whole(kind, tmp_path):
    result = result_of(kind)
    result.save(tmp_path / "first.json")
    loaded = gs.load(tmp_path / "first.json", features=features)
    np.testing.assert_equal(contents(loaded), contents(result))
    loaded.save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_text() == (tmp_path / "second.json").read_text()
    if isinstance(result, gs.Result):
        plant, cost, structure, options = loaded.problem
        assert (gs.design(plant, cost, structure, **options).K == result.K).all()
    result.save(tmp_path / "r.mat")
    assert (scipy.io.loadmat(tmp_path / "r.mat")["K"] == result.K).all()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_files_of_every_released_version_open_whole(path, tmp_path):
    gs.load(path).save(tmp_path / "again.json")
    before, after = (json.loads(x.read_text()) for x in (path, tmp_path / "again.json"))
    assert all(
        after[key] == x for key, x in before.items() if key not in ("gainsmith", "format_version")
    )


def test_features_must_be_given_again(tmp_path):
    result_of("features").save(tmp_path / "r.json")
    with pytest.raises(gs.InputError, match="features=f"):
        gs.load(tmp_path / "r.json").policy([0, 0])


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("state", lambda x: x | {"format_version": 99}, "upgrade"),
        ("state", lambda x: {"A": 1}, "not a saved result"),
        ("state", lambda x: x | {"K": [[1, 2]]}, "K differs"),
        ("pid", lambda x: x | {"history": 3}, "damaged"),
        ("pid", lambda x: {k: v for k, v in x.items() if k != "P"}, "'P' is missing"),
        ("tanh", lambda x: x | {"policy": x["policy"] | {"parameters": [1]}}, "finite parameters"),
    ],
)
def test_damaged_results(kind, change, message, tmp_path):
    result_of(kind).save(path := tmp_path / "r.json")
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(gs.InputError, match=message):
        gs.load(path)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_result(fault, tmp_path, monkeypatch):
    def fail(descriptor):
        raise fault

    result_of("state").save(path := tmp_path / "r.json")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((gs.InputError, KeyboardInterrupt)):
        result_of("pid").save(path)
    assert (gs.load(path).K == result_of("state").K).all()
    assert list(tmp_path.iterdir()) == [path]


def test_the_output_never_replaces_the_problem(tmp_path):
    (path := tmp_path / "p.json").write_text(text := '{"A": 1, "B": 1, "Q": 1, "R": 1, "dt": 0}')
    assert main(["design", str(path), "-o", str(path)]) == 2
    assert path.read_text() == text


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", ["state", "delayed", "fixed-order", "ensemble", "tanh"])
def test_the_report_stands_alone_and_names_stay_text(kind, tmp_path):
    result_of(kind).report(tmp_path / "r.html")
    page, cell = Page((tmp_path / "r.html").read_text("utf-8")), Page(result_of(kind)._repr_html_())
    assert "script" not in page.tags | cell.tags
    assert [link[:15] for link in page.links] == ["data:image/png;"]
    assert result_of(kind).law in page.text
    if kind == "state":
        assert all(x in page.text and x in cell.text for names in NAMES.values() for x in names)


def test_the_plotted_response_settles_where_the_algebra_says():
    result = result_of("state")
    lines = result.plot(Figure()).axes[0].lines
    settled = -np.linalg.solve(result.plant.A - result.plant.B @ result.K, result.plant.B)
    assert [line.get_ydata()[-1] for line in lines] == pytest.approx(settled.ravel(), abs=5e-3)
