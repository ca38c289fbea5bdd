"""`evaluate` on rows that a fit has not seen."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from families.test_every_pairing import CENSORED, MODELS, fit, plain, table
from sklearn import metrics

import maxpost as mp
from maxpost.tables.feeds import files


def pairs_in_order(risk, time, seen):
    """Harrell's concordance, pair by pair."""
    is_compared = seen[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~seen))
    return ((np.sign(risk[:, None] - risk) + 1) / 2)[is_compared].mean()


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("name", MODELS)
def test_each_family_has_its_own_measures(name):
    found, new = plain(name), table(name, "groups")
    mean, y, seen = found.predict(new), new.y.to_numpy(), new.seen.to_numpy()
    if name == "binomial":
        expected = {"accuracy": metrics.accuracy_score(y, mean > 0.5), "auc": metrics.roc_auc_score(y, mean)}
        expected["brier"] = metrics.brier_score_loss(y, mean)
    elif mean.ndim == 2:
        expected = {"accuracy": np.mean(mean.argmax(axis=1) == y)}
        expected["brier"] = np.square(np.eye(mean.shape[1])[y] - mean).sum(axis=1).mean()
        expected |= {"concordance": pairs_in_order(mean[:, 0], y, seen)} if name == "ordinal" else {}
    elif name in CENSORED:
        expected = {"concordance": pairs_in_order(mean if name == "cox" else -mean, y, seen)}
    else:
        expected = {"rmse": metrics.root_mean_squared_error(y, mean), "r2": metrics.r2_score(y, mean)}
    alone = fit(name, data=new).baseline_cross_entropy
    expected = {"cross_entropy": found.score(new), "baseline_cross_entropy": alone, **expected}
    pd.testing.assert_series_equal(found.evaluate(new), pd.Series(expected), rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "softmax", "ordinal", "weibull", "cox", "zero="])
def test_weights_and_containers_do_not_matter(name, tmp_path, monkeypatch):
    found, new = plain(name), table(name, "groups")
    copied = new.loc[new.index.repeat(new.copies)].reset_index(drop=True)
    expected = found.evaluate(copied)
    copied.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(files, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(files, "CHUNK_BYTES", 4000)
    for other in (tmp_path / "rows.parquet", dd.from_pandas(copied, npartitions=2)):
        pd.testing.assert_series_equal(found.evaluate(other), expected, rtol=1e-5)
    pd.testing.assert_series_equal(found.evaluate(new, weights="copies"), expected, rtol=1e-5)


def test_trials_are_so_many_outcomes_and_equal_chances_count_a_half():
    cells = pd.DataFrame({"arm": list("abcabc"), "won": [3, 5, 9, 2, 7, 6], "shown": [10, 12, 11, 9, 13, 10]})
    rows = cells.loc[cells.index.repeat(cells.shown)]
    rows = rows.assign(won=rows.groupby(level=0).cumcount() < rows.won)
    one_by_one = mp.fit("won ~ arm", rows)
    expected = one_by_one.evaluate(rows)
    assert expected["auc"] == pytest.approx(metrics.roc_auc_score(rows.won, rows.arm.map(ord)))
    found = mp.fit("won ~ arm", cells, family="binomial", trials="shown").evaluate(cells)
    pd.testing.assert_series_equal(found, expected)


def test_a_new_level_is_predicted_by_the_mean_over_levels():
    data = table("poisson", "groups")
    found, new = fit("poisson", "y ~ x + (1 | g)", data[data.g < 10]), data[data.g > 7]
    assert found.evaluate(new)["rmse"] == pytest.approx(metrics.root_mean_squared_error(new.y, found.predict(new)))


@pytest.mark.parametrize("name", ["weibull", "Tobit", "hurdle=", "quasipoisson"])
def test_beside_groups_a_row_is_scored_by_the_fitted_law(name):
    """In these families `dispersion` is no divisor of the loss."""
    data = table(name, "groups")
    found = fit(name, "y ~ x + C(g)", data, prior={"C(g)": "auto"})
    assert found.evaluate(data)["cross_entropy"] == pytest.approx(found.cross_entropy)
    assert 0 < found.loo_cross_entropy - found.cross_entropy < 0.15


def test_what_the_rows_cannot_give_is_nan():
    data = table("binomial")
    found = plain("binomial").evaluate(data[data.y == 1])
    assert list(found.index[found.isna()]) == ["auc"]
    assert np.isnan(plain("gaussian").evaluate(table("gaussian")[:1])[["baseline_cross_entropy", "r2"]]).all()
    line = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1.0, 3, 5, 7]})
    found = mp.fit("y ~ x", line).evaluate(line.assign(y=line.y + 2))
    assert np.isnan(found["cross_entropy"])
    assert found["rmse"] == pytest.approx(2)
