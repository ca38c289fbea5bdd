"""Every factor gives what NumPy's dense inverse does."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from maxpost.designs.block import Block
from maxpost.designs.cells import Cells
from maxpost.designs.parts import Coded, Dense, Ones, Sparse
from maxpost.solvers.addition import Addition, MatrixTie, RootTie
from maxpost.solvers.dense import Cholesky
from maxpost.solvers.factors import (
    BlockedCurvature,
    DenseCurvature,
    Outline,
    ProductCurvature,
    RootCurvature,
    cholesky,
    row_covariances,
    schur,
)
from maxpost.solvers.factors import sparse as products
from maxpost.solvers.roots import Root

FORMS = ("dense", "root", "blocked", "no grouping", "iterated", "thinned", "product")


def panel(seed, k=2, groups=14, further=25, rows=150):
    """A design in which a grouping with k columns a level crosses another, and its dense matrix."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, groups + 1, rows)
    parts = [Ones(rows), *(Coded(codes, groups, rng.normal(size=rows) if j else None) for j in range(k))]
    parts += [Dense(rng.normal(size=(rows, 2))), Coded(rng.integers(0, further + 1, rows), further)]
    parts.append(Sparse(sparse.random_array((rows, 6), density=0.2, format="csr", rng=rng)))
    ends = np.cumsum([0, *(part.n_columns for part in parts)])
    block = Block(rows, ends[-1], tuple((slice(*ends[j : j + 2]), part) for j, part in enumerate(parts)))
    return block, block.to_dense(), 1 + np.arange(k * groups).reshape(k, groups).T


def curvature_in(form, X, groups, patch):
    gram, others = X.T @ X, np.array([0, groups.size + 1, groups.size + 2])
    if form in ("dense", "root"):
        return DenseCurvature(gram) if form == "dense" else RootCurvature(X)
    if form == "product":
        return ProductCurvature(lambda v: gram @ v, Outline(gram.diagonal(), gram[:1]))
    if form in ("iterated", "thinned"):
        patch.setattr(cholesky, "MOST_DENSE", 0 if form == "iterated" else 12)
        patch.setattr(schur, "_MOST_NEIGHBOURS", -1 if form == "iterated" else 64)
        patch.setattr(schur, "_LEAST_SHARE", 0.01)
    groups = groups[:0] if form == "no grouping" else groups
    further = np.delete(np.arange(len(gram)), np.r_[groups.ravel(), others])
    return BlockedCurvature.of_sparse(sparse.csr_array(gram), groups, further, others)


def addition_for(rng, size, groups, ties):
    within = sparse.kron(sparse.eye_array(len(groups)), np.ones((groups.shape[1],) * 2), format="csr")
    steps = sparse.csr_array(np.diff(np.eye(len(groups)), axis=0))
    kinds = {
        "few": RootTie(np.array([0, groups.size + 1]), rng.normal(size=(1, 2)), np.array([2.0])),
        "within groups": MatrixTie(groups.ravel(), within),
        "across groups": MatrixTie(groups[:, 0], (steps.T @ steps).tocsr()),
    }
    return Addition(0.1 + rng.random(size), tuple(kinds[name] for name in ties))


