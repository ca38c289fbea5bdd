"""The checks of plain arguments, through each function that shares them."""

import copy

import numpy as np
import pandas as pd
import pytest

import maxpost as mp

READERS = {
    "law": lambda x: mp.Normal(0, 1).logpdf(x).sum(),
    "fit_distribution": lambda x: mp.fit_distribution(x, "normal").params["mean"],
    "fuse": lambda x: mp.fuse(x, noise=5).params["x"],
    "entropy": lambda x: mp.entropy(mp.Counts(x)),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("container", [tuple, iter, np.uint8, np.ma.array, lambda x: pd.array(x, "Int64")])
def test_the_container_does_not_matter(reader, container):
    assert reader(container([1, 2, 6])) == pytest.approx(reader(np.array([1.0, 2, 6])), rel=1e-14)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("values", [["1", "2"], np.array([1, "2"], object), [[1], [2, 3]], [1j, 2], None])
def test_what_is_not_numbers_is_refused(reader, values):
    with pytest.raises(mp.InputError, match="numbers"):
        reader(values)


@pytest.mark.parametrize("ends", [[1, None], [1, pd.NA], np.ma.array([1, 7], mask=[0, 1])])
def test_every_spelling_of_missing_is_an_open_end(ends):
    assert mp.Censored([1, 2], ends).upper.tolist() == [1, np.inf]


VALUES = pd.Series([1.0, 2, 10])
SHUFFLED = pd.Series([12.0, 11, 15], index=[2, 0, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda other: mp.fit_distribution(VALUES, "normal", weights=other),
        lambda other: mp.fit_distribution(VALUES, "normal", truncation=(None, other + 50)),
        lambda other: mp.fit_distribution(mp.Censored.right(VALUES, [1, 1, 0]), "normal", weights=other),
        lambda other: mp.rank_distributions(VALUES, weights=other),
        lambda other: mp.Censored(VALUES, other),
        lambda other: mp.Censored.right(VALUES, other > 11),
        lambda other: mp.fuse(VALUES, noise=other),
    ],
)
def test_shuffled_labels_are_never_matched_by_position(call):
    with pytest.raises(mp.InputError, match="different orders"):
        call(SHUFFLED)
    call(SHUFFLED.sort_index())


@pytest.mark.parametrize("source", [mp.Normal(0, 1), mp.fuse([1, 2], noise=1)])
@pytest.mark.parametrize(("n", "seed"), [(-1, 0), (2.5, 0), (2, -1), (2, "a")])
def test_sample_checks_its_arguments(source, n, seed):
    with pytest.raises(mp.InputError):
        source.sample(n, seed)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_of_an_estimate_keeps_its_rows(copied):
    fit = mp.fuse([1, 2], noise=1, prior=mp.Normal(0, 1))
    assert copied(fit).prior_effect().loc["x", "mle"] == pytest.approx(1.5)
