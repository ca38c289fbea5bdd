"""Every family meets every feature. A pairing gives an answer that is checked, or the error that the manual lists."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import maxpost as mp
from maxpost.cli import main
from maxpost.families import FAMILIES
from maxpost.sklearn import MAPRegressor
from maxpost.tables.feeds import files

ROWS, LEVELS, FORMULA = 240, 16, "y ~ x + z"
SLOPE, GROUP_SD = 0.6, 0.6


class Model(NamedTuple):
    """`law` takes the predictor and the other parameters by name, and gives what has SciPy's `rvs` and a density."""

    options: dict[str, Any]
    law: Callable[..., Any]
    truth: dict[str, float]


class Classes(NamedTuple):
    chances: np.ndarray

    def rvs(self, random_state):
        return random_state.multinomial(1, self.chances).argmax(axis=1)

    def logpmf(self, y):
        return np.log(self.chances[np.arange(len(y)), y])

    def mean(self):
        return self.chances


class Compound(NamedTuple):
    """A Poisson number of gamma amounts."""

    centre: np.ndarray
    dispersion: float
    power: float

    def parts(self):
        count = self.centre ** (2 - self.power) / (self.dispersion * (2 - self.power))
        shape = (2 - self.power) / (self.power - 1)
        return count, shape, self.centre / (count * shape)

    def rvs(self, random_state):
        count, shape, scale = self.parts()
        return random_state.gamma(random_state.poisson(count) * shape, scale)

    def logpdf(self, y):
        (count, shape, scale), numbers = self.parts(), np.arange(1, 60)[:, None]
        terms = stats.poisson.logpmf(numbers, count) + stats.gamma.logpdf(y + (y == 0), numbers * shape, scale=scale)
        return np.where(y == 0, -count, logsumexp(terms, axis=0))

    def mean(self):
        return self.centre


class Zeros(NamedTuple):
    """A share of the rows is 0. Beside a hurdle the others are not."""

    base: Any
    share: float
    is_hurdle: bool

    def rest(self):
        return (1 - self.share) / (self.base.sf(0) if self.is_hurdle else 1)

    def rvs(self, random_state):
        level = random_state.uniform(size=np.shape(self.base.mean()))
        return np.maximum(self.base.isf(np.minimum(level / self.rest(), 1)), 0) * (level < 1 - self.share)

    def logpdf(self, y):
        zero = self.share + (0 if self.is_hurdle else (1 - self.share) * self.base.cdf(0))
        return np.where(y == 0, np.log(zero), np.log(self.rest()) + log_density(self.base, y + (y == 0)))

    def mean(self):
        return self.rest() * self.base.mean()


class Hazards(NamedTuple):
    """Cox's model, with a constant baseline. No two events are tied."""

    eta: np.ndarray

    def rvs(self, random_state):
        return random_state.exponential(np.exp(-self.eta))

    def logpdf(self, y):
        return self.eta - np.log((y >= y[:, None]) @ self.mean())

    def logsf(self, y):
        return 0 * y

    def mean(self):
        return np.exp(self.eta)


def log_density(law, y):
    return (law.logpdf if hasattr(getattr(law, "dist", law), "logpdf") else law.logpmf)(y)


def counts(eta, theta):
    return stats.nbinom(theta, theta / (theta + np.exp(eta)))


def amounts(eta, dispersion):
    return stats.gamma(1 / dispersion, scale=np.exp(eta) * dispersion)


def ordered(eta, low, middle, high):
    return Classes(np.diff(expit(np.array([-np.inf, low, middle, high, np.inf]) - eta[:, None])))


def lifetime(law):
    return lambda eta, sigma: law(1 / sigma, scale=np.exp(eta))


def model(family, law, truth=(), **options):
    return Model({"family": family, **options}, law, dict(truth))


