"""Orthonormal columns for a design, and the columns that prevent them.

With R'R = Σ w·xx', the columns R⁻ᵀx are orthonormal under the weights. Fits on them are well
conditioned whatever the variables' units. These functions prepare one study, so `x` is
(terms, rows), with no batch axis.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from pqstats.arrays import Array, blocks, dot, gram

# A column is dependent when less than this share of its length is new, as in R's lm.
DEPENDENT = 1e-7
# Cross-products cannot tell a share below this from rounding, so QR takes over.
DOUBTFUL = 1e-3
# Rounding leaves R⁻ᵀx about 1e-16 times its largest variance inflation factor from orthonormal.
# Past this factor a second pass mends that (Yamamoto et al., 2015, ETNA 44).
LARGEST_INFLATION = 1e3


def triangular_factor(x: Array, weight: Array) -> tuple[Array, bool]:
    """Return R with R'R = x W x', and whether the columns are clearly independent."""
    products = gram(x[None], weight[None])[0]
    factor, failed = lapack.dpotrf(products)
    if not failed and (factor.diagonal() ** 2 > DOUBTFUL**2 * products.diagonal()).all():
        return factor, True
    factor = np.zeros((len(x), len(x)))
    for part in blocks(x.shape[1], min(len(x), 64)):
        factor = triangle_of(np.vstack([factor, (x[:, part] * np.sqrt(weight[part])).T]))
    return factor, False


def dependencies(factor: Array) -> dict[int, Array]:
    """For each column that earlier ones determine, the combination of columns that is zero."""
    size = factor.shape[1]
    span, kept, found = np.zeros((len(factor), 0)), [], {}
    for index in range(size):
        column = factor[:, index]
        new = column - span @ (span.T @ column)
        new -= span @ (span.T @ new)
        if np.linalg.norm(new) > DEPENDENT * np.linalg.norm(column):
            span = np.column_stack([span, new / np.linalg.norm(new)])
            kept.append(index)
        else:
            found[index] = np.zeros(size)
            found[index][kept] = -np.linalg.solve(span.T @ factor[:, kept], span.T @ column)
            found[index][index] = 1.0
    return found


def triangle_of(matrix: Array) -> Array:
    """R of the QR decomposition."""
    packed = lapack.dgeqrf(matrix)[0][: matrix.shape[1]]
    return packed * (np.arange(len(packed))[:, None] <= np.arange(matrix.shape[1]))


def inverse_triangle(factor: Array) -> Array:
    return lapack.dtrtri(factor)[0]


def orthonormalize(x: Array, weight: Array, factor: Array) -> Array:
    """Overwrite `x` with orthonormal columns; return the map from their coefficients to x's."""
    basis = _divide_out(x, factor)
    if (dot(basis, basis) * dot(factor.T, factor.T)).max() > LARGEST_INFLATION:
        basis = basis @ _divide_out(x, triangular_factor(x, weight)[0])
    return basis


def orthonormal_span(x: Array) -> Array:
    """Orthonormal columns, of mean square 1, with the same span as `x`."""
    weight = np.full(x.shape[1], 1 / x.shape[1])
    factor, independent = triangular_factor(x, weight)
    kept = np.delete(np.arange(len(x)), [] if independent else list(dependencies(factor)))
    span = x[kept]
    orthonormalize(span, weight, triangle_of(factor[:, kept]))
    return span


def _divide_out(x: Array, factor: Array) -> Array:
    """Overwrite `x` with R⁻ᵀx, and return R⁻¹."""
    basis = inverse_triangle(factor)
    for part in blocks(x.shape[1], len(x)):
        x[:, part] = basis.T @ x[:, part]
    return basis
