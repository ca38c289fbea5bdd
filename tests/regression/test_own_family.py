"""A user's family, and a second predictor with columns of its own, against SciPy."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_families import CONSTANTS, LAWS, Counts, Normal, QuickNormal, Shares, Student, Weibull, log_probabilities
from scipy import optimize, sparse, special, stats

import maxpost as mp
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.tables.feeds import files

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict")
ROOT = Path(__file__).parents[2]


def table_for(kind, n=200, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(5, 1, n), "o": rng.normal(size=n) / 5})
    table["g"], table["w"] = rng.choice(list("abcdefgh"), n), rng.integers(0, 4, n)
    eta = 0.5 + table.x / 2 + table.o + table.g.map(dict(zip("abcdefgh", rng.normal(size=8) / 3, strict=True)))
    return table.assign(y=LAWS[kind](eta, *CONSTANTS[kind]).rvs(random_state=rng))


def slopes_of(function, x, step=1e-4):
    return np.array([function(x + move) - function(x - move) for move in step * np.eye(len(x))]) / (2 * step)


def by_scipy(losses, start, penalty=lambda x: 0):
    """The optimum, and the inverse of the curvature there. Central differences leave about seven digits."""

    def objective(x):
        return losses(x).sum() + penalty(x)

    x = optimize.minimize(objective, start, jac="3-point").x
    for _ in range(2):
        covariance = np.linalg.inv(slopes_of(lambda x: slopes_of(objective, x), x))
        x = x - covariance @ slopes_of(objective, x, 1e-5)
    return x, covariance


def losses_of(kind, table, weights=1):
    design = np.column_stack([np.ones(len(table)), table.x, table.z])
    return lambda x: -np.asarray(weights) * log_probabilities(LAWS[kind](design @ x[:3] + table.o, *x[3:]), table.y)


def assert_is(fit, values, covariance, rtol=1e-4):
    """Every constant here has a log link."""
    size, se = len(fit.params), np.sqrt(covariance.diagonal())
    found = np.r_[fit.params, np.log(fit.auxiliary.estimate)]
    np.testing.assert_allclose((found - values) / se, 0, atol=rtol)
    np.testing.assert_allclose(np.r_[fit.se, fit.auxiliary.se / fit.auxiliary.estimate], se, rtol=rtol)
    np.testing.assert_allclose(fit.cov, covariance[:size, :size], atol=rtol * se[:size].max() ** 2)


@pytest.mark.parametrize("kind", LAWS)
@pytest.mark.parametrize("sd", [None, 0.1])
def test_the_optimum_and_its_errors(kind, sd):
    table = table_for(kind)
    fit = mp.fit("y ~ x + z", table, family=kind(), weights="w", offset="o", prior=sd and mp.Normal(0, sd))
    losses = losses_of(kind, table, table.w)
    values, covariance = by_scipy(
        losses, [0.5, 0.5, 0, *CONSTANTS[kind]], lambda x: x[1:3] @ x[1:3] / 2 / (sd or np.inf) ** 2
    )
    assert_is(fit, values, covariance)
    assert fit.loglik == pytest.approx(-losses(values).sum())
    assert fit.score(table) == pytest.approx(losses(values).sum() / table.w.sum())
    assert list(fit.auxiliary.index) == list(kind.parameters)[1:]
    for shown in (fit.table(), fit.interval(), fit.sample(2).T):
        assert list(shown.index) == ["Intercept", "x", "z"]
    assert all(re.search(rf"^{name} .*95% limits", fit.summary(), re.MULTILINE) for name in fit.auxiliary.index)


def test_the_manuals_family_in_memory_and_streamed(tmp_path, monkeypatch):
    block = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text("utf-8"), re.DOTALL)[1]
    assert block.count("\n") < 40
    names = {}
    exec(block[: block.index("penguins =")], names)
    table = table_for(Shares, 3000)
    expected = by_scipy(losses_of(Shares, table), [0.5, 0.5, 0, 2.5])
    assert_is(mp.fit("y ~ x + z", table, family=names["Shares"](), offset="o"), *expected)
    monkeypatch.setattr(files, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(files, "CHUNK_BYTES", 40_000)
    table.to_csv(tmp_path / "shares.csv", index=False)
    streamed = mp.fit("y ~ x + z", tmp_path / "shares.csv", family=names["Shares"](), offset="o")
    assert streamed._refittable is None
    assert_is(streamed, *expected, rtol=2e-3)  # 1e-6 nats are 0.0014 standard errors


def test_on_a_dask_cluster():
    import dask.dataframe as dd
    from distributed import Client

    class Local(mp.Family):  # so it reaches the worker by value
        parameters = {"mean": "identity", "sd": "log"}  # noqa: RUF012

        def log_probability(self, y, mean, sd):
            return -(((y - mean) / sd) ** 2) / 2 - np.log(sd)

    table = table_for(Normal, 600)
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None):
        fit = mp.fit("y ~ x + z", dd.from_pandas(table, npartitions=3), family=Local(), offset="o")
    assert_is(fit, *by_scipy(losses_of(Normal, table), [0.5, 0.5, 0, 0]), rtol=2e-3)


@pytest.mark.parametrize(
    "forced",
    [Forced(), Forced(sample=0.3), Forced("product"), Forced("blocked"), Forced(screened=True), Forced(dual=True)],
    ids=str,
)
@pytest.mark.parametrize("rate", [0, 8])
def test_every_strategy_leaves_no_slope(forced, rate):
    table = table_for(Weibull, 400)
    with forcing(forced):
        fit = mp.fit("y ~ x + z + g", table, family=Weibull(), prior=mp.ElasticNet(rate, 4), cov=None)
    design = np.column_stack([np.ones(400), table.x, table.z, pd.get_dummies(table.g, drop_first=True)]).astype(float)
    values = np.r_[fit.params, np.log(fit.auxiliary.estimate)]
    slopes = slopes_of(lambda x: -LAWS[Weibull](design @ x[:-1], x[-1]).logpdf(table.y).sum(), values)
    has_prior = (np.arange(11) > 0) & (np.arange(11) < 10)
    slopes += has_prior * (4 * values + rate * np.sign(values))
    # With curvatures up to 3e4, a slope of 0.2 is 1e-6 nats.
    assert (np.abs(slopes) < 0.2 + rate * (values == 0)).all()
    assert (values == 0).any() == (rate > 0)


def test_sandwiches_hold_the_shapes_scores_too():
    table = table_for(Weibull).assign(firm=np.arange(200) % 25)
    losses = losses_of(Weibull, table)
    values, bread = by_scipy(losses, [0.5, 0.5, 0, 0.5])
    scores, options = slopes_of(losses, values).T, {"family": Weibull(), "offset": "o"}
    sums = pd.DataFrame(scores).groupby(table.firm).sum().to_numpy()
    assert_is(mp.fit("y ~ x + z", table, cov="HC0", **options), values, bread @ scores.T @ scores @ bread)
    assert_is(mp.fit("y ~ x + z", table, cluster="firm", **options), values, bread @ sums.T @ sums @ bread * 25 / 24)
    # HC3 is the jackknife, with one Newton step for each row that is left out.
    bends = slopes_of(lambda x: slopes_of(losses, x), values).T
    steps = np.linalg.solve(np.linalg.inv(bread) - bends, scores[..., None])[..., 0]
    robust = mp.fit("y ~ x + z", table, cov="robust", **options)
    assert_is(robust, values, steps.T @ steps)
    assert np.isfinite(robust.predict_interval(table, kind="observation")).all(axis=None)


@pytest.mark.parametrize("prior", [None, "normal(0, 0.2)", "laplace(0, 0.05)", "auto", {"g": "auto"}], ids=str)
def test_it_is_the_built_in_family_that_it_spells_out(prior):
    table, formula = table_for(Counts), "y ~ x + z + g" if isinstance(prior, dict) else "y ~ x + z"
    own, built_in = (
        mp.fit(formula, table, family=each, prior=prior, offset="o", cov="HC0") for each in (Counts(), "poisson")
    )
    # The search for a strength starts from another typical curvature, and interpolates.
    rtol = 2e-2 if prior == "auto" else 1e-5
    np.testing.assert_allclose((own.params - built_in.params) / built_in.se.fillna(1), 0, atol=rtol)
    np.testing.assert_allclose(own.predict_interval(table), built_in.predict_interval(table), rtol=rtol)
    np.testing.assert_allclose(own.baseline_cross_entropy, built_in.baseline_cross_entropy)
    assert mp.compare({"own": own, "built in": built_in})["aic"].std() < 10 * rtol
    pd.testing.assert_frame_equal(own.auxiliary, built_in.auxiliary, rtol=1e-3)


@settings(max_examples=12)
@given(st.sampled_from([Normal, QuickNormal]), st.integers(-12, 12), st.sampled_from([0, 1e5]), st.booleans())
def test_units_do_not_matter(kind, digits, shift, intercept):
    table = table_for(Normal, 60)
    X, y = table[["x", "z"]].to_numpy() * [1e-6, 1e7], (table.y + 1e3 * table.x + shift * intercept) * 10.0**digits
    fit, design = (
        mp.fit(X, y, family=kind(), intercept=intercept),
        np.column_stack([np.ones(60), X])[:, 1 - intercept :],
    )
    q, r = np.linalg.qr(design)
    sd = np.std(np.r_[(residuals := y - q @ (q.T @ y)), -residuals])
    np.testing.assert_allclose((fit.params - np.linalg.solve(r, q.T @ y)) / fit.se, 0, atol=1e-4)
    np.testing.assert_allclose(fit.se, sd * np.linalg.norm(np.linalg.inv(r), axis=1), rtol=1e-4)
    np.testing.assert_allclose(fit.auxiliary.loc["sd", ["estimate", "se"]], [sd, sd / 120**0.5], rtol=1e-4)


@settings(max_examples=10)
@given(
    st.integers(0, 999),
    st.sampled_from([None, "auto", "laplace(0, 0.3)"]),
    st.sampled_from([np.array, sparse.csr_array]),
)
def test_weights_are_repeats_in_any_order(seed, prior, container):
    table = table_for(Weibull, 250, seed)
    X, y, rows = table[["x", "z"]].to_numpy(), table.y.to_numpy(), np.repeat(np.arange(250), table.w)[::-1]
    weighted = mp.fit(container(X), y, family=Weibull(), weights=table.w.to_numpy(), prior=prior)
    repeated = mp.fit(X[rows], y[rows], family=Weibull(), prior=prior)
    for name in ("params", "se", "auxiliary", "aic", "baseline_cross_entropy"):
        np.testing.assert_allclose(
            getattr(weighted, name), getattr(repeated, name), rtol=1e-5, atol=1e-7, equal_nan=name == "se"
        )


def test_an_update_moves_the_shape_too():
    table = table_for(Weibull, 2000)
    updated = mp.fit("y ~ x", table[:600], family=Weibull()).update(table[600:])
    whole = mp.fit("y ~ x", table, family=Weibull())
    np.testing.assert_allclose((updated.params - whole.params) / whole.se, 0, atol=0.1)
    np.testing.assert_allclose(updated.auxiliary, whole.auxiliary, rtol=0.02)


def test_a_path_has_the_coefficients_alone():
    table = table_for(Weibull)
    path = mp.path("y ~ x + z", table, family=Weibull(), steps=4)
    fit = mp.fit("y ~ x + z", table, family=Weibull(), prior=mp.Laplace(0, path.scales[2]))
    pd.testing.assert_series_equal(path.params.iloc[2], fit.params, check_names=False, atol=1e-6)


def test_scikit_learn_takes_it():
    from sklearn.base import clone

    from maxpost.sklearn import MAPRegressor

    table = table_for(Normal)
    model = clone(MAPRegressor(Normal(), prior=None)).fit(table[["x"]], table.y)
    np.testing.assert_allclose([*model.coef_, model.intercept_], np.polyfit(table.x, table.y, 1))


def test_a_saved_model_needs_the_same_law(tmp_path):
    table, path = table_for(Weibull), tmp_path / "model.json"
    fit = mp.fit("y ~ x + g", table, family=Weibull())
    fit.save(path)
    assert json.loads(path.read_text())["user_family"]["parameters"] == Weibull.parameters
    for loaded in (mp.load(path, family=Weibull()), pickle.loads(pickle.dumps(fit))):
        assert loaded.summary() == fit.summary()
        pd.testing.assert_frame_equal(loaded.auxiliary, fit.auxiliary)
        pd.testing.assert_frame_equal(*(each.predict_interval(table, kind="observation") for each in (loaded, fit)))

    class Edited(Weibull):
        def log_probability(self, y, scale, shape):
            return super().log_probability(y, scale, 1 / shape)

    with pytest.raises(mp.InputError, match=r"holds no code.*family=Weibull\("):
        mp.load(path)
    for other in (Edited(), Normal(), Counts()):
        with pytest.raises(mp.InputError, match="another law"):
            mp.load(path, family=other)
    mp.fit("y ~ x", table).save(path)
    with pytest.raises(mp.InputError, match="Leave out family="):
        mp.load(path, family=Weibull())


@pytest.mark.parametrize(
    ("place", "mistake", "words"),
    [
        ((0,), lambda right, sd: -right, "slope for 'mean'"),
        ((1,), lambda right, sd: right * sd, "slope for 'sd'"),  # in the link
        ((1,), lambda right, sd: right + 1e-3, "slope for 'sd'"),
        ((0, 1), lambda right, sd: 0, "second derivative for 'mean' and 'sd'"),
        ((1, 1), lambda right, sd: right * 1.02, "second derivative for 'sd' and 'sd'"),
        ((0,), lambda right, sd: np.where(sd < 0.02, 0.99, 1) * right, "slope for 'mean'"),  # only near the optimum
    ],
)
def test_a_wrong_derivative_is_named(place, mistake, words):
    class Wrong(QuickNormal):
        def derivatives(self, y, mean, sd):
            first, second = super().derivatives(y, mean, sd)
            holder = first if len(place) == 1 else second[place[0]]
            holder[place[-1]] = mistake(holder[place[-1]], sd)
            return first, second

    table = table_for(Normal).eval("y = 9 * x + y / 100")
    with pytest.raises(mp.InputError, match=rf"Wrong.derivatives is wrong in its {words}: at y = .* give"):
        mp.fit("y ~ x", table, family=Wrong())


def law(parameters=None, **methods):
    return type("Mine", (Normal,), {"parameters": Normal.parameters if parameters is None else parameters} | methods)()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": Normal}, r"instance.*family=Normal\(\)"),
        ({"family": object()}, "family"),
        ({"family": law({})}, "parameters must be a dict"),
        ({"family": law(["mean", "sd"])}, "parameters must be a dict"),
        ({"family": law({"mean": "identity", "sd": "logg"})}, "'logg'"),
        ({"family": law(log_probability=lambda _, y, mean, sd: -(np.sum(y - mean) ** 2))}, "a number for each row"),
        ({"family": law(derivatives=lambda _, y, mean, sd: [y, y])}, "must return two things"),
        ({"family": law(start=lambda _, y: [0, -1])}, "inside the range of its link"),
        ({"family": Weibull()}, "not finite where 'y' is -"),
        ({"family": Normal(), "link": "log"}, "link= belongs"),
        ({"family": Normal(), "precision": "z"}, "precision= belongs"),
        ({"family": Normal(), "dispersion": 2}, "dispersion= belongs"),
        ({"family": Normal(), "prior": "jeffreys"}, "expected information"),
        ({"family": Normal(), "prior": {"log(sd)": "auto"}}, "automatic"),
    ],
)
def test_bad_input_is_named(options, words):
    with pytest.raises(mp.InputError, match=words):
        mp.fit("y ~ x", table_for(Normal), **options)


def test_a_family_cannot_write_to_the_responses():
    def log_probability(_, y, mean, sd):
        y -= mean

    with pytest.raises(ValueError, match="read-only"):
        mp.fit("y ~ x", table_for(Normal), family=law(log_probability=log_probability))


def test_an_observation_needs_quantiles():
    table = table_for(Student)
    with pytest.raises(mp.InputError, match="quantile method in Student"):
        mp.fit("y ~ x", table, family=Student()).predict_interval(table, kind="observation")


def test_a_kink_is_refused():
    laplace = law(log_probability=lambda _, y, mean, sd: -np.abs(y - mean) / sd - np.log(2 * sd))
    with pytest.raises(mp.InputError, match="kink or an edge where 'mean' equals the response"):
        mp.fit("y ~ x", table_for(Normal), family=laplace)


def test_a_rounded_kink_is_fitted():
    table = table_for(Student)
    methods = {"log_probability": lambda _, y, m: -special.huber(1, y - m), "quantile": mp.Family.quantile}
    fit = mp.fit("y ~ x", table, family=law({"mean": "identity"}, **methods))
    expected = optimize.least_squares(
        lambda b: np.array(table.y - b[0] - b[1] * table.x), [0, 0], loss="huber", gtol=1e-14, ftol=1e-14
    ).x
    np.testing.assert_allclose(fit.params, expected, atol=1e-6)


def test_a_runaway_is_named_and_its_remedy_works():
    table = table_for(Counts).assign(y=lambda table: table.y * (table.g != "c"))
    with pytest.raises(mp.NoEstimateError, match="prior='auto'") as raised:
        mp.fit("y ~ x + g", table, family=Counts())
    assert raised.value.columns == ["g[T.c]"]
    assert np.isfinite(mp.fit("y ~ x + g", table, family=Counts(), prior="auto").params).all()
    light = pd.DataFrame({"y": np.linspace(0, 1, 100)})
    with pytest.raises(mp.NoEstimateError, match=r"prior=\{'log\(df\)': mp.Normal\(0, 3\)\}"):
        mp.fit("y ~ 1", light, family=Student())
    assert (
        5 < mp.fit("y ~ 1", light, family=Student(), prior={"log(df)": mp.Normal(0, 3)}).auxiliary.estimate["df"] < 1e4
    )


def test_a_scale_that_falls_to_zero_has_no_estimate():
    with pytest.raises((mp.ConvergenceError, mp.NoEstimateError), match=r"scale can fall to 0|log\(sd\)"):
        mp.fit("y ~ x", table_for(Normal).eval("y = 1 + 2 * x"), family=Normal())


@pytest.mark.parametrize("kind", [Normal, QuickNormal])
def test_more_columns_than_rows_need_a_prior_on_the_scale(kind):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 30)), rng.normal(size=20)
    with pytest.raises((mp.ConvergenceError, mp.NoEstimateError), match=r"prior=\{'log\(sd\)': mp.Normal"):
        mp.fit(X, y, family=kind(), prior=mp.Normal(0, 1))
    fit = mp.fit(X, y, family=kind(), prior={"*": mp.Normal(0, 1), "log(sd)": mp.Normal(0, 0.1)})
    ridge = mp.fit(X, y, prior=mp.Normal(0, 1), dispersion=fit.auxiliary.estimate["sd"] ** 2)
    np.testing.assert_allclose(fit.params, ridge.params, atol=1e-7)


def spread_table(n=400):
    table = table_for(Normal, n)
    return table.assign(y=1 + table.x + np.exp(table.z - 5 - table.x / 2) * np.random.default_rng(1).normal(size=n))


@pytest.mark.parametrize("kind", [Normal, QuickNormal])
@pytest.mark.parametrize("forced", [None, Forced("product"), Forced(sample=0.5)], ids=str)
@pytest.mark.parametrize("sd", [None, 0.05])
def test_a_log_sd_that_depends_on_columns(kind, forced, sd):
    table = spread_table()
    with forcing(forced):
        fit = mp.fit("y ~ x + o", table, family=kind(), scale="~ x + z", prior=sd and {"scale:x": mp.Normal(0, sd)})

    def law(b):
        return stats.norm(b[0] + b[1] * table.x + b[2] * table.o, np.exp(b[3] + b[4] * table.x + b[5] * table.z))

    values, covariance = by_scipy(
        lambda b: -law(b).logpdf(table.y), [1, 1, 0, -5, 0, 1], lambda b: (b[4] / (sd or np.inf)) ** 2 / 2
    )
    assert list(fit.params.index) == ["Intercept", "x", "o", "scale:Intercept", "scale:x", "scale:z"]
    assert_is(fit, values, covariance, rtol=2e-3 if forced else 1e-4)
    assert fit.score(table) == pytest.approx(-law(values).logpdf(table.y).mean(), rel=1e-4)
    np.testing.assert_allclose(fit.predict(table), law(values).mean(), atol=1e-4)
    limits = fit.predict_interval(table, kind="observation")
    assert 0.92 < table.y.between(limits.lower, limits.upper).mean() < 0.98


def test_columns_are_aliased_within_a_predictor_only():
    table = spread_table()
    expected = mp.fit("y ~ x", table, family=Normal(), scale="~ x + z")
    with pytest.warns(mp.FitWarning, match="NaN"):
        fit = mp.fit("y ~ x", table.assign(twin=table.x, again=table.z), family=Normal(), scale="~ twin + z + again")
    assert fit.aliased == ["scale:again"]
    np.testing.assert_allclose(fit.params.dropna(), expected.params, rtol=1e-6)


class Skewed(mp.Family):
    parameters = {"loc": "identity", "scale": "log", "skew": "identity"}  # noqa: RUF012

    def log_probability(self, y, loc, scale, skew):
        z = (y - loc) / scale
        return special.log_ndtr(skew * z) - z**2 / 2 - np.log(scale * np.sqrt(np.pi / 2))


@pytest.mark.parametrize(("seed", "skew"), [(0, 3), (2, 3), (3, -3)])
def test_a_saddle_at_no_skew_is_left(seed, skew):
    y = stats.skewnorm.rvs(skew, 5, 2, size=150, random_state=seed)
    fit, best = mp.fit("y ~ 1", {"y": y}, family=Skewed()), stats.skewnorm.fit(y)
    assert fit.loglik == pytest.approx(stats.skewnorm.logpdf(y, *best).sum(), abs=1e-5)
    assert fit.auxiliary.estimate["skew"] == pytest.approx(best[0], rel=1e-3)


@pytest.mark.parametrize("method", ["log_probability", "quantile"])
@pytest.mark.parametrize("written", [lambda self, y, skew, scale, loc: y, lambda self, y, loc: y])
def test_arguments_in_another_order_are_refused(method, written):
    with pytest.raises(mp.InputError, match=rf"def {method}\(self, \w+, loc, scale, skew\)"):
        mp.fit("y ~ x", table_for(Normal), family=type("Muddled", (Skewed,), {method: written})())


def test_a_column_cannot_have_the_name_of_a_parameter():
    with pytest.raises(mp.InputError, match="'skew' names both"):
        mp.fit("y ~ skew", table_for(Normal).rename(columns={"x": "skew"}), family=Skewed())


def test_a_family_may_be_changed_after_its_fit():
    class Stated(mp.Family):
        parameters = {"mean": "identity"}  # noqa: RUF012

        def log_probability(self, y, mean):
            return stats.norm.logpdf(y, mean, self.sd)

    family, y = Stated(), table_for(Normal).y
    family.sd = 2
    fit = mp.fit("y ~ 1", {"y": y}, family=family)
    family.sd = 50
    assert fit.score({"y": y}) == pytest.approx(-stats.norm.logpdf(y, y.mean(), 2).mean())


@pytest.mark.parametrize(("family", "role"), [(Counts(), "precision"), (Counts(), "trials"), ("poisson", "trials")])
def test_new_rows_take_nothing_that_the_fit_would_refuse(family, role):
    table = table_for(Counts)
    fit = mp.fit("y ~ x + g", table, family=family, offset="o")
    for method in (fit.score, fit.update):
        with pytest.raises(mp.InputError, match=f"{role}= belongs to"):
            method(table, **{role: np.full(len(table), 100)})
