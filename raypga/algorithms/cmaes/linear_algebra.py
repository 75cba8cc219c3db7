"""The linear algebra of CMA-ES. Plain loops sum in a fixed order; the order in BLAS depends on its thread count."""

from __future__ import annotations

import math

import numpy as np

from raypga.jit.decorators import compile_noalloc_kernel

U = np.uint64

_MIN_PIVOT = 1e-15


@compile_noalloc_kernel
def add_weighted_rows(out: np.ndarray, start_column: int, weights: np.ndarray, rows: np.ndarray, count: int) -> None:
    """Compute `out[start_column:] += weights[:count] @ rows[:count, start_column:]`, four rows per pass."""
    columns = range(U(start_column), U(len(out)))
    for row in range(0, count - 3, 4):
        a, b, c, d = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
        p, q, r, s = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        for column in columns:
            out[column] += (p * a[column] + q * b[column]) + (r * c[column] + s * d[column])
    for row in range(count - count % 4, count):
        a, p = rows[row], weights[row]
        for column in columns:
            out[column] += p * a[column]


@compile_noalloc_kernel
def factorize_cholesky(matrix: np.ndarray, upper: np.ndarray, scratch: np.ndarray) -> bool:
    """Solve `upper.T @ upper = matrix`, and return False if `matrix` is singular.

    `matrix` must have a unit diagonal. Only its upper triangle is read.
    """
    for row in range(len(matrix)):
        out = upper[row]
        for previous_row in range(row):
            scratch[previous_row] = -upper[previous_row, row]
        for column in range(U(row), U(len(out))):
            out[column] = matrix[row, column]
        add_weighted_rows(out, row, scratch, upper, row)
        if not out[row] > _MIN_PIVOT:
            return False
        inverse_root = 1.0 / math.sqrt(out[row])
        for column in range(U(row), U(len(out))):
            out[column] *= inverse_root
    return True


@compile_noalloc_kernel
def whiten_vector(upper: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite `vector` with the solution z of `z @ upper = vector`. An empty `upper` denotes the identity."""
    for row in range(len(upper)):
        value = vector[row] = vector[row] / upper[row, row]
        for column in range(U(row + 1), U(len(vector))):
            vector[column] -= value * upper[row, column]
