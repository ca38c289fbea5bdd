"""The degrees of freedom of a sandwich over several restrictions at once.

It is taken as a Wishart matrix with the same total variance of its entries (Tipton and Pustejovsky 2015). That has
more degrees of freedom than each restriction has alone, as far as they rest on different clusters or rows.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from maxpost.arrays import Array
from maxpost.errors import ChangedDataError
from maxpost.regression.inference.bread import influences
from maxpost.regression.inference.keyed import KeyedRows, indicator
from maxpost.regression.inference.refits import Refits
from maxpost.regression.inference.visibility import cluster_keys
from maxpost.regression.model.batch import Batch
from maxpost.solvers.addition import Matrix, dense

# With so many degrees of freedom for each restriction, more would hardly change p.
_AMPLE = 50
# In multiplications, and in cells held for the clusters: about a second, and 160 MB.
_MOST_WORK, _MOST_CELLS = 1e9, 2e7


def joint_df(refits: Refits | None, clusters: tuple[int, ...], jacobian: Matrix, each: float) -> float:
    """`each` is the harmonic mean of the restrictions' own. Without the rows it stands, which is on the safe side."""
    size = jacobian.shape[0]
    if refits is None or refits.informed is None or each > _AMPLE * size:
        return each
    if refits.whole.totals.rows * size**2 > _MOST_WORK or min(clusters, default=1) * size**2 > _MOST_CELLS:
        return each
    iterate = refits.informed
    problem = iterate.posterior.problem
    with suppress(ChangedDataError, np.linalg.LinAlgError), refits.watch.reading():
        solved = iterate.factor.solve(problem.basis.pull_back(dense(jacobian)).T).T
        covariance = solved @ np.array([iterate.information.product(row) for row in solved]).T
        sd = np.sqrt(covariance.diagonal())
        lower = np.linalg.cholesky(covariance / np.outer(sd, sd))  # each row is a restriction's direction
        influence = np.linalg.solve(lower, solved / sd[:, None])
        if clusters:
            [sums] = problem.batches.total(partial(_by_cluster, iterate.beta, influence, int(np.argmin(clusters))))
            shares = sums.merged()[1].reshape(-1, size, size)
            together = np.square(shares).sum() + np.square(np.trace(shares, axis1=1, axis2=2)).sum()
            alone = np.square(np.vecdot(lower @ shares, lower)).sum()
        else:
            together, alone = problem.batches.total(partial(_by_row, iterate.beta, influence, lower))
        return float(each * max((size + 1) * alone / together, 1))
    return each


def _moves(beta: Array, influence: Array, batch: Batch) -> list[Array]:
    pieces = influences(batch, batch.terms(beta).expected, influence)
    return [np.concatenate(each) for each in zip(*pieces, strict=True)]


@np.errstate(all="ignore")
def _by_cluster(beta: Array, influence: Array, way: int, batch: Batch) -> tuple[KeyedRows]:
    """Each cluster's share of the whitened covariance."""
    (changes, products), (keys, clusters) = (
        _moves(beta, influence, batch),
        indicator(cluster_keys(batch.responses.rows, way)),
    )
    sums = [clusters.rmatvec(batch.responses.weighted((changes * each).sum(axis=1))) for each in products]
    return (KeyedRows([(keys, np.vstack(sums).T)]),)


@np.errstate(all="ignore")
def _by_row(beta: Array, influence: Array, lower: Array, batch: Batch) -> tuple[float, float]:
    """The same sums where each row is a cluster, whose share has the rank 1."""
    responses, (changes, products) = batch.responses, _moves(beta, influence, batch)
    strength = 1.0 if responses.strength is None else responses.strength
    whole = 1.0 if responses.copies is None else np.minimum(responses.copies, 1)
    traces = (changes * products).sum(axis=(0, 1)) * strength
    own = (np.tensordot(lower, changes, 1) * np.tensordot(lower, products, 1)).sum(axis=1) * strength
    return 2 * float(responses.count(traces**2 * whole)), float(responses.count(np.square(own).sum(axis=0) * whole))
