"""A fit that eliminates its levels in blocks says what a dense one says."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lsqr

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.regression.solve import optimum
from maxpost.solvers.addition import dense
from maxpost.solvers.factors import cholesky, null_space, schur

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are")

DEPENDENT = [
    "x + g + h",
    "x + g + trait",
    "trait + x + g + h",
    "nest + g + x",
    "g + nest + h",
    "region + nest + g + h + trait",
    "g + island + x",
    "island + x + g + sums",
    "g + g:x",
    "0 + g + h + sums + trait",
    "g + h + far + nearly",
]


def panel(seed, rows=900, groups=120, others=40):
    rng = np.random.default_rng(seed)
    g, h = np.sort(rng.integers(0, groups, rows)), rng.integers(0, others, rows)
    g[:3], x, trait = groups + np.arange(3), rng.normal(size=rows), rng.normal(size=groups + 3)[g]
    nest = rng.integers(0, groups // 3, groups + 3)[g]
    labels = {"g": g, "h": h, "nest": nest, "region": nest % 4, "island": h % 8 + 8 * (g % 5)}
    table = pd.DataFrame({name: pd.Categorical(codes) for name, codes in labels.items()})
    eta = 0.3 * x + 0.3 * trait + 0.2 * np.sin(h)
    return table.assign(
        x=x,
        trait=trait,
        sums=trait + np.sqrt(labels["island"] if seed % 2 else h),
        far=1.7e9 + 1e3 * x,
        nearly=trait + 1e-6 * rng.normal(size=rows),
        y=eta + rng.normal(size=rows),
        counts=1 + rng.poisson(np.exp(eta)),
        yes=rng.random(rows) < 1 / (1 + np.exp(-eta)),
        kind=rng.choice(list("abc"), rows),
    )


def fitted(kind, *arguments, **options):
    with forcing(Forced(kind)), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = mp.fit(*arguments, **options)
    return fit, [str(warning.message) for warning in caught if str(warning.message).startswith("In every row")]


@pytest.mark.parametrize("rest", ["dense", "thinned", "iterated"])
@pytest.mark.parametrize("terms", DEPENDENT)
@given(seed=st.integers(0, 999), is_count=st.booleans())
@settings(max_examples=2, deadline=None, derandomize=True)
def test_the_same_columns_are_aliased(rest, terms, seed, is_count):
    table, family = panel(seed), "poisson" if is_count else "gaussian"
    model = f"{'counts' if is_count else 'y'} ~ {terms}", table
    expected, said = fitted("dense", *model, family=family, cov=None)
    with pytest.MonkeyPatch.context() as patch:
        if rest != "dense":
            patch.setattr(cholesky, "MOST_DENSE", 0 if rest == "iterated" else 10)
            patch.setattr(null_space, "_FEW_LEVELS", 0)
            patch.setattr(schur, "_MOST_NEIGHBOURS", -1 if rest == "iterated" else 64)
        found, warned = fitted("blocked", *model, family=family, cov=None)
    assert found._refittable.solution.iterate.information.is_explicit
    assert warned == said
    assert list(found.params.isna()) == list(expected.params.isna())
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-5)
    np.testing.assert_allclose(found.predict(table), expected.predict(table), atol=2e-3, rtol=2e-3)
    if said:
        vectors = (dense(fit._predictor.null_vectors) for fit in (found, expected))
        np.testing.assert_allclose(*vectors, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g + h", {"weights": "counts"}),
        ("counts ~ x + g + h", {"family": "gamma", "cluster": "nest"}),
        ("yes ~ x + g + g:x + h", {"prior": mp.Normal(0, 1)}),
        ("yes ~ x + g + nest + h", {"prior": "auto"}),
        ("kind ~ x + g + h", {"prior": mp.Normal(0, 1)}),
        ("kind ~ x + region", {}),
        ("y ~ x + trait + nearly + h", {"prior": {"x": mp.Laplace(0, 0.1)}}),
        ("yes ~ x + g + h", {"prior": "jeffreys"}),
        ("I(counts**2) ~ x + h", {"family": "negative_binomial"}),
    ],
)
def test_the_same_estimates_and_errors(formula, options):
    expected, found = (fitted(kind, formula, panel(0), **options)[0] for kind in ("dense", "blocked"))
    # A forced descent stops up to 1e-6 nats early, which is 0.0014 of an error.
    assert np.nanmax(np.abs(found.params - expected.params) / expected.se) < 3e-3
    np.testing.assert_allclose(found.se, expected.se, rtol=3e-3)
    np.testing.assert_allclose(found.log_evidence, expected.log_evidence, atol=1e-3)


def test_indicators_in_a_sparse_matrix_are_levels_too():
    table = panel(0, rows=4000, groups=600)
    X = sparse.csr_array(pd.get_dummies(table[["x", "g", "h"]], dtype=float).to_numpy())
    expected, _ = fitted("dense", X, table.y, cov=None)
    with pytest.warns(mp.FitWarning, match="In every row"):
        found = mp.fit(X, table.y, cov=None)
    assert found._refittable.solution.iterate.form.kind == "blocked"
    np.testing.assert_allclose(found.params, expected.params, atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "escaping"),
    [*product([120, 420], ["levels", "the reference"]), (120, "a column"), (120, "a level and a column")],
)
def test_the_same_separation_is_named(groups, escaping, monkeypatch):
    table = panel(1, rows=6 * groups, groups=groups)
    codes = table.g.cat.codes
    table["z"] = {"a column": table.x > 2, "a level and a column": (codes == 9) | (table.x > 2)}.get(
        escaping, table.x > 0
    )
    is_zero = {"levels": codes.isin([5, 7]), "the reference": codes == 0, "a column": table.z}
    table.loc[is_zero.get(escaping, table.z & (codes != 9)), "counts"] = 0
    messages = []
    for kind in ("blocked", "dense"):
        with pytest.raises(mp.NoEstimateError, match="separation") as raised:
            fitted(kind, "counts ~ z + g + h", table, family="poisson")
        messages.append(str(raised.value))
        monkeypatch.setattr(optimum, "check_levels", lambda _: None)
    assert messages[0] == messages[1]
    assert f"in {(table.counts == 0).sum()} of" in messages[1]


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_the_remedies_for_levels_without_events_work(family):
    table = panel(2, rows=40_000, groups=6000)
    table["events"] = table.counts - 1 if family == "poisson" else table.yes
    with pytest.raises(mp.NoEstimateError, match=r"prior=\{'g': 'auto'\}.*Leaving out those rows"):
        mp.fit("events ~ x + g", table, family=family)
    means = table.groupby("g", observed=True).events.transform("mean")
    kept = mp.fit("events ~ x + g", table[(means > 0) & ((means < 1) | (family == "poisson"))], family=family)
    pooled = mp.fit("events ~ x + g", table, family=family, prior={"g": "auto"})
    jeffreys = mp.fit("events ~ x + g", table, family=family, prior="jeffreys")
    assert [fit.params["x"] for fit in (kept, pooled, jeffreys)] == pytest.approx([0.3] * 3, abs=0.09)


def test_a_reference_level_with_a_trillionth_of_the_counts():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(6000), 3)
    counts = np.where(g == 0, 2, rng.poisson(1e9, len(g)))
    fit = mp.fit("counts ~ C(g)", {"counts": counts, "g": g}, family="poisson")
    assert fit.params["Intercept"] == pytest.approx(np.log(2), abs=1e-3)
    assert fit.se["Intercept"] == pytest.approx(6**-0.5, rel=1e-3)


@pytest.mark.parametrize("reach", [None, 3], ids=["anywhere", "nearby"])
def test_workers_and_firms_past_any_dense_factor(reach, monkeypatch):
    """Few workers move, so the firms fall into many unconnected sets. The answer is from LSQR."""
    monkeypatch.setattr(cholesky, "MOST_DENSE", 50)
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(4000), 3)
    first, steps = rng.integers(0, 900, 4000)[worker], rng.integers(-(reach or 900), (reach or 900) + 1, len(worker))
    firm = (first + steps * (rng.random(len(worker)) < 0.2)) % 900
    x = rng.normal(size=len(worker)) + np.sin(firm)
    table = {
        "worker": worker,
        "firm": firm,
        "trade": firm % 40,
        "x": x,
        "y": x + np.cos(worker) + rng.normal(size=len(x)),
    }
    with pytest.warns(mp.FitWarning, match="In every row"):
        fit = mp.fit("y ~ x + C(worker) + C(firm) + C(trade)", table)
    levels = sparse.csr_array((np.ones(2 * len(x)), (np.tile(np.arange(len(x)), 2), np.r_[worker, 4000 + firm])))
    x, y = (each - levels @ lsqr(levels, each, atol=1e-13, btol=1e-13, iter_lim=10**5)[0] for each in (x, table["y"]))
    rank = 4900 - connected_components(levels.T @ levels)[0]
    slope, df = x @ y / (x @ x), len(x) - rank - 1
    assert fit.params.notna().sum() == rank + 1
    assert fit.params["x"] == pytest.approx(slope, rel=1e-6)
    assert fit.se["x"] == pytest.approx(np.sqrt(np.sum((y - slope * x) ** 2) / df / (x @ x)), rel=1e-6)


def test_jeffreys_adds_half_a_count_to_each_of_many_levels():
    g, counts = np.repeat(np.arange(6000), 3), np.random.default_rng(0).poisson(0.5, 18_000)
    fit = mp.fit("counts ~ C(g)", {"counts": counts, "g": g}, family="poisson", prior="jeffreys")
    np.testing.assert_allclose(fit.predict({"g": np.arange(6000)}), (np.bincount(g, counts) + 0.5) / 3, rtol=1e-3)


def test_a_lasso_beside_many_flat_levels_is_the_lasso_within_them():
    table = panel(0, rows=6000, groups=1500)
    fit = mp.fit("y ~ x + g", table, prior={"x": mp.Laplace(0, 1 / 300)}, dispersion=1)
    x, y = (table[name] - table.groupby("g", observed=True)[name].transform("mean") for name in "xy")
    assert fit._refittable.solution.problem.basis.columns is None
    assert fit.params["x"] == pytest.approx((x @ y - 300) / (x @ x), rel=1e-5)


@pytest.mark.parametrize(("fields", "kind"), [(2, "blocked"), (10, "product")])
def test_blocks_are_not_summed_where_they_would_give_nothing(fields, kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 900, (5000, fields))).astype("category").add_prefix("field")
    solution = mp.fit(table, rng.random(5000) < 0.5, prior=mp.Normal(0, 1), cov=None)._refittable.solution
    assert solution.problem.strategy.exact_form(solution.posterior.penalty).kind == kind
