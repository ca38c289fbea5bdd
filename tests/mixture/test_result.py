"""What a fitted mixture shows, saves and compares."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from mixture_oracle import PAIRS, clusters, drawn

import maxpost as mp
from maxpost.estimate.document import checksum

DATA = {
    "line": (pd.Series(drawn(PAIRS["normal"], (80, 120)).round(1), name="<b>$length"), "normal"),
    "counts": (drawn(PAIRS["poisson"], (80, 120)), "poisson"),
    "waits": (drawn(PAIRS["exponential"], (80, 120)), "exponential"),
    "space": (pd.DataFrame(clusters(400, 4, 2, 4)[0], columns=list("abcd")), "normal"),
}


@pytest.fixture(scope="module", params=DATA)
def fitted(request):
    x, law = DATA[request.param]
    return x, mp.fit_mixture(x, law=law)


def test_a_saved_or_pickled_mixture_answers_as_before(fitted, tmp_path):
    x, fit = fitted
    fit.save(tmp_path / "fit.json")
    for loaded in (mp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (loaded.components, loaded.prior, loaded.summary()) == (fit.components, "weak", fit.summary())
        assert np.array_equal(loaded.predict(x), fit.predict(x))
        assert loaded.candidates.equals(fit.candidates)
        assert len(loaded._report().sections[0].panels) == 2
        with pytest.raises(mp.InputError, match="needs the rows"):
            loaded.prior_effect()


@pytest.mark.parametrize(
    "damage",
    [
        {"law": "cauchy"},
        {"law": "poisson"},
        {"width": 10**9},
        {"columns": ["a", "b"]},
        {"prior_rows": -1},
        {"candidates": None},
    ],
)
def test_entries_that_make_no_mixture_are_refused(damage, tmp_path):
    saved = mp.fit_mixture(DATA["line"][0], 1).to_dict() | damage
    del saved["checksum"]
    (tmp_path / "fit.json").write_text(json.dumps(saved | {"checksum": checksum(saved)}))
    with pytest.raises(mp.InputError, match="missing or not valid"):
        mp.load(tmp_path / "fit.json")


def test_the_summary_states_the_choice_and_the_prior(fitted):
    summary = fitted[1].summary()
    assert "2, chosen by BIC" in summary
    assert f"weak: worth {fitted[1].n ** -0.5:.2g} rows" in summary


def test_the_drawn_components_add_up_to_the_drawn_data(fitted):
    x, fit = fitted
    first, *rest = fit._report().sections[0].panels[0].layers
    if np.ndim(x) == 2:
        assert len(first.x) + len(rest[0].x) == len(x)
        assert len(first.x) == pytest.approx(fit.weights[0] * len(x), abs=2)
    else:
        np.testing.assert_allclose(rest[0].y + rest[1].y, rest[2].y)
        assert (
            np.corrcoef(np.interp((first.edges[1:] + first.edges[:-1]) / 2, rest[2].x, rest[2].y), first.heights)[0, 1]
            > 0.8
        )


def test_the_report_opens_with_the_shares_and_keeps_names_as_text(tmp_path):
    mp.fit_mixture(DATA["line"][0]).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The 200 values are best described by 2 components, which hold" in page
    assert "<b>$length" not in page
    assert "&lt;b&gt;$length" in page


def test_compare_ranks_a_mixture_among_other_fits():
    x = DATA["counts"][0]
    fits = {law: mp.fit_distribution(x, law) for law in ("poisson", "negative_binomial")}
    assert mp.compare(fits | {"two": mp.fit_mixture(x, 2, "poisson")}).index[0] == "two"
    with pytest.raises(mp.InputError, match="a probability where the other gives a density"):
        mp.compare(fits | {"two": mp.fit_mixture(x, 1)})
    with pytest.raises(mp.InputError, match="different observations"):
        mp.compare(fits | {"two": mp.fit_mixture(x + 1, 2, "poisson")})


def test_draws_have_the_errors_and_whole_weights(fitted):
    draws = fitted[1].sample(3000, seed=0)
    np.testing.assert_allclose(draws.filter(like="weight").sum(axis=1), 1)
    np.testing.assert_allclose(draws.std(), fitted[1].se, rtol=0.1)


def test_the_prior_moves_little(fitted):
    assert fitted[1].prior_effect()["shift"].abs().max() < 0.05


def test_the_posterior_is_refused_with_its_reason(fitted):
    with pytest.raises(mp.NoEstimateError, match="improper"):
        fitted[1].posterior()
