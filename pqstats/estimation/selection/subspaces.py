"""An orthonormal basis for what each term adds to the terms that are marginal to it.

Term g stands for the subspace

    S_g = span(X_g, its margins, unpenalized columns) ⊖ span(its margins, unpenalized columns),

orthogonal in the weighted inner product. A change of units, origin, reference level or arm labels
mixes a term's columns only with each other and with its margins', so it leaves S_g alone, and with
it the length ‖b_g‖ of the fit's part in S_g. Nothing assumes equal allocation or open arms.

Penalizing that length is the standardized group lasso of Simon and Tibshirani (2012),
Statistica Sinica 22, 983-1001.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from pqstats.arrays import Array
from pqstats.estimation.selection.terms import Terms

# A direction is aliased when less than this share of its length is new, as in R's lm.
ALIASED = 1e-7
# Cross-products cannot tell a smaller share of a sum of squares from rounding error.
ALIASED_IN_GRAM = 1e-12


class Subspaces:
    """A stage's least squares, ‖y − X β‖², in the coordinates b of its terms' subspaces.

    Parameters
    ----------
    x : (columns, k)
    y : (k,)
        The rows times the roots of their weights, or any arrays with the same cross-products
        X'WX, X'Wy and y'Wy, such as the triangle of a QR factorization of [X y].

    Attributes
    ----------
    design : (columns, k)
        Each term's orthonormal basis, in the places of its columns. Rows are zero for aliased
        directions and for unpenalized columns.
    response : (k,)
        `y` less its fit on the unpenalized columns.
    rank : (terms,)
        The dimension of each subspace.
    n_unpenalized : int
        The rank of the unpenalized columns.
    """

    def __init__(self, terms: Terms, x: Array, y: Array) -> None:
        self.terms, self.response_squares = terms, float(y @ y)
        self._length = _nonzero(np.sqrt(np.einsum("ck,ck->c", x, x)))
        x = x / self._length[:, None]

        basis, to_basis = (part[0] for part in _orthonormal(x[None, terms.unpenalized]))
        self.n_unpenalized = int(np.count_nonzero(basis.any(axis=1)))
        x_shares, y_shares = x @ basis.T, basis @ y
        self._x_on_unpenalized, self._y_on_unpenalized = x_shares @ to_basis, y_shares @ to_basis
        x -= x_shares @ basis
        self.response = y - y_shares @ basis

        self.design = np.zeros_like(x)
        self._maps = []
        for columns, margins in terms.batches:
            if margins.size:
                basis, to_basis = _orthonormal(x[margins])
                shares = x[columns] @ basis.swapaxes(1, 2)
                self.design[columns], weights = _orthonormal(x[columns] - shares @ basis)
                self._maps.append((columns, margins, -weights @ shares @ to_basis))
            else:
                self.design[columns], weights = _orthonormal(x[columns])
            self._maps.append((columns, columns, weights))
        self.rank = terms.total(np.asarray(self.design.any(axis=1)))

    def residual(self, coef: Array) -> Array:
        """The residual (k,) at coordinates `coef` (columns,)."""
        return self.response - coef @ self.design

    def params(self, coef: Array) -> Array:
        """The coefficients β (columns,) of the original columns at coordinates `coef`."""
        params = np.zeros(len(coef))
        for columns, sources, weights in self._maps:
            parts = coef[columns][:, None] @ weights
            params += np.bincount(sources.ravel(), parts.ravel(), len(coef))
        params[self.terms.unpenalized] = self._y_on_unpenalized - params @ self._x_on_unpenalized
        return params / self._length

    def standardize(self, scores: Array) -> Array:
        """Turn scores (columns, units) of the original columns into scores of `design`."""
        scores = scores / self._length[:, None]
        scores -= self._x_on_unpenalized @ scores[self.terms.unpenalized]
        standardized = np.zeros_like(scores)
        for columns, sources, weights in self._maps:
            standardized[columns] += weights @ scores[sources]
        return standardized

    def mean_square(self, squares: Array) -> Array:
        """Average squares (columns,) over each term's dimensions."""
        return self.terms.total(squares) / np.maximum(self.rank, 1)

    def least_squares(self) -> tuple[Array, int]:
        """Coordinates (columns,) of an unpenalized fit, and the rank of the whole model."""
        gram = self.design @ self.design.T
        factor, pivots, rank, _ = lapack.dpstrf(gram, tol=ALIASED_IN_GRAM)
        coef, used = np.zeros(len(gram)), pivots[:rank] - 1
        if rank:
            coef[used] = lapack.dpotrs(factor[:rank, :rank], self.design[used] @ self.response)[0]
        return coef, rank + self.n_unpenalized


def _orthonormal(x: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span each of x (batch, width, k), and M with those rows = M x."""
    if x.shape[1] == 1:
        # Most terms have one column, whose decomposition is its length.
        singular, rotation = np.sqrt(np.einsum("bwk,bwk->bw", x, x)), np.ones((1, 1, 1))
    else:
        missing = x.shape[1] - x.shape[2]
        padded = np.pad(x, [(0, 0), (0, 0), (0, missing)]) if missing > 0 else x
        _, singular, rotation = np.linalg.svd(padded.swapaxes(1, 2), full_matrices=False)
    weights = rotation / np.where(singular > ALIASED, singular, np.inf)[..., None]
    return weights @ x, weights


def _nonzero(length: Array) -> Array:
    """Lengths to divide by: a column of zeros stays as it is."""
    return np.where(length > 0, length, 1.0)