@pytest.mark.parametrize("form", FORMS)
@given(
    seed=st.integers(0, 99),
    k=st.integers(1, 3),
    held=st.sampled_from([0, 0.2]),
    ties=st.sets(st.sampled_from(["few", "within groups", "across groups"])),
)
@settings(max_examples=8, deadline=None, derandomize=True)
def test_a_factor_is_the_inverse(form, seed, k, held, ties):
    (block, X, groups), rng = panel(seed, k), np.random.default_rng(seed)
    size = X.shape[1]
    addition, free = addition_for(rng, size, groups, ties), rng.random(size) >= held
    whole, inverse = 3 * X.T @ X + addition.to_dense(), np.zeros((size, size))
    inverse[np.ix_(free, free)] = np.linalg.inv(whole[np.ix_(free, free)])
    vectors, places, close = rng.normal(size=(size, 3)), np.arange(size), {"atol": 1e-7, "rtol": 0}
    with pytest.MonkeyPatch.context() as patch:
        curvature = curvature_in(form, X, groups, patch).plus(
            6, Addition(2 * addition.diagonal, tuple(tie.scaled(2) for tie in addition.ties))
        )
        assert (curvature.factor(free).inverse_diagonal()[~free] == 0).all()
        curvature = curvature.plus(0.5, None)
        np.testing.assert_allclose(curvature.product(vectors[:, 0]), whole @ vectors[:, 0], **close)
        np.testing.assert_allclose(curvature.diagonal, whole.diagonal(), **close)
        np.testing.assert_allclose(curvature.to_sparse().toarray(), whole, **close)
        factor = curvature.factor(free)
        assert factor.least_pivot > 0
        np.testing.assert_allclose(factor.solve(vectors, 1e-12), inverse @ vectors, **close)
        np.testing.assert_allclose(factor.solve(vectors[:, 0], 1e-12), inverse @ vectors[:, 0], **close)
        np.testing.assert_allclose(factor.inverse_blocks(groups), inverse[groups[:, :, None], groups[:, None]], **close)
        np.testing.assert_allclose(factor.inverse_blocks(places[None])[0], inverse, **close)
        np.testing.assert_allclose(factor.variances(X[:5]), np.vecdot(X @ inverse, X)[:5], **close)
        root = factor.draw(np.eye(size))
        np.testing.assert_allclose(root @ root.T, inverse, atol=1e-6)
        assert factor.is_direct == (form not in ("iterated", "product"))
        if not factor.is_direct:
            assert np.isnan(factor.log_determinant())
            assert factor.inverse_diagonal() @ whole.diagonal() == pytest.approx(
                inverse.diagonal() @ whole.diagonal(), rel=0.3
            )
            return
        np.testing.assert_allclose(factor.inverse_diagonal(), inverse.diagonal(), **close)
        root, meat = Root(*factor.inverse_parts()), X[::2].T @ X[::2]
        np.testing.assert_allclose(root.times(np.eye(size)), inverse, **close)
        np.testing.assert_allclose(
            root.around(sparse.csr_array(meat)).times(np.eye(size)), inverse @ meat @ inverse, **close
        )
        assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(whole[np.ix_(free, free)])[1])
        assert factor.trace(addition) == pytest.approx(np.trace(inverse @ addition.to_dense()))
        factor, some = pickle.loads(pickle.dumps(factor)), places[::2]
        np.testing.assert_allclose(row_covariances(factor, block, places), np.vecdot(X @ inverse, X), **close)
        crossed = row_covariances(factor, block, places, block.select(some), some)
        np.testing.assert_allclose(crossed, np.vecdot(X @ inverse[:, some], X[:, some]), **close)


@pytest.mark.parametrize("form", FORMS[:1] + FORMS[2:-1])
def test_a_singular_curvature_is_not_called_sound(form, monkeypatch):
    _, X, groups = panel(0, k=1)
    assert curvature_in(form, X, groups, monkeypatch).factor().is_sound(1e-8)
    X[:, -1] = X[:, 3] + X[:, 20] - X[:, 25]
    assert not curvature_in(form, X, groups, monkeypatch).factor().is_sound(1e-8)


@pytest.mark.parametrize("method", ["blas", "sparse", "compiled"])
def test_each_method_gives_the_gram_matrix(method, monkeypatch):
    matrix = sparse.random_array((60, 9), density=0.3, format="csr", rng=0)
    monkeypatch.setattr(products, "gram_costs", lambda _: {method: 0})
    np.testing.assert_allclose(products.dense_gram(matrix), matrix.toarray().T @ matrix.toarray())


@pytest.mark.parametrize("method", ["blas", "mixed", "lookups", "compiled"])
def test_each_method_gives_a_products_entries(method, monkeypatch):
    matrix, rng = sparse.random_array((60, 9), density=0.3, format="csr", rng=0), np.random.default_rng(0)
    dense, rows, columns = np.cov(rng.normal(size=(11, 30))), rng.integers(0, 60, 99), rng.integers(0, 11, 99)
    monkeypatch.setattr(products, "entry_costs", lambda *_: {method: 0})
    expected = (matrix.toarray() @ dense[:9])[rows, columns]
    np.testing.assert_allclose(products.product_entries(matrix, dense, rows, columns), expected)


@pytest.mark.parametrize(("rows", "compiled_from"), [(40, 0), (40, 10**6), (900, 10**6)])
def test_cells_add_up_to_the_cross_product(rows, compiled_from, monkeypatch):
    monkeypatch.setattr("maxpost.designs.cells._COMPILED_ENTRIES", compiled_from)
    monkeypatch.setattr("maxpost.designs.cells._FEW_ENTRIES", 0)
    parts, weights = [part for _, part in panel(0, rows=rows)[0].pieces[1:]], np.linspace(-1, 2, rows)
    for left, right in product(parts, repeat=2):
        cells = Cells.crossed(left, right, weights)
        expected = 3 * (left.to_dense().T * weights) @ right.to_dense()
        np.testing.assert_allclose((cells + cells + cells).to_sparse().toarray(), expected, atol=1e-10)


def test_a_mended_curvature_keeps_the_size_of_each_bend():
    upper = Cholesky.mended(np.array([[1.0, 3], [3, 1]])).upper
    np.testing.assert_allclose(upper.T @ upper, [[3, 1], [1, 3]])
