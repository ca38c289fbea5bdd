import numpy as np
import pytest
import statsmodels.formula.api as smf

import maxpost as mp


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_fits_are_ranked_by_aic(table):
    formulas = {"line": "k ~ x", "none": "k ~ 1", "more": "k ~ x + log_time"}
    ranking = mp.compare({name: mp.fit(formula, table, family="poisson") for name, formula in formulas.items()})
    aic = {name: smf.poisson(formula, table).fit(disp=False).aic for name, formula in formulas.items()}
    assert list(ranking.index) == sorted(aic, key=aic.get)
    above = np.sort(list(aic.values())) - min(aic.values())
    np.testing.assert_allclose(ranking.delta_aic, above, atol=1e-6)
    np.testing.assert_allclose(ranking.weight, np.exp(-above / 2) / np.exp(-above / 2).sum(), rtol=1e-6)


def test_one_model_through_three_doors_and_a_file_ties(table, tmp_path):
    mp.fit("y ~ 1", table[::-1]).save(tmp_path / "model.json")
    fits = {"fit": mp.load(tmp_path / "model.json"), "law": mp.fit_distribution(table.y, "normal")}
    np.testing.assert_allclose(mp.compare(fits | {"fuse": mp.fuse(table.y)}).weight, 1 / 3)


def test_weights_are_repeats_and_labels_are_their_codes(table):
    counts = table.sick.value_counts()[["no", "yes"]]
    fits = {
        "binomial": mp.fit("sick ~ 1", table),
        "softmax": mp.fit("sick ~ 1", table, family="softmax"),
        "law": mp.fit_distribution([0, 1], "bernoulli", weights=counts),
    }
    np.testing.assert_allclose(mp.compare(fits).weight, 1 / 3)


@pytest.mark.parametrize(
    ("other", "family", "cause"),
    [
        ("k ~ gappy", "gaussian", "90 and 86"),
        ("log1p(k) ~ x", "gaussian", "different observations"),
        ("I(k * 1000) ~ x", "gaussian", "same units"),
        ("k ~ x", "poisson", "density"),
        ("k ~ x", "tweedie", "density"),
    ],
)
@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_other_observations_or_measures_are_refused(table, other, family, cause):
    options = {"power": 1.5} if family == "tweedie" else {}
    with pytest.raises(mp.InputError, match=cause):
        mp.compare({"a": mp.fit("k ~ x", table), "b": mp.fit(other, table, family=family, **options)})


def test_a_users_likelihood_is_ranked_with_a_warning(made):
    with pytest.warns(mp.FitWarning, match="never saw the observations behind 'own'"):
        ranking = mp.compare({"own": made("coin"), "law": mp.fit_distribution([1] * 7 + [0] * 3, "bernoulli")})
    assert ranking.aic["law"] == pytest.approx(2 - 14 * np.log(0.7) - 6 * np.log(0.3))


def test_an_exact_fit_takes_all_the_weight(made, table):
    assert mp.compare({"a": mp.fit("twice ~ y", table), "b": made("exact")}).weight.to_dict() == {"b": 1, "a": 0}


@pytest.mark.parametrize("fits", [{}, [1, 2], {"a": "model.json"}])
def test_bad_arguments(fits):
    with pytest.raises(mp.InputError, match="compare takes"):
        mp.compare(fits)