SIGMA, THETA, DISPERSION, SHARE = {"sigma": 0.5}, {"theta": 2.0}, {"dispersion": 0.5}, {"share": 0.3}
MODELS = {
    "gaussian": model("gaussian", lambda eta, sigma: stats.norm(eta, sigma), SIGMA),
    "student_t": model("student_t", lambda eta, sigma, df: stats.t(df, eta, sigma), SIGMA | {"df": 3}),
    "binomial": model("binomial", lambda eta: stats.bernoulli(expit(eta))),
    "quasibinomial": model("quasibinomial", lambda eta, dispersion: stats.bernoulli(expit(eta)), DISPERSION),
    "beta": model("beta", lambda eta, phi: stats.beta(phi * expit(eta), phi * expit(-eta)), {"phi": 10}),
    "softmax": model("softmax", lambda eta: Classes(softmax(np.outer(eta, [0, 1, -1]), axis=1))),
    "ordinal": model("ordinal", ordered, {"low": -0.5, "middle": 0.5, "high": 1.5}),
    "poisson": model("poisson", lambda eta: stats.poisson(np.exp(eta))),
    "quasipoisson": model("quasipoisson", lambda eta, dispersion: stats.poisson(np.exp(eta)), DISPERSION),
    "negative_binomial": model("negative_binomial", counts, THETA),
    "gamma": model("gamma", amounts, DISPERSION),
    "inverse_gaussian": model(
        "inverse_gaussian",
        lambda eta, dispersion: stats.invgauss(np.exp(eta) * dispersion, scale=1 / dispersion),
        {"dispersion": 0.1},
    ),
    "tweedie": model("tweedie", lambda eta, **own: Compound(np.exp(eta), **own), {"dispersion": 1.5, "power": 1.4}),
    "weibull": model("weibull", lifetime(stats.weibull_min), SIGMA, event="seen"),
    "loglogistic": model("loglogistic", lifetime(stats.fisk), {"sigma": 0.3}, event="seen"),
    "lognormal": model("lognormal", lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)), SIGMA, event="seen"),
    "exponential": model("exponential", lambda eta: stats.expon(scale=np.exp(eta)), event="seen"),
    "cox": model("cox", Hazards, event="seen"),
    "Tobit": model("gaussian", lambda eta, sigma: stats.norm(eta, sigma), SIGMA, event="seen"),
    "zero=": model(
        "negative_binomial",
        lambda eta, theta, share: Zeros(counts(eta, theta), share, False),
        THETA | SHARE,
        zero="~ 1",
    ),
    "hurdle=": model(
        "gamma", lambda eta, share, **own: Zeros(amounts(eta, **own), share, True), DISPERSION | SHARE, hurdle="~ 1"
    ),
    "scale=": model("gaussian", lambda eta, sigma: stats.norm(eta, sigma), SIGMA, scale="~ 1"),
}
CENSORED = [name for name, each in MODELS.items() if "event" in each.options]
QUASI = ["quasibinomial", "quasipoisson"]
RULED_OUT = {
    "jeffreys": ([name for name in CENSORED if name != "cox"], "expected information"),
    "offset": (["softmax"], "offset= belongs to"),
    "precision": (["beta", "ordinal", "cox"], "precision= belongs to"),
    "observation": (["softmax", "ordinal", "cox", *QUASI], "kind='mean'"),
    "quantile": (["binomial", "softmax", "ordinal", *QUASI], "predict_interval"),
    "compare": (QUASI, "no AIC"),
    "groups": (QUASI, "needs a likelihood"),
    "sklearn": (["softmax"], "MAPClassifier"),
}


@cache
def table(name, kind="plain"):
    rng, own = np.random.default_rng(3), MODELS[name]
    x, z, g = rng.normal(size=ROWS), rng.normal(size=ROWS), np.arange(ROWS) % LEVELS
    effects = GROUP_SD * rng.permutation(stats.norm.ppf((np.arange(LEVELS) + 0.5) / LEVELS))
    truth = 0.8 + SLOPE * x + {"plain": 0, "groups": effects[g], "smooth": 1.2 * np.cos(2 * z) - 0.6}[kind]
    truth -= (name == "cox") * np.mean(truth - SLOPE * x)  # its baseline holds the intercept
    y, seen = own.law(truth, **own.truth).rvs(random_state=rng), np.ones(ROWS, bool)
    if "event" in own.options:
        watched = np.quantile(y, rng.uniform(0.5, 1, ROWS))
        y, seen = np.minimum(y, watched), y <= watched
    copies = rng.integers(0, 3, ROWS)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "seen": seen, "copies": copies, "truth": truth})


def fit(name, formula=FORMULA, data=None, **options):
    return mp.fit(formula, table(name) if data is None else data, **(MODELS[name].options | options))


plain = cache(fit)


