"""Each experiment writes a table with the reference values, and a figure."""

import csv

import pytest

from gainsmith.cli.main import main


def table(name, folder):
    assert main(["reproduce", name, "--quick", "-o", str(folder / "new")]) == 0
    assert (folder / "new" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    with (folder / "new" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def numbers(rows, key, **where):
    return [float(row[key]) for row in rows if all(row[k] == v for k, v in where.items())]


def test_annealing(tmp_path):
    rows = table("annealing", tmp_path)
    assert numbers(rows, "stages", table="figure-1") == [4, 3, 3, 3, 2, 1, 1]
    assert numbers(rows, "cost", table="natural")[-1] == pytest.approx(128.616717)


def test_gaussian(tmp_path):
    rows = table("gaussian", tmp_path)
    assert numbers(rows, "V", table="entropy 1")[-1] == pytest.approx(0.205798, 1e-4)
    assert numbers(rows, "K", table="entropy 0")[-1] == pytest.approx(0.588403, 1e-5)
    gaps = numbers(rows, "cost_gap", table="energies")
    assert gaps == sorted(gaps, reverse=True)


def test_piecewise(tmp_path):
    rows = table("piecewise", tmp_path)
    ends = [*numbers(rows, "K1", step="120"), *numbers(rows, "K2", step="120")]
    assert ends == pytest.approx([0.588403] * 8, 1e-5)


def test_local_minimum(tmp_path):
    end = [row for row in table("local-minimum", tmp_path) if row["table"] == "path"][-1]
    curvatures = float(end["least_curvature"]), float(end["most_curvature"])
    assert curvatures == pytest.approx((22.11, 8034.04), abs=0.01)


def test_step_sizes(tmp_path):
    found = {
        (row["model"], row["step"]): row["updates"]
        for row in table("step-sizes", tmp_path)
        if row["sigma"] == "1.75"
    }
    unclipped = [found["unclipped", x] for x in ("1e-6", "1e-5", "1e-4", "Cor 4.4", "Cor 5.1")]
    assert unclipped == ["17516", "1714", "div", "890", "499"]
    clipped = [int(found["clipped", x]) for x in ("1e-4", "1e-3", "Cor 5.1", "1/L*", "1/Ls")]
    assert clipped == pytest.approx([6906, 689, 30059, 2885, 1441], 0.01)


def test_sample_sizes(tmp_path):
    rows = table("sample-sizes", tmp_path)
    start = {"table": "needs", "theta": "0"}
    keys = "Chebyshev, Lemma 5.3", "Chebyshev, Lemma 5.5", "Chebyshev, proven PGT bound"
    assert [numbers(rows, key, **start)[0] for key in keys] == pytest.approx(
        [261_414, 56_663, 81_800], 1e-4
    )
    assert numbers(rows, "empirical Bernstein", **start) == pytest.approx([11_500], 0.02)
    for lemma, expected in (("5.3", [0, -0.264, -0.440]), ("5.5", [-0.150, -0.433, -0.541])):
        name, batches = f"stall, Lemma {lemma}", ("10000", "100000", "500000")
        stalls = [numbers(rows, "theta", table=name, batch=batch)[0] for batch in batches]
        assert stalls == pytest.approx(expected, abs=1e-3)


def test_a_folder_that_cannot_be_written(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["reproduce", "piecewise", "-o", str(tmp_path / "file")]) == 2
    assert "cannot be written" in capsys.readouterr().err
