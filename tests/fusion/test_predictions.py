"""Curves at new places: `x=`, `predict`, `predict_interval`, their pictures and their files."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import maxpost as mp

X, NEW = np.linspace(0, 4, 12), np.array([-0.5, 1.3, 6.0])
Z = 5 * np.exp(-X / 2) + np.random.default_rng(0).normal(0, 0.2, 12)
COUNTS = np.random.default_rng(0).poisson(30 * np.exp(-X / 2))
SENSORS = np.arange(12) % 2


def decay(x, a, b):
    return a * np.exp(-b * x)


@pytest.mark.parametrize("kind", ["mean", "observation"])
@pytest.mark.parametrize("is_function", [False, True])
def test_a_line_has_the_textbook_bands(kind, is_function):
    matrix, rows = np.vander(X, 2), np.vander(NEW, 2)
    fit = mp.fuse(Z, lambda x, a, b: a * x + b, x=X, start=[0, 0]) if is_function else mp.fuse(Z, matrix)
    best, [squares] = np.linalg.lstsq(matrix, Z)[:2]
    shares = (rows @ np.linalg.inv(matrix.T @ matrix) * rows).sum(axis=1) + (kind == "observation")
    expected = (rows @ best)[:, None] + np.outer(stats.t.ppf(0.95, 10) * np.sqrt(squares / 10 * shares), [0, -1, 1])
    assert_allclose(fit.predict_interval(NEW if is_function else rows, 0.9, kind), expected, rtol=1e-7)


@settings(max_examples=10)
@given(st.integers(-12, 12), st.integers(-12, 12))
def test_a_curves_band_is_the_delta_methods_in_any_units(size, time):
    size, time = 10.0**size, 10.0**time
    fit = mp.fuse(Z * size, decay, 0.2 * size, x=X * time, start=[size, 1 / time])
    a, b = fit.params / [size, 1 / time]
    own, new = (np.column_stack([decay(x, 1, b), -x * decay(x, a, b)]) for x in (X, NEW))
    reach = stats.norm.ppf(0.975) * 0.2 * np.sqrt((new @ np.linalg.inv(own.T @ own) * new).sum(axis=1))
    expected = decay(NEW, a, b)[:, None] + np.outer(reach, [0, -1, 1])
    assert_allclose(fit.predict_interval(NEW * time) / size, expected, rtol=1e-5)
    assert_allclose(fit.predict(), fit.fitted)


FORMS = {
    "list": (lambda x: x.tolist(), decay),
    "tuple": (lambda x: (x, 2 * x), lambda x, a, b: decay(x[1] - x[0], a, b)),
    "dict": (lambda x: {"t": x.tolist()}, lambda x, a, b: decay(x["t"], a, b)),
    "table": (lambda x: pd.DataFrame({"t": x}), lambda rows, a, b: decay(rows.t, a, b)),
    "columns": (lambda x: np.c_[x, x], lambda x, a, b: decay(x[:, 1], a, b)),
    "last": (pd.Series, lambda a, b, x: decay(x, a, b)),
    "times": (
        lambda x: np.datetime64("2024-01-01") + (x * 1e12).astype("m8[ns]"),
        lambda x, a, b: decay((x - np.datetime64("2024-01-01")) / np.timedelta64(1000, "s"), a, b),
    ),
}


@pytest.mark.parametrize(("convert", "model"), FORMS.values(), ids=FORMS)
def test_x_in_any_form(convert, model):
    fit, plain = (mp.fuse(Z, each, x=x, start={"a": 1, "b": 1}) for each, x in ((model, convert(X)), (decay, X)))
    assert_allclose(fit.predict_interval(convert(NEW)), plain.predict_interval(NEW), rtol=1e-6)
    assert len(fit._panels()) == 2


def test_whole_numbers_do_not_overflow_and_a_gap_stays_one():
    years = np.arange(2000, 2012)
    fit = mp.fuse(3 * (years / 2000) ** 7, lambda x, a: a * x**7 / 2000.0**7, 0.1, x=years, start=[1])
    band = fit.predict_interval(pd.Series([4000, None], list("pq")))
    assert band.estimate["p"] == pytest.approx(3 * 2**7)
    assert band.loc["p"].notna().all()
    assert band.loc["q"].isna().all()


def test_a_part_of_the_model():
    fit = mp.fuse(Z, lambda x, a, b, c: decay(x, a, b) + c, 0.2, x=X, start=[1, 1, 0])
    level = fit.predict_interval(NEW, model=lambda x, c: c)
    assert_allclose(level.iloc[:, 1:], [fit.interval(method="wald").loc["c"]] * 3, rtol=1e-6)


def test_predictions_outlive_the_callers_variables():
    x, fits, held = X.copy(), [], {"power": 1}
    for power in (1, 2):
        fits.append(mp.fuse(Z, lambda x, a, b: decay(x**power, a, b), x=x, start=[1, 1]))  # noqa: B023
    x *= 2
    assert_allclose(fits[0].predict(NEW), decay(NEW, *fits[0].params))
    assert_allclose(fits[0].predict(), fits[0].fitted)
    fit = mp.fuse(Z, lambda x, a, b: decay(x ** held["power"], a, b), x=X, start=[1, 1])
    held["power"] = 2
    with pytest.raises(mp.InputError, match="has changed"):
        fit.predict(NEW)


@pytest.mark.parametrize("law", [mp.StudentT(3, 0, 0.2), mp.Gumbel(0, 0.2)], ids=repr)
def test_a_new_reading_has_the_noises_own_law(law):
    fit = mp.fuse(Z, decay, law, x=X, start=[1, 1])
    mean, reading = fit.predict_interval(NEW), fit.predict_interval(NEW, kind="observation", scale=[0.1, 1, 3])
    for row, scale in enumerate([0.1, 1, 3]):
        blur = stats.norm(mean.estimate[row], (mean.upper - mean.lower)[row] / 2 / stats.norm.ppf(0.975))
        chances = (np.arange(4000) + 0.5) / 4000
        below = [
            integrate.trapezoid(law.cdf((limit - blur.ppf(chances)) / scale), chances)
            for limit in reading.iloc[row, 1:]
        ]
        assert_allclose(below, [0.025, 0.975], atol=1e-3)


def test_a_well_known_rate_gives_poissons_limits_for_a_new_count():
    fit = mp.fuse(np.random.default_rng(0).poisson(6.5, 20_000), noise="poisson")
    assert fit.predict_interval(kind="observation").iloc[0, 1:].tolist() == list(stats.poisson.interval(0.95, 6.5))


FITS = {
    "counts": (lambda: mp.fuse(COUNTS, decay, "poisson", x=X, start=[1, 1]), {}),
    "sensors": (lambda: mp.fuse(Z, decay, x=X, start=[1, 1], sensors=SENSORS), {"sensors": 1}),
    "scaled": (lambda: mp.fuse(Z, decay, mp.StudentT(4, 0, 1), x=X, start=[1, 1], scale=0.2 + X / 9), {"scale": 0.3}),
    "bounded": (lambda: mp.fuse(Z, decay, x=X, start=[1, 1], bounds={"b": (0.55, 2)}), {}),
    "fixed": (lambda: mp.fuse(Z, decay, x=X, start=[1], fixed={"b": 0.5}), {}),
}


@pytest.mark.parametrize(("make", "options"), FITS.values(), ids=FITS)
def test_a_loaded_curve_predicts_as_it_did(make, options, tmp_path):
    fit = make()
    fit.save(tmp_path / "curve.json")
    for loaded in (mp.load(tmp_path / "curve.json"), pickle.loads(pickle.dumps(fit))):
        assert (loaded.to_dict(), loaded.summary()) == (fit.to_dict(), fit.summary())
        for more in ({}, {"kind": "observation", **options}):
            band = loaded.predict_interval(NEW, model=decay, **more)
            assert_allclose(band, fit.predict_interval(NEW, **more))
            assert (band.lower < band.upper).all()
        with pytest.raises(mp.InputError, match="holds no function"):
            loaded.predict(NEW)


def test_an_update_keeps_the_model_and_the_fixed_values():
    def line(x, a, b, c):
        return a + b * x + c * x * x

    first, whole = (mp.fuse(Z[:n], line, 0.5, x=X[:n], start=[0, 0], fixed={"c": 0.2}) for n in (6, 12))
    assert_allclose(first.update(Z[6:], x=X[6:]).predict_interval(NEW), whole.predict_interval(NEW), rtol=1e-6)


def test_the_picture_is_against_x():
    fit = mp.fuse(
        pd.Series(COUNTS, name="events")[::-1], decay, "poisson", x=pd.Series(X, name="mass")[::-1], start=[1, 1]
    )
    panel = fit._panels()[0]
    points, curve = panel.layers
    assert (panel.x_label, panel.y_label) == ("mass", "events")
    assert_allclose([points.x, points.y], [X, COUNTS])
    assert len(curve.x) > 100
    assert_allclose(curve.y, decay(curve.x, *fit.params))
    assert fit.plot().get_axes()


@pytest.mark.parametrize(
    "model", [lambda x, a, b: decay(x, a, b) / decay(x, 1, b).sum(), lambda x, a, b: decay(x, a, b) + 0 * X]
)
def test_a_model_of_the_whole_x_is_drawn_only_there(model):
    fit = mp.fuse(Z, model, x=X, start=[1, 1])
    assert_allclose(fit._panels()[0].layers[1].y, fit.fitted)


MISTAKES = {
    "goes with a function": lambda: mp.fuse(Z, x=X),
    r"x\[1\] is nan": lambda: mp.fuse([1, 2], decay, x=[1, None], start=[1, 1]),
    "first argument takes it": lambda: mp.fuse(Z, lambda a, b: a + b, x=X, start={"a": 1, "b": 1}),
    "predict every reading": lambda: mp.fuse(Z, decay, x=X[1:], start=[1, 1]),
    "different orders": lambda: mp.fuse(pd.Series(Z), decay, x=pd.Series(X)[::-1], start=[1, 1]),
    "fitted without x=": lambda: mp.fuse(Z, lambda a: a + X, start=[1]).predict(NEW),
    "new rows of the model": lambda: mp.fuse(Z, np.vander(X, 2)).predict(NEW),
    "model takes 'q'": lambda: FITS["fixed"][0]().predict(NEW, model=lambda x, q: q),
    "no sensor '7'": lambda: FITS["sensors"][0]().predict_interval(NEW, kind="observation", sensors=7),
    "give their sensors=": lambda: FITS["sensors"][0]().predict_interval(NEW, kind="observation"),
    "with scale=": lambda: FITS["scaled"][0]().predict_interval(NEW, kind="observation"),
    "kind='observation'": lambda: FITS["fixed"][0]().predict_interval(NEW, noise=1),
}


@pytest.mark.parametrize(("words", "call"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_explained(words, call):
    with pytest.raises(mp.InputError, match=words):
        call()


@pytest.mark.parametrize("is_normalised", [False, True])
def test_a_long_curve_is_the_same_with_its_places_as_x(is_normalised):
    t, sizes = np.linspace(0, 10, 60_000), []

    def model(x, a, b):
        sizes.append(len(x))
        return a * np.exp(-b * x) / (np.exp(-b * x).sum() / 1e4 if is_normalised else 1)

    z = model(t, 5, 0.5) + np.random.default_rng(0).normal(0, 0.1, len(t))
    expected = optimize.curve_fit(model, t, z, [1, 1], xtol=1e-12, ftol=1e-12)[0]
    sizes.clear()
    assert_allclose(mp.fuse(z, model, x=t, start={"a": 1, "b": 1}).params, expected, rtol=1e-6)
    assert (sizes.count(len(t)) < 35) != is_normalised
