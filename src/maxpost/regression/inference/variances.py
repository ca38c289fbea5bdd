"""From the covariance of the coefficients to that of each row's predictors."""

import numpy as np

from maxpost.arrays import Array
from maxpost.blocks import row_blocks
from maxpost.designs.block import Block
from maxpost.regression.model.batch import predictor_variances
from maxpost.regression.model.coefficients import Coefficients
from maxpost.solvers.addition import Matrix
from maxpost.solvers.roots import Root

# How many entries the rows may have at once, with all that their levels load on.
_ENTRIES_AT_ONCE = 2**22


def predictor_covariances(block: Block, layout: Coefficients, root: Root) -> Array:
    """Shape (predictors, predictors, rows)."""
    if root.loadings is None:
        return np.asarray(predictor_variances(block, layout, root.core)[0])
    rows, found = predictor_rows(block, layout), np.empty((layout.n_predictors, layout.n_predictors, block.n_rows))
    loads = np.diff(root.loadings.indptr) + (0 if root.own is None else np.diff(root.own.indptr))
    entries = sum(int(loads[each.indices].sum()) for each in rows)
    length = -(-block.n_rows // (entries // _ENTRIES_AT_ONCE + 1))
    for stretch in row_blocks(block.n_rows, max(length, 1)):
        found[..., stretch] = root.covariances([root.mapped(each[stretch]) for each in rows])
    return found


def predictor_rows(block: Block, layout: Coefficients) -> list[Matrix]:
    """For each predictor, the CSR array that gives it from the coefficients."""
    from scipy.sparse import csr_array

    whole, shape, found = block.to_sparse(), (block.n_rows, layout.size), []
    for number, span in enumerate(layout.slices):
        if number >= len(layout.columns):
            own = csr_array(np.ones((block.n_rows, 1)))
        else:
            own = whole if layout.columns[number] is None else whole[:, layout.columns_of(number)]
        found.append(csr_array((own.data, own.indices + span.start, own.indptr), shape))
    return found
