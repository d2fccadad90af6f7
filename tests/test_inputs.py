from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from support import UNIT

import gainsmith as gs

A, B = [[0, 1], [3, 0]], [[0], [20]]
PLANT = gs.Plant(A, B, dt=0)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.array(x, np.uint8),
        lambda x: np.array(x, np.float32),
        lambda x: np.array(x, ">f8"),
        lambda x: np.array(x, complex),
        lambda x: np.asfortranarray(x, float),
        lambda x: np.repeat(np.array(x, float), 2, axis=1)[:, ::2],
        lambda x: [[Fraction(entry) for entry in row] for row in x],
        sparse.csr_array,
    ],
)
def test_any_kind_of_matrix_gives_the_same_gain(convert):
    plant, cost = gs.Plant(convert(A), convert(B), dt=0), gs.Cost(convert([[4, 1], [1, 2]]), 2)
    assert np.array_equal(
        gs.design(plant, cost).K, gs.design(PLANT, gs.Cost([[4, 1], [1, 2]], 2)).K
    )


@pytest.mark.parametrize("Q", [3, [3, 3], [[3, 3]], [[3], [3]], np.float32(3)])
@pytest.mark.parametrize("R", [2, [2], [[2]]])
def test_scalars_and_diagonals(Q, R):
    expected = gs.design(PLANT, gs.Cost(3 * np.eye(2), 2 * np.eye(1))).K
    assert np.array_equal(gs.design(gs.Plant(A, [0, 20], dt=0), gs.Cost(Q, R)).K, expected)


def test_inputs_are_neither_modified_nor_shared():
    given = [np.array(x, float) for x in (A, B, [[4, 1], [1, 2]], [[2]], [[0.1], [0]], [[9, 9]])]
    kept = [x.copy() for x in given]
    plant, cost = gs.Plant(*given[:2], dt=0), gs.Cost(*given[2:5])
    for method in ("auto", "gauss-newton"):
        gs.design(plant, cost, start=given[5], method=method)
    assert all(np.array_equal(x, y) and x.flags.writeable for x, y in zip(given, kept, strict=True))
    given[0][:] = 7
    assert np.array_equal(plant.A, A)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.Plant(A, B), "dt is missing"),
        (lambda: gs.Plant(A, B, dt=-1), "dt is -1"),
        (lambda: gs.Plant(A, B, dt=np.nan), "dt is nan"),
        (lambda: gs.Plant(A, B, dt="0.1"), "dt is '0.1'"),
        (lambda: gs.Plant([[0, np.nan], [0, 0]], B, dt=0), r"A\[0, 1\] is NaN"),
        (lambda: gs.Plant(np.full((9, 9), np.inf), B, dt=0), r"A\[0, 0\] is inf"),
        (lambda: gs.Plant(np.full((9, 9), 1e200), B, dt=0), "at most 1e.100"),
        (lambda: gs.Plant(A, [[0], [None]], dt=0), r"B\[1, 0\] is None"),
        (lambda: gs.Plant(A, [0, "1"], dt=0), r"B\[1\] is '1'"),
        (lambda: gs.Plant(A, [0, 1j], dt=0), r"B\[1\] is complex"),
        (lambda: gs.Plant(A, [0, 10**400], dt=0), r"B\[1\] is 1000"),
        (lambda: gs.Plant(A, np.ma.masked_equal([0, 1], 0), dt=0), "masked"),
        (lambda: gs.Plant([[0, 1], [0]], B, dt=0), "A is ragged"),
        (lambda: gs.Plant([], B, dt=0), "A is empty"),
        (lambda: gs.Plant([[0, 1, 2], [0, 1, 2]], B, dt=0), r"\(2, 3\); expected \(2, 2\)"),
        (lambda: gs.Plant(A, [[0, 1]], dt=0), r"B .* expected \(2, 1\).*transposed"),
        (lambda: gs.Plant(A, B, [[1, 0, 0]], dt=0), r"C has shape \(1, 3\); expected \(1, 2\)"),
        (lambda: gs.Plant(A, B, dt=0, states=["x"]), "a list of 2 names"),
        (lambda: gs.Plant(sparse.eye_array(10**5), B, dt=0), "the limit is 10,000"),
        (lambda: gs.Cost([[1, 2], [0, 1]], 1), r"Q\[0, 1\] is 2 but Q\[1, 0\] is 0"),
        (lambda: gs.Cost(1, 1, initial=[1, -1]), "initial has eigenvalue -1"),
        (lambda: gs.design(PLANT, gs.Cost(np.eye(3), 1)), r"\(3, 3\); expected \(2, 2\)"),
        (lambda: gs.design(PLANT, gs.Cost(1, [1, 1])), r"R has shape \(2,\)"),
        (lambda: gs.design(PLANT, gs.Cost(1, 1, [[1, 1]])), "N has.*may be transposed"),
        (lambda: gs.design(PLANT, UNIT, start=np.eye(2)), r"start has shape \(2, 2\)"),
        (lambda: gs.design(PLANT, UNIT, discount=0), "discount is 0"),
        (lambda: gs.design(PLANT, UNIT, discount=1.1), "discount is 1.1"),
        (lambda: gs.design(PLANT, UNIT, method="adam"), "expected one of 'auto'"),
        (lambda: gs.design(PLANT, UNIT, step="backtracking"), "needs a method"),
        (lambda: gs.design(PLANT, UNIT, method="gradient", step="theorem1"), "discrete time"),
        (lambda: gs.design(PLANT, UNIT, max_steps=0.5), "max_steps is 0.5"),
        (lambda: gs.design(PLANT, UNIT, progress="yes"), "progress is 'yes'"),
        (lambda: gs.design(UNIT, PLANT), "plant is a Cost"),
        (lambda: gs.evaluate(PLANT, UNIT, None), "K is None"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(gs.InputError, match=message) as failure:
        call()
    assert isinstance(failure.value, ValueError)