def slopes(found):
    """Of the two columns; under softmax, for its second class against its first."""
    params = found if isinstance(found, pd.Series) else found.params
    return np.array(
        [params[each] if each in params else params[f"1:{each}"] - params.get(f"0:{each}", 0) for each in "xz"]
    )


def law_at(name, found, data, params=None):
    """The fitted law of each row, from the reported parameters alone."""
    params = found.params if params is None else params

    def eta(prefix=""):
        return (
            params.get(f"{prefix}Intercept", 0)
            + params.get(f"{prefix}x", 0) * data.x
            + params.get(f"{prefix}z", 0) * data.z
        ).to_numpy()

    if name == "softmax":
        return Classes(softmax(np.column_stack([eta(f"{label}:") for label in range(3)]), axis=1))
    others = found.auxiliary.estimate.to_dict()
    others |= dict(zip(("low", "middle", "high"), params.filter(like="cut["), strict=False))
    others.setdefault("share", expit(params.get("zero:Intercept", np.nan)))
    others.setdefault("sigma", np.exp(params.get("scale:Intercept", np.nan)))
    return MODELS[name].law(eta(), **{key: others[key] for key in MODELS[name].truth})


def losses(name, found, data, params=None):
    law, y = law_at(name, found, data, params), data.y.to_numpy()
    logs = log_density(law, y) / (found.dispersion if name in QUASI else 1)
    return -(np.where(data.seen, logs, law.logsf(y)) if name in CENSORED else logs)


def assert_least(objective, params):
    """No coefficient gains more than the promise by a move of its own."""
    least = objective(params)
    for step in 1e-3 * np.vstack([np.eye(len(params)), -np.eye(len(params))]):
        assert objective(params + step) > least - 1e-6


def assert_same(found, expected, rtol=1e-5):
    """In errors, for the estimates."""
    assert list(found.params.index) == list(expected.params.index)
    np.testing.assert_allclose((found.params - expected.params) / expected.se, 0, atol=10 * rtol)
    np.testing.assert_allclose(found.se, expected.se, rtol=rtol, equal_nan=False)
    np.testing.assert_allclose(found.auxiliary, expected.auxiliary, rtol=10 * rtol, equal_nan=False)
    assert found.cross_entropy == pytest.approx(expected.cross_entropy, rel=rtol)


FEATURES = {}


def feature(check):
    FEATURES[check.__name__] = check
    return check


@feature
def likelihood(name, folder):
    found, data = plain(name), table(name)
    assert_least(lambda params: losses(name, found, data, params).sum(), found.params)
    np.testing.assert_allclose(found.predict(data), law_at(name, found, data).mean(), rtol=1e-8)
    if name in QUASI:
        assert np.isnan(found.loglik)
    else:  # Pearson's dispersion is a little less likely than the best
        slack = 1.5 if FAMILIES[found.family].has_dispersion and name in FAMILIES else 1e-8
        assert -1e-8 < found.loglik + losses(name, found, data).sum() < slack
    assert all(each in found.summary() for each in found.params.index)
    limits = found.auxiliary
    assert ((limits.lower < limits.estimate) & (limits.estimate < limits.upper) & (limits.se > 0)).all()


@feature
def priors(name, folder):
    net = mp.ElasticNet(l1=2, l2=2)
    for prior in (mp.Normal(0, 0.5), mp.Laplace(0, 0.4), mp.StudentT(4, 0, 0.5), net):
        found = fit(name, prior=prior)
        covered = found.params.index.str.fullmatch(r"(\d:)?[xz]")

        def objective(params, prior=prior, found=found, covered=covered):
            own = params[covered].to_numpy()
            penalty = 2 * np.abs(own) + own**2 if prior is net else -prior.logpdf(own)
            return losses(name, found, table(name), params).sum() + penalty.sum()

        assert_least(objective, found.params)
        assert np.isfinite(found.interval()).all(axis=None)


@feature
def jeffreys(name, folder):
    """Its pull on these rows is of the order of a bias."""
    shifts = (fit(name, prior="jeffreys").params - plain(name).params) / plain(name).se
    assert shifts.abs().max() < 0.5
    assert (shifts.abs().max() > 1e-4) != (name in ("gaussian", "gamma"))  # whose information is the same everywhere


