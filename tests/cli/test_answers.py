"""The flags that ask a fit for more than its summary."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import maxpost as mp
from maxpost.tables.feeds import files


@pytest.fixture
def test_file(folder):
    rows = pd.DataFrame({"variant": list("AABB"), "bought": [1, 0, 1, 0]})
    rows.loc[rows.index.repeat([100, 900, 130, 870])].to_csv("test.csv", index=False)
    return "test.csv"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_ab_test(run, test_file, monkeypatch, is_streamed):
    if is_streamed:
        monkeypatch.setattr(files, "MEMORY_BYTES", 1000)
    command = "fit", test_file, "bought ~ variant", "--means", "variant", "--ratios", "--effects", "--anova"
    found, se = run(*command, "--json").json, np.sqrt((0.1 * 0.9 + 0.13 * 0.87) / 1000)
    assert [(each["row"], each["estimate"]) for each in found["means"]] == [
        ({"variant": "A"}, pytest.approx(0.1)),
        ({"variant": "B"}, pytest.approx(0.13)),
    ]
    for [difference] in (found["contrasts"], found["effects"]):
        assert [difference["estimate"], difference["se"]] == pytest.approx([0.03, se], rel=1e-4)
    assert found["ratios"][1]["estimate"] == pytest.approx(130 * 900 / 870 / 100, rel=1e-4)
    ratio = stats.chi2_contingency([[100, 900], [130, 870]], correction=False, lambda_=0)
    assert found["anova"][0]["p"] == pytest.approx(ratio.pvalue, rel=0.02 if is_streamed else 1e-6)
    Path("printed.json").write_text(run(*command, "--json").out)
    assert mp.load("printed.json").params.to_dict() == found["params"]
    printed = run(*command).out
    assert all(words in printed for words in ("Odds ratios", "Means of P(bought=1), by variant", "B - A", "0.1300"))
    assert ("Wald" in printed) == is_streamed


def test_terms_have_the_tests_of_statsmodels(run):
    formula = "body_mass_g ~ species * sex + flipper_length_mm"
    found = {
        each["row"]["term"]: each["statistic"]
        for each in run("fit", "penguins.csv", formula, "--anova", "--json").json["anova"]
    }
    assert found == pytest.approx(
        anova_lm(smf.ols(formula, pd.read_csv("penguins.csv")).fit(), typ=2).F.dropna().to_dict()
    )


def test_effects_are_split_by_a_column_that_the_model_lacks(run):
    found = run("fit", "penguins.csv", "sex ~ body_mass_g", "--effects", "--by", "island", "--json").json["effects"]
    assert [each["row"]["island"] for each in found] == ["Biscoe", "Dream", "Torgersen"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--means specis", "Did you mean 'species'"), ("--ratios", "no logarithms"), ("--by sex", "--effects")],
)
def test_a_wrong_question_writes_nothing(run, flags, words):
    assert (
        words in run("fit", "penguins.csv", "body_mass_g ~ species", "--save", "m.json", *flags.split(), status=2).err
    )
    assert not Path("m.json").exists()


def test_score_prints_what_suits_the_family(run, test_file):
    run("fit", test_file, "bought ~ variant", "--save", "m.json")
    printed = run("score", "m.json", test_file).out
    assert "Accuracy            0.885000" in printed
    assert "RMSE" not in printed


def test_compare_tests_nested_models(run):
    for name, terms in {"small": "species", "large": "species + island"}.items():
        run("fit", "penguins.csv", f"body_mass_g ~ {terms}", "--save", f"{name}.json")
    fits = [
        smf.ols(f"body_mass_g ~ {terms}", pd.read_csv("penguins.csv")).fit()
        for terms in ("species", "species + island")
    ]
    assert f"{fits[1].compare_lr_test(fits[0])[1]:.4f}" in run("compare", "small.json", "large.json").out


@pytest.fixture
def lifetimes(folder):
    Path("d.csv").write_text("t,failed,maker\n2,1,10\n3,0,10\n4,1,10\n10,1,9\n30,1,9\n7,1,\n")
    return "dist", "d.csv", "t", "--event", "failed"


def test_a_law_has_its_quantiles_and_survival(run, lifetimes):
    found = run(*lifetimes, "--law", "exponential", "--quantile", 0.5, "--survival", 7, "--json").json
    assert found["quantile"][0]["estimate"] == pytest.approx(np.log(2) * 56 / 5)
    assert found["survival"][0]["estimate"] == pytest.approx(np.exp(-7 * 5 / 56))


def test_each_level_has_its_own_law(run, lifetimes):
    command = *lifetimes, "--law", "exponential", "--by", "maker", "--quantile", 0.5
    outcome = run(*command, "--json")
    rates = {level: own["params"]["rate"] for level, own in outcome.json["levels"].items()}
    assert list(rates.items()) == [("9", pytest.approx(2 / 40)), ("10", pytest.approx(2 / 9))]
    assert "1 of 6 rows" in outcome.err
    assert f"9, 0.5 {np.log(2) * 20:.2f}" in " ".join(run(*command).out.split())
    assert "--by" in run(*command, "--save", "m.json", status=2).err


def test_levels_share_the_law_that_suits_them_all(run):
    found = run("dist", "penguins.csv", "bill_length_mm", "--by", "species", "--json").json
    groups = pd.read_csv("penguins.csv").dropna(subset="bill_length_mm").groupby("species").bill_length_mm
    assert found["ranking"]["normal"]["loglik"] == pytest.approx(
        sum(stats.norm.logpdf(x, x.mean(), x.std(ddof=0)).sum() for _, x in groups)
    )
    assert {own["law"] for own in found["levels"].values()} == {next(iter(found["ranking"]))}


def test_a_level_without_an_estimate_is_named(run, folder):
    Path("d.csv").write_text("t,g\n1.5,a\n2.5,a\n3.5,b\n")
    assert "Where 'g' is 'b'" in run("dist", "d.csv", "t", "--law", "normal", "--by", "g", status=3).err


def test_dist_gives_return_levels_above_a_threshold(run, folder):
    (folder / "d.csv").write_text("loss\n" + "\n".join(map(str, [1] * 16 + [2 * np.e] * 2 + [2 * np.e**2] * 2)))
    found = run("dist", "d.csv", "loss", "--law", "pareto", "--threshold", "2", "--return-level", "50", "--json").json
    # One row in five exceeds 2, by 1.5 in logarithms on average, and one in ten of those exceeds the level.
    assert found["return_level"][0]["estimate"] == pytest.approx(2 * 10**1.5)
    assert "--law" in run("dist", "d.csv", "loss", "--threshold", "2", status=2).err
