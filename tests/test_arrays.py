"""The array operations, on both sides of the shapes at which they change their method."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqstats import arrays

LENGTHS = st.sampled_from([5, arrays.LONG_ROW - 1, arrays.LONG_ROW, 40_000])
SIZES = st.integers(1, arrays.FEW_ROWS + 3)
BATCHES = st.sampled_from([(1, 1), (1, 3), (3, 1), (3, 3)])


def close(ours, subscripts, *operands):
    expected = np.einsum(subscripts, *operands, optimize=True)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-12 * np.abs(expected).max())


@given(LENGTHS, SIZES, SIZES, BATCHES)
def test_products_are_their_sums(length, first, second, batches):
    rng = np.random.default_rng(0)
    left, right = rng.random((batches[0], first, length)), rng.random((batches[1], second, length))
    matrix = rng.random((batches[0], first, second))
    close(arrays.cross_sum(left, right), "bik,bjk->bij", left, right)
    close(arrays.outer_sum(left), "bik,bjk->bij", left, left)
    close(arrays.apply(matrix, right), "bij,bjk->bik", matrix, right)
    close(arrays.dot(left[:, 0] > 0.5, right[:, 0]), "bk,bk->b", left[:, 0] > 0.5, right[:, 0])


@pytest.mark.parametrize("are_equal", [True, False])
@given(LENGTHS, SIZES, st.sampled_from([1, 3]))
def test_gram_weighs_each_member_of_the_batch(are_equal, length, terms, batch):
    rng = np.random.default_rng(0)
    x = rng.random((1, terms, length))
    weights = rng.random((batch, 1 if are_equal else length)) * np.ones(length)
    close(arrays.gram(x, weights), "bk,ik,jk->bij", weights, x[0], x[0])


@given(LENGTHS, st.integers(1, 4), st.integers(1, 5))
def test_quadratic_forms(length, size, count):
    rng = np.random.default_rng(0)
    basis, middle = rng.random((size, size)), rng.random((count, size, size))
    columns = rng.random((size, length))
    mapped = basis.T @ columns
    close(arrays.quadratic(basis, middle, columns), "ik,cij,jk->ck", mapped, middle, mapped)