@feature
def auto(name, folder):
    for prior in ("auto", "auto(laplace)"):
        found = fit(name, prior=prior)
        assert 0.7 < slopes(found)[0] / slopes(plain(name))[0] < 1.01
        np.testing.assert_allclose(slopes(fit(name, prior=found.prior)), slopes(found), atol=2e-3)
        assert np.isfinite(found.interval()).all(axis=None)


@feature
def path(name, folder):
    found = mp.path(FORMULA, table(name), steps=4, ratio=0.1, **MODELS[name].options)
    assert not slopes(found.params.iloc[0]).any()
    held = {key: getattr(found, key) for key in ("theta", "power", "df")}
    held |= {"dispersion": found.dispersion} if np.isfinite(plain(name).residual_df) else {}
    same = fit(name, prior=mp.Laplace(0, found.scales[-1]), cov=None, **held)
    np.testing.assert_allclose(found.params.iloc[-1][same.params.index], same.params, atol=1e-5)


@feature
def groups(name, folder):
    data = table(name, "groups")
    found = fit(name, f"{FORMULA} + (1 | g)", data)
    effects, truth = found.groups["g"].effects, (data.truth - SLOPE * data.x).groupby(data.g).mean()
    assert 0.4 < found.groups["g"].sd.max() / GROUP_SD < 2
    assert effects.corrwith(truth.set_axis(effects.index)).max() > 0.6
    assert abs(slopes(found)[0] - SLOPE) < 0.5
    assert found.loglik > fit(name, FORMULA, data, cov=None).loglik
    if name not in ("gaussian", "softmax", "cox"):  # which have REML, two effects a level, and no sum over the levels
        shares = stats.norm.pdf(nodes := np.linspace(-5.5, 5.5, 90))
        grid = data.loc[np.tile(data.index, len(nodes))]
        grid = grid.assign(z=grid.z + nodes.repeat(ROWS) * found.groups["g"].sd.item() / found.params["z"])
        by_level = losses(name, found, grid).reshape(len(nodes), -1, LEVELS).sum(axis=1)
        loglik = logsumexp(-by_level, axis=0, b=shares[:, None] / shares.sum()).sum()
        assert found.loglik == pytest.approx(loglik, abs=1e-3)
    found.save(folder / "model.json")
    new = data[:5].assign(g=[0, 1, 2, 99, 99])
    pd.testing.assert_frame_equal(mp.load(folder / "model.json").predict_interval(new), found.predict_interval(new))
    assert np.isfinite(found.predict_interval(new)).all(axis=None)


@feature
def smooths(name, folder):
    data = table(name, "smooth")
    found = fit(name, "y ~ x + s(z)", data)
    assert (found.smooths.edf > 2.5).all()
    assert (found.smooths.p < 0.01).all()
    truth, means = MODELS[name].law(data.truth.to_numpy(), **MODELS[name].truth).mean(), found.predict_interval(data)
    lower, upper = (means.xs(end, axis=1, level=1) if truth.ndim == 2 else means[end] for end in ("lower", "upper"))
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.6


@feature
def weights(name, folder):
    data = table(name)
    assert_same(fit(name, weights="copies"), fit(name, data=data.loc[data.index.repeat(data.copies)[::-1]]))


@feature
def precision(name, folder):
    """Where the noise is estimated, it takes up a precision that all rows share. Else that is a weight."""
    found, expected = fit(name, precision=np.full(ROWS, 1.0)), plain(name)
    assert_same(found, expected)
    if {"sigma", "dispersion"} & set(MODELS[name].truth):
        found = fit(name, precision=np.full(ROWS, 4.0))
        np.testing.assert_allclose(
            [slopes(found), slopes(found.se)], [slopes(expected), slopes(expected.se)], atol=1e-6
        )


@feature
def offset(name, folder):
    found, expected = fit(name, offset="I(z / 2)"), plain(name)
    np.testing.assert_allclose(slopes(found), slopes(expected) - [0, 0.5], atol=1e-6)
    np.testing.assert_allclose(found.predict(table(name)), expected.predict(table(name)), rtol=1e-5, atol=1e-6)


