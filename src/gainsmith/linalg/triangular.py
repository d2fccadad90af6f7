"""The Lyapunov equation of a real Schur form, in both time bases.

With T the Schur form of F in continuous time, or of F - I in discrete time, both equations read
`T'X + XT + a T'XT + C = 0`, where a is 0 or 1.
"""

from gainsmith.arrays import Array
from gainsmith.linalg.jit import kernel
from gainsmith.linalg.product import multiply_transposed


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
        inverse = 1.0 / system[best, k]
        for j in range(5):
            system[best, j], system[k, j] = system[k, j], system[best, j] * inverse
        for i in range(size):
            factor = system[i, k] if i != k else 0.0
            for j in range(5):
                system[i, j] -= factor * system[k, j]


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
def solve_triangular(
    T: Array, continuous: bool, X: Array, Z: Array, XT: Array, system: Array
) -> None:
    """Overwrite X, which holds a symmetric C, with the solution.

    Z (n by n), XT (2 by n) and system (4 by 5, finite) are scratch.
    """
    n, a = len(T), 0.0 if continuous else 1.0
    i = 0
    while i < n:
        height = _block_size(T, i)
        end = i + height
        # Z holds X + a X T for the finished rows; symmetry gives these rows' first i columns.
        multiply_transposed(T[:i, i:end], Z[:i, i:], X[i:end, i:], 1.0, 1.0)
        multiply_transposed(X[:i, i:end], T[:i, i:], XT[:height, i:], 1.0, 0.0)
        j = i
        while j < n:
            width = _block_size(T, j)
            _solve_block(T, a, i, j, X, XT, system)
            for r in range(height):
                for c in range(j, j + width):
                    value, source, target = X[i + r, c], T[c, j:], XT[r, j:]
                    for k in range(n - j):
                        target[k] += value * source[k]
            j += width
        for r in range(height):
            for k in range(i, n):
                Z[i + r, k] = X[i + r, k] + a * XT[r, k]
        i = end
    for i in range(n):
        for j in range(i):
            X[i, j] = X[j, i]
