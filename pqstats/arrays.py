"""Small array operations. A leading axis, where there is one, is a batch of problems."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Numbers in one temporary block: small enough to stay in cache.
BLOCK = 2**18


def blocks(length: int, width: int, least: int = 64) -> list[slice]:
    """Cut `length` items of `width` numbers each into cache-sized slices."""
    step = max(BLOCK // max(width, 1), least)
    return [slice(start, start + step) for start in range(0, max(length, 1), step)]


def dot(left: Array, right: Array) -> Array:
    return np.einsum("...i,...i->...", left, right)


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def vecmat(vector: Array, matrix: Array) -> Array:
    return (vector[..., None, :] @ matrix)[..., 0, :]


def transpose(matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2)


def spread(values: Array, mask: Array, fill: float = 0) -> Array:
    """Put `values` where `mask` is true, and `fill` elsewhere."""
    if values.shape[-1] == len(mask):
        return values
    full = np.full((*values.shape[:-1], len(mask)), fill, dtype=values.dtype)
    full[..., mask] = values
    return full


def sum_by(group: Array, values: Array, size: int) -> Array:
    """Add up the last axis of `values` within each of `size` groups."""
    flat = values.reshape(-1, values.shape[-1])
    index = group if len(flat) == 1 else (group + size * np.arange(len(flat))[:, None]).ravel()
    return np.bincount(index, flat.ravel(), size * len(flat)).reshape(*values.shape[:-1], size)


def gram(x: Array, weights: Array) -> Array:
    """Return ``x @ diag(w) @ x.T`` for each row w of `weights`, which are not negative."""
    terms, batch = len(x), len(weights)
    total = np.zeros((batch, terms, terms))
    for part in blocks(x.shape[1], terms * min(terms, batch)):
        block = x[:, part]
        if batch > terms:
            products = (block[:, None] * block).reshape(terms * terms, -1)
            total += (weights[:, part] @ products.T).reshape(total.shape)
        else:
            # A product of an array with its own transpose takes half the work.
            own = weights[:, None, part]
            scaled = block if (own == 1).all() else np.sqrt(own) * block
            total += scaled @ transpose(scaled)
    return total


def quadratic(basis: Array, middle: Array, columns: Array) -> Array:
    """Return u'·middle·u, with u = basis'·column, for each of `middle` and each column.

    The basis leads to well-conditioned coordinates. Multiplying it into `middle` first would
    square the condition number of the columns.
    """
    size = len(basis)
    result = np.empty((middle.size // size**2, columns.shape[1]))
    for part in blocks(columns.shape[1], 2 * len(result) * size):
        mapped = basis.T @ columns[:, part]
        weighted = (middle.reshape(-1, size) @ mapped).reshape(len(result), size, -1)
        np.einsum("bik,ik->bk", weighted, mapped, out=result[:, part])
    return np.abs(result, out=result).reshape(*middle.shape[:-2], -1)
