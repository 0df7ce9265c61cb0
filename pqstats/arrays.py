"""Small array operations. A leading batch axis of length 1 is shared by the whole batch."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ALL = slice(None)

# Numbers in one temporary block: few enough for the cache, and enough to be worth numpy's overhead.
LARGEST_BLOCK, SMALLEST_BLOCK = 2**18, 2**17


# BLAS copies the factors of a matrix product first. With this few rows, of this length or more,
# that costs more than the arithmetic, and it is quicker to take one row at a time.
FEW_ROWS, LONG_ROW = 7, 1024


def blocks(length: int, width: int, least: int = 64) -> list[slice]:
    """Cut `length` items of `width` numbers each into slices, small beside the whole."""
    numbers = min(max(length * width // 8, SMALLEST_BLOCK), LARGEST_BLOCK)
    step = max(numbers // max(width, 1), least)
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]


def consecutive(sizes: list[int]) -> list[slice]:
    """Slices of these sizes, end to end."""
    return [slice(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes))]


def divide(numerator: Array | float, denominator: Array | float, otherwise: float = 0.0) -> Array:
    """The quotient, and `otherwise` where the denominator is zero."""
    if np.asarray(denominator).all():
        return np.asarray(numerator / denominator)
    quotient = np.full(np.broadcast(numerator, denominator).shape, otherwise, dtype=float)
    return np.divide(numerator, denominator, out=quotient, where=np.not_equal(denominator, 0))


def dot(left: Array, right: Array) -> Array:
    if left.shape[-1] == right.shape[-1] >= LONG_ROW:
        return (left[..., None, :] @ right[..., None])[..., 0, 0]
    return np.einsum("...i,...i->...", left, right)


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def vecmat(vector: Array, matrix: Array) -> Array:
    """`vector` (batch, i) times `matrix` (batch, i, j)."""
    if matrix.shape[1] == 1:  # matmul is slow at this
        return vector * matrix[:, 0]
    return vector @ matrix[0] if len(matrix) == 1 else (vector[:, None] @ matrix)[:, 0]


def transpose(matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2)


def apply(matrix: Array, columns: Array) -> Array:
    """`matrix` (..., i, j) times `columns` (..., j, rows)."""
    if columns.shape[-1] < LONG_ROW or 2 * matrix.shape[-2] > FEW_ROWS:
        return matrix @ columns
    return (matrix[..., None, :] @ columns[..., None, :, :])[..., 0, :]


def cross_sum(left: Array, right: Array) -> Array:
    """Σ l·r' (..., i, j), over the columns l of `left` (..., i, rows) and r of `right`."""
    if left.shape[-1] < LONG_ROW or min(left.shape[-2], right.shape[-2]) > FEW_ROWS:
        return left @ transpose(right)
    if left.shape[-2] > right.shape[-2]:
        return transpose(cross_sum(right, left))
    return matvec(right[..., None, :, :], left)


def outer_sum(columns: Array) -> Array:
    """Σ c·c', over the `columns`. BLAS needs half a general product's work for it."""
    size, length = columns.shape[-2:]
    if length < LONG_ROW or size % 2 == 0 or size == 1:
        return cross_sum(columns, columns)
    # BLAS takes rows in pairs, and is much slower with one left over.
    total = np.empty((*columns.shape[:-1], size))
    total[..., 1:, 1:] = outer_sum(columns[..., 1:, :])
    total[..., 0, :] = total[..., 0] = matvec(columns, columns[..., 0, :])
    return total


def pick(values: Array, index: Array) -> Array:
    """Entries of the last axis, at the places in `index` (batch, places)."""
    if len(index) == 1:
        return values.take(index[0], axis=-1)
    return np.take_along_axis(values, index[:, None] if values.ndim == 3 else index, axis=-1)


def spread(values: Array, mask: Array, fill: float = 0) -> Array:
    """Put `values` where `mask` is true, and `fill` elsewhere."""
    if values.shape[-1] == len(mask):
        return values
    full = np.full((*values.shape[:-1], len(mask)), fill, dtype=values.dtype)
    full[..., mask] = values
    return full


def within(values: Array, mask: Array) -> Array:
    """The entries of the last axis where `mask` is true, as `spread` takes them."""
    return values if mask.all() else values.compress(mask, axis=-1)


def sum_by(group: Array, values: Array, size: int) -> Array:
    """Add up the last axis of `values` within each of `size` groups."""
    flat = values.reshape(-1, values.shape[-1])
    index = group if len(flat) == 1 else group + size * np.arange(len(flat))[:, None]
    sums = np.bincount(index.ravel(), flat.ravel(), size * len(flat))
    return sums.reshape(*values.shape[:-1], size)


def add_by(totals: Array, group: Array, values: Array) -> None:
    """As `sum_by`, into `totals`, at a cost that does not depend on the number of groups."""
    starts = np.arange(0, totals.size, totals.shape[-1])[:, None]
    np.add.at(totals.reshape(-1), (starts + group).ravel(), values.ravel())


def gram(x: Array, weights: Array) -> Array:
    """Σ w·xx', for `x` (batch, terms, rows) and `weights` (batch, rows) of 0 or more."""
    terms, batch = x.shape[-2], len(weights)
    total = np.zeros((batch, terms, terms))
    for part in blocks(x.shape[-1], terms * min(terms, batch)):
        block = x[..., part]
        if batch > terms and len(x) == 1:
            products = (block[0, :, None] * block[0]).reshape(terms * terms, -1)
            total += (weights[:, part] @ products.T).reshape(total.shape)
        else:
            weight = weights[:, None, part]
            if (weight == weight[..., :1]).all():
                total += weight[..., :1] * outer_sum(block)
            else:
                total += outer_sum(np.sqrt(weight) * block)
    return total


def quadratic(basis: Array, middle: Array, columns: Array) -> Array:
    """Return u'·middle·u, with u = basis'·column, for each of `middle` and each column.

    The basis leads to well-conditioned coordinates. Multiplying it into `middle` first would
    square the condition number of the columns.
    """
    size, studies = basis.shape[-1], basis.shape[:-2]
    stacked = middle.reshape(*studies, -1, size)
    count = stacked.shape[-2] // size
    result = np.empty((*studies, count, columns.shape[-1]))
    for part in blocks(columns.shape[-1], 2 * middle.size // max(size, count)):
        mapped = apply(transpose(basis), columns[..., part])
        if count >= size:  # many forms, as for the pairs of many arms, share the products uᵢuⱼ
            products = mapped[..., None, :] * mapped[..., None, :, :]
            forms = stacked.reshape(*studies, count, -1)
            result[..., part] = apply(forms, products.reshape(*products.shape[:-3], size**2, -1))
        else:
            weighted = (stacked @ mapped).reshape(*studies, count, size, -1)
            np.einsum("...bik,...ik->...bk", weighted, mapped, out=result[..., part])
    return np.abs(result, out=result).reshape(*middle.shape[:-2], -1)
