"""Every product of a mixed design equals that of its plain matrix."""

import numpy as np
import pytest
from scipy import sparse

from maxpost.designs.block import Block
from maxpost.designs.design import Design
from maxpost.designs.parts import Coded, Dense, Sparse
from maxpost.designs.rows import Rows
from maxpost.designs.sources import InMemory, spread_out


def mixed(n, kinds):
    rng = np.random.default_rng(0)
    codes, numbers = rng.integers(0, 6, (2, n)), rng.normal(3, 1, (n, 7))
    thin = sparse.random_array((n, 6), density=0.2, rng=rng, format="csr")
    pieces = {
        "c": (Dense(numbers), numbers),
        "f": (Dense(np.asfortranarray(np.tile(numbers, (2, 1)))[:n]), numbers),
        "h": (Dense(numbers[:, :2].astype(np.float32)), numbers[:, :2].astype(np.float32)),
        "s": (Sparse(thin), thin.toarray()),
        "k": (Coded(codes[0].astype(np.int8), 5), np.eye(6)[codes[0], 1:]),
        "v": (Coded(codes[1], 5, numbers[:, 0]), np.eye(6)[codes[1], 1:] * numbers[:, :1]),
    }
    parts, matrices = zip(*(pieces[kind] for kind in kinds), strict=True)
    centre = np.concatenate([[0], *(np.full(part.n_columns, 3.0 * isinstance(part, Dense)) for part in parts)])
    return Design(n, parts, True), np.column_stack([np.ones(n), *matrices]) - centre, centre


@pytest.mark.parametrize("n", [50, 12_000])
@pytest.mark.parametrize("kinds", ["c", "f", "s", "kv", "hkcsv"])
@pytest.mark.parametrize("sets", [(), (2,), (10,)])
def test_products(n, kinds, sets):
    design, matrix, centre = mixed(n, kinds)
    rng, block = np.random.default_rng(1), Block.gather(design, centre)
    coefficients, values = rng.normal(size=(*sets, design.n_columns)), rng.normal(size=(*sets, n))
    np.testing.assert_allclose(block.matvec(coefficients), coefficients @ matrix.T, atol=1e-10)
    np.testing.assert_allclose(block.rmatvec(values), values @ matrix, atol=1e-8)
    np.testing.assert_allclose(block.squared().rmatvec(values), values @ matrix**2, atol=1e-8)
    for weights in (np.ones(n), rng.random(n), rng.normal(size=n)):
        np.testing.assert_allclose(block.gram(weights), matrix.T * weights @ matrix, atol=1e-8)
    chosen = np.flatnonzero(rng.random(design.n_columns) < 0.6)
    for narrow in (block.select(chosen), Block.gather(design.select(chosen), centre[chosen])):
        np.testing.assert_allclose(narrow.rmatvec(values), values @ matrix[:, chosen], atol=1e-8)


def test_blocks_cover_the_rows_once_and_in_order():
    design, matrix, centre = mixed(60_000, "cks")
    blocks = InMemory(Rows(design, np.arange(60_000.0))).blocks()
    ys, total = blocks.total(lambda rows: ([rows.y], Block.gather(rows.design, centre).rmatvec(rows.y)))
    assert len(ys) > 1
    np.testing.assert_array_equal(np.concatenate(ys), np.arange(60_000))
    np.testing.assert_allclose(total, np.arange(60_000) @ matrix)


def test_a_sample_does_not_fall_in_step_with_a_cycle():
    rows = spread_out(1000, 12_000)
    assert (np.diff(rows) > 0).all()
    assert np.bincount(rows % 12).min() > 50
