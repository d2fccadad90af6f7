"""The Lyapunov equation of a real Schur form, in both time bases.

With T the Schur form of F in continuous time, or of F - I in discrete time, both equations read
`T'X + XT + a T'XT + C = 0`, where a is 0 or 1.
"""

from gainsmith.arrays import Array
from gainsmith.linalg.dense import fill, multiply, multiply_transposed
from gainsmith.linalg.jit import kernel

TILE = 33


@kernel
def _block_size(T: Array, i: int) -> int:
    return 2 if i + 1 < len(T) and T[i + 1, i] != 0.0 else 1


@kernel
def _eliminate(system: Array, size: int) -> None:
    """Solve a system of up to four equations, whose right side and solution are column 4."""
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            if abs(system[i, k]) > abs(system[best, k]):
                best = i
        if best != k:
            for j in range(5):
                system[best, j], system[k, j] = system[k, j], system[best, j]
        system[k, k] = inverse = 1.0 / system[k, k]
        for i in range(k + 1, size):
            factor = system[i, k] * inverse
            for j in range(k + 1, size):
                system[i, j] -= factor * system[k, j]
            system[i, 4] -= factor * system[k, 4]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            system[k, 4] -= system[k, j] * system[j, 4]
        system[k, 4] *= system[k, k]


@kernel
def _solve_block(T: Array, a: float, i: int, j: int, X: Array, XT: Array, system: Array) -> None:
    """Solve for the block of X at (i, j), given the rest of `X T` for its rows."""
    height, width = _block_size(T, i), _block_size(T, j)
    if height == 1 and width == 1:
        mix = 1.0 + a * T[i, i]
        X[i, j] = -(X[i, j] + mix * XT[0, j]) / (T[i, i] + mix * T[j, j])
        return
    for r in range(height):
        for c in range(width):
            row = r * width + c
            system[row, 4] = -X[i + r, j + c]
            for s in range(height):
                mix = (r == s) + a * T[i + s, i + r]
                system[row, 4] -= mix * XT[s, j + c]
                for d in range(width):
                    system[row, s * width + d] = mix * T[j + d, j + c] + (c == d) * T[i + s, i + r]
    _eliminate(system, height * width)
    for r in range(height):
        for c in range(width):
            X[i + r, j + c] = system[r * width + c, 4]


@kernel
def _tile_end(T: Array, begin: int) -> int:
    end = min(begin + TILE - 1, len(T))
    return end + 1 if end < len(T) and T[end, end - 1] != 0.0 else end


@kernel
def _solve_tile(
    T: Array,
    a: float,
    rows: tuple[int, int],
    columns: tuple[int, int],
    X: Array,
    Z: Array,
    XT: Array,
    system: Array,
) -> None:
    """Solve for one tile, given what the tiles above and to the left contribute."""
    (top, bottom), (left, right) = rows, columns
    i = top
    while i < bottom:
        end, j = i + _block_size(T, i), max(left, i)
        first, own = j, XT[i - top :]
        if i > top:
            multiply_transposed(T[top:i, i:end], Z[top:i, j:right], X[i:end, j:right], 1.0, 1.0)
        if i > top and left == top:  # Symmetry gives these rows' entries left of the diagonal.
            multiply_transposed(
                X[top:i, i:end], T[top:i, j:right], own[: end - i, j:right], 1.0, 1.0
            )
        while j < right:
            width = _block_size(T, j)
            _solve_block(T, a, i, j, X, own, system)
            for r in range(end - i):
                for c in range(j, j + width):
                    value, source, target = X[i + r, c], T[c, j:right], own[r, j:right]
                    for k in range(right - j):
                        target[k] += value * source[k]
            j += width
        for r in range(end - i):
            for k in range(first, right):
                Z[i + r, k] = X[i + r, k] + a * own[r, k]
        i = end


@kernel
def solve_triangular(
    T: Array, continuous: bool, X: Array, Z: Array, XT: Array, system: Array
) -> None:
    """Overwrite X, which holds a symmetric C, with the solution.

    Z (n by n), XT (TILE or n by n) and system (4 by 5, finite) are scratch. Z comes to hold
    `X + a X T` for the finished rows, and XT the part of `X T` that is known for the present ones.
    """
    n, a = len(T), 0.0 if continuous else 1.0
    top = 0
    while top < n:
        bottom = _tile_end(T, top)
        known = XT[: bottom - top]
        fill(known, 0.0)
        if top:
            multiply_transposed(T[:top, top:bottom], Z[:top, top:], X[top:bottom, top:], 1.0, 1.0)
            multiply_transposed(X[:top, top:bottom], T[:top, top:], known[:, top:], 1.0, 1.0)
        left = top
        while left < n:
            right = _tile_end(T, left)
            _solve_tile(T, a, (top, bottom), (left, right), X, Z, known, system)
            for i in range(top, bottom):
                for j in range(max(left, i + 1), right):
                    X[j, i] = X[i, j]
            if right < n:
                multiply(
                    X[top:bottom, left:right], T[left:right, right:], known[:, right:], 1.0, 1.0
                )
            left = right
        top = bottom