@feature
def sandwiches(name, folder):
    """The model is right, so each agrees roughly with its errors. A cluster for each row is HC0, but for a factor."""
    by_row, robust = fit(name, cov="HC0"), fit(name, cov="robust")
    clustered = fit(name, cluster=np.arange(ROWS))
    np.testing.assert_allclose(clustered.se, by_row.se * np.sqrt(ROWS / (ROWS - 1)), rtol=1e-6)
    np.testing.assert_allclose(robust.se / by_row.se, 1.07, atol=0.08)
    np.testing.assert_allclose(by_row.se / plain(name).se, 1, atol=0.3)
    for found in (robust, fit(name, cluster="g")):
        assert np.isfinite(found.interval()).all(axis=None)
        assert found.auxiliary.notna().all(axis=None)


@feature
def intervals(name, folder):
    """Those of the mean are as wide as the delta method says."""
    found, new = plain(name), table(name)[:3]
    limits = found.predict_interval(new).to_numpy().reshape(3, -1, 3)
    steps = 1e-5 * np.eye(len(found.params))
    means = np.array([law_at(name, found, new, found.params + step).mean() for step in steps]).reshape(
        len(steps), 3, -1
    )
    jacobian = (means - limits[..., 0]) / 1e-5
    se = np.sqrt(np.einsum("arc,ab,brc->rc", jacobian, found.cov, jacobian))
    np.testing.assert_allclose((limits[..., 2] - limits[..., 1]) / (2 * 1.96 * se), 1.03, atol=0.17)


@feature
def observation(name, folder):
    data = table(name)[:80]
    limits = plain(name).predict_interval(data, 0.8, kind="observation")
    y = law_at(name, plain(name), pd.concat([data] * 25)).rvs(random_state=np.random.default_rng(0)).reshape(25, -1)
    lower, upper = limits.lower.to_numpy(), limits.upper.to_numpy()
    assert np.mean((lower <= y) & (y <= upper)) > 0.77
    assert np.mean((lower < y) & (y < upper)) < 0.85


@feature
def quantile(name, folder):
    found, new = plain(name), table(name).query("0.3 < x < 1")[:2]
    slack = 0.1 if name == "cox" else 0.05  # whose baseline has an error of its own
    quantiles = found.quantile(new, [0.7]).estimate.to_numpy()
    y = law_at(name, found, pd.concat([new] * 2000)).rvs(random_state=np.random.default_rng(0)).reshape(-1, 2)
    assert ((y < quantiles).mean(axis=0) < 0.7 + slack).all()
    assert ((y <= quantiles).mean(axis=0) > 0.7 - slack).all()
    np.testing.assert_allclose(found.survival(new, [1.5]).estimate, (y > 1.5).mean(axis=0), atol=slack)


@feature
def score(name, folder):
    found, data = plain(name), table(name)
    assert found.score(data) == pytest.approx(found.cross_entropy, rel=1e-8)
    new = table(name, "groups")
    expected = losses(name, found, new).mean() * (found.dispersion if name in QUASI else 1)
    assert found.score(new) == pytest.approx(expected, rel=0.08 if np.isfinite(found.residual_df) else 1e-8)


@feature
def compare(name, folder):
    ranking = mp.compare({"without": fit(name, "y ~ z", cov=None), "with": plain(name)})
    assert list(ranking.index) == ["with", "without"]
    assert ranking.aic["with"] == 2 * (len(plain(name).params) + len(plain(name).auxiliary) - plain(name).loglik)


@feature
def sample(name, folder):
    found = plain(name)
    scores = (found.sample(2000, seed=0) - found.params) / found.se
    np.testing.assert_allclose([scores.mean(), scores.std() - 1], 0, atol=0.1)


@feature
def update(name, folder):
    data, expected = table(name), plain(name)
    found = fit(name, data=data[:160]).update(data[160:])
    np.testing.assert_allclose((found.params - expected.params) / expected.se, 0, atol=0.5)
    np.testing.assert_allclose(found.se, expected.se, rtol=0.25)


@feature
def saving(name, folder):
    plain(name).save(folder / "model.json")
    loaded, new = mp.load(folder / "model.json"), table(name)[:20]
    assert_same(loaded, plain(name), 1e-12)
    assert str(loaded.summary()) == str(plain(name).summary())
    pd.testing.assert_frame_equal(loaded.predict_interval(new), plain(name).predict_interval(new))
    assert_same(loaded.update(new), plain(name).update(new), 1e-7)


