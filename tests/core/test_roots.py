"""A covariance operator in each of its forms, against the dense matrix that it stands for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from maxpost.solvers import roots
from maxpost.solvers.factors import sparse as products
from maxpost.solvers.roots import Root

SHAPES = {"seed": st.integers(0, 2**16), "levels": st.integers(1, 6), "block": st.integers(1, 3)}
quick = settings(max_examples=20, deadline=None, derandomize=True)


def blocked(rng, levels, block, rest=3):
    """Rows that each touch one level's block, the root of their inverse Gram matrix, and that inverse."""
    many = levels * block
    marks = np.kron(np.repeat(np.eye(levels), 9, axis=0), np.ones(block))
    rows = np.hstack([marks, np.ones((len(marks), rest))]) * rng.normal(size=(len(marks), many + rest))
    gram = rows.T @ rows
    inverse = np.linalg.inv(gram[:many, :many])
    carry = inverse @ gram[:many, many:]
    core = np.linalg.cholesky(np.linalg.inv(gram[many:, many:] - gram[many:, :many] @ carry))
    own = np.vstack([np.linalg.cholesky(inverse), np.zeros((rest, many))])
    return (
        rows,
        Root(core, sparse.csr_array(np.vstack([-carry, np.eye(rest)])), sparse.csr_array(own)),
        np.linalg.inv(gram),
    )


def assert_stands_for(root, matrix, rng):
    close = {"rtol": 0, "atol": 1e-9 * np.abs(matrix).max()}
    whole = root.to_dense()
    np.testing.assert_allclose(whole @ whole.T, matrix, **close)
    np.testing.assert_allclose(root.times(np.eye(len(matrix))), matrix, **close)
    np.testing.assert_allclose(root.sd() ** 2, matrix.diagonal(), **close)
    np.testing.assert_allclose(
        root.scaled(2.0).take(np.array([2, 0])).columns(np.array([1]))[:, 0], 4 * matrix[[2, 0], 0], **close
    )
    if not root.is_dense:
        stacks = rng.normal(size=(2, 5, len(matrix)))
        found = root.covariances([root.mapped(sparse.csr_array(each)) for each in stacks])
        np.testing.assert_allclose(found, np.einsum("kni,ij,lnj->kln", stacks, matrix, stacks), **close)


@quick
@given(**SHAPES, is_dense=st.booleans(), clusters=st.sampled_from([2, 40]))
def test_a_root_and_its_sandwiches_are_the_matrices_they_stand_for(seed, levels, block, is_dense, clusters):
    rng = np.random.default_rng(seed)
    rows, root, inverse = blocked(rng, levels, block)
    root = Root(np.linalg.cholesky(inverse)) if is_dense else root
    assert_stands_for(root, inverse, rng)
    residuals = rng.normal(size=len(rows)) * (np.arange(len(rows)) > 7)  # so that the first block is singular
    meat = (rows.T * residuals**2) @ rows
    assert_stands_for(root.around(sparse.csr_array(meat)), inverse @ meat @ inverse, rng)
    scores = (np.eye(clusters)[rng.integers(clusters, size=len(rows))].T * residuals) @ rows
    assert_stands_for(root.sandwiched(sparse.csr_array(scores)), inverse @ scores.T @ scores @ inverse, rng)


def test_sources_that_are_too_many_to_hold_give_the_same(monkeypatch):
    monkeypatch.setattr(roots, "_MOST_LINKED_CELLS", 0)
    rng = np.random.default_rng(0)
    rows, root, inverse = blocked(rng, 5, 2)
    assert_stands_for(root.sandwiched(sparse.csr_array(rows)), inverse, rng)


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
@pytest.mark.parametrize("density", [0.03, 0.15])
def test_sparse_products_are_the_dense_ones(monkeypatch, threshold, density):
    monkeypatch.setattr(products, "_WORTH_COMPILING_NS", threshold)
    rng = np.random.default_rng(1)
    left, right = (rng.normal(size=(50, 60)) * (rng.random((50, 60)) < density) for _ in range(2))
    matrix, stored = rng.normal(size=(60, 60)), sparse.csr_array(left)
    found = products.row_forms(stored, matrix, sparse.csr_array(right))
    np.testing.assert_allclose(found, np.diag(left @ matrix @ right.T), atol=1e-12)