@feature
def command_line(name, folder):
    rows, saved, output = (str(folder / each) for each in ("rows.csv", "model.json", "predictions.csv"))
    table(name).to_csv(rows, index=False)
    flags = [f"--{key}={value}" for key, value in MODELS[name].options.items()]
    for command in (["fit", rows, FORMULA, *flags, "--save", saved], ["predict", saved, rows, "-o", output]):
        with pytest.raises(SystemExit) as ended:
            main(command)
        assert not ended.value.code
    assert_same(mp.load(saved), plain(name))
    np.testing.assert_allclose(pd.read_csv(output).filter(like="estimate").squeeze(), plain(name).predict(table(name)))


@feature
def sklearn(name, folder):
    """It takes X and y alone, so here no row is censored and no parameter has a formula."""
    family, data = MODELS[name].options["family"], table(name)
    data = data[data.y > 0] if name == "hurdle=" else data
    found = MAPRegressor(family, prior=None).fit(data[["x", "z"]], data.y)
    expected = mp.fit(FORMULA, data, family=family)
    np.testing.assert_allclose(found.coef_, slopes(expected), atol=1e-6)
    means = expected.predict(data)
    np.testing.assert_allclose(
        found.predict(data[["x", "z"]]), means @ range(4) if name == "ordinal" else means, atol=1e-5
    )


@feature
def stream(name, folder):
    table(name).to_parquet(folder / "rows.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "MEMORY_BYTES", 1000)
        patch.setattr(files, "CHUNK_BYTES", 4000)
        found = fit(name, data=folder / "rows.parquet")
    assert (found._refittable is None) != (name == "cox")  # which gathers the rows
    assert_same(found, plain(name), 1e-3)


@feature
def dask(name, folder):
    assert_same(fit(name, data=dd.from_pandas(table(name), npartitions=2)), plain(name), 1e-3)


@pytest.mark.filterwarnings("ignore:The data contradict the prior")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("check", FEATURES)
def test_pairing(check, name, tmp_path):
    names, words = RULED_OUT.get(check, ((), ""))
    with pytest.raises(mp.InputError, match=words) if name in names else nullcontext():
        FEATURES[check](name, tmp_path)


def test_no_family_is_left_out():
    assert {each.options["family"] for each in MODELS.values()} == set(FAMILIES)


@pytest.mark.parametrize("check", RULED_OUT)
def test_the_manual_lists_what_is_ruled_out(check):
    manual = (Path(__file__).parents[2] / "docs" / "families.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|.*", manual.partition("## What is ruled out")[2], re.MULTILINE)
    [row] = [row for row in rows if {"sklearn": "MAPRegressor"}.get(check, check) in row.split("|")[1]]
    assert all(name in row for name in RULED_OUT[check][0])


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("name", MODELS)
def test_anova_is_the_loss_of_a_fit_without_each_term(name):
    full, options = plain(name), {}
    if full.power is not None:
        options["power"] = full.power
    found = full.anova()
    for term, other in ("xz", "zx"):
        if np.isinf(full.residual_df):
            smaller = fit(name, f"y ~ {other}")
            expected = 2 * (full.loglik - smaller.loglik)
            assert (
                0 <= mp.compare({"smaller": smaller, "full": full}).p["full"] == pytest.approx(found.p[term], rel=1e-3)
            )
        else:  # the deviance, from the likelihood at the full fit's dispersion or, for a quasi family, at 1
            stated = {"family": name.removeprefix("quasi")} if name in QUASI else {"dispersion": full.dispersion}
            larger, smaller = (fit(name, each, **options, **stated) for each in (FORMULA, f"y ~ {other}"))
            expected = 2 * (larger.loglik - smaller.loglik) / (full.dispersion if name in QUASI else 1)
        assert found.statistic[term] == pytest.approx(expected, abs=1e-5)
    assert list(found.df) == [1 + (name == "softmax")] * 2
    for other in (full.anova(method="wald"), fit(name, cov="robust").anova(), fit(name, prior="auto").anova()):
        assert other.p["x"] < 0.02 < other.p["z"]


@pytest.mark.parametrize("name", MODELS)
def test_an_aliased_column_changes_no_other_coefficient(name):
    with pytest.warns(mp.FitWarning, match="NaN"):
        found = fit(name, f"{FORMULA} + I(2 * x)")
    np.testing.assert_allclose(slopes(found), slopes(plain(name)), atol=1e-4)
