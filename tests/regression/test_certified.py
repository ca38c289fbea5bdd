"""Whatever short cut guided a descent, it ends at the optimum, or on an error that is true."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse, special

import maxpost as mp
from maxpost.regression.hyper import dispersion as dispersions
from maxpost.regression.model.strategy import Forced, forcing
from maxpost.regression.solve import descent as solving

sys.path.insert(0, str(Path(__file__).parents[2]))
from benchmarks import certified
from benchmarks.hard_problems import HardProblem, small_problem
from benchmarks.judge import Judge, is_separated

pytestmark = pytest.mark.filterwarnings("ignore:The data contradict", "ignore:The counts are")


def faults(trials):
    return [trial.fault for trial in trials if trial.fault]


def posed(dense, y, family, link, thin=None, **settings):
    thin = sparse.csr_array((len(y), 0)) if thin is None else thin
    problem = HardProblem(dense, thin, None, family, link, "sparse" if thin.shape[1] else "array", **settings)
    problem.y = 1.0 * y
    return problem


# Beside the first few, seeds on which some strategy once missed or raised.
@pytest.mark.parametrize(
    "seed", [*range(1, 9), 14, 15, 30, 32, 41, 48, 54, 68, 84, 91, 108, 113, 135, 160, 182, 1365, 2199, 2595]
)
def test_every_strategy_on_hard_problems(seed):
    assert not faults(certified.small_trials(seed))


def test_separation_is_told_as_exact_arithmetic_tells_it():
    seeds = (*range(120), 310, 433, 1127, 1396, 1503, 1911)
    trials = [trial for seed in seeds for trial in certified.borderline_trials(seed)]
    assert not faults(trials)
    assert 25 < sum(trial.gap is None for trial in trials) < 100


def test_the_judge_measures_a_known_gap():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    design = np.column_stack([np.ones(50), X])
    best, error = np.linalg.lstsq(design, y)[0], 1e-3 * rng.normal(size=4)
    gap, _ = Judge(posed(X, y, "gaussian", "identity"), 1, None, 0, 0).gap(best + error)
    assert gap == pytest.approx(np.sum((design @ error) ** 2) / 2, rel=1e-6)
    ties = np.column_stack([np.ones(4), [1, 2, 2, 3]])
    assert is_separated("binomial", ties, np.array([0, 0, 1, 1]))
    ties[1, 1] = np.nextafter(2, 3)
    assert not is_separated("binomial", ties, np.array([0, 0, 1, 1]))


def test_the_search_finds_misses_without_the_certificate(monkeypatch):
    monkeypatch.setattr(solving, "certified", lambda found: found)
    assert any("nats from the optimum" in fault for fault in faults(certified.small_trials(7)))


@pytest.mark.parametrize(
    ("forced", "kind", "share"),
    [
        (Forced(), "dense", None),
        (Forced("product"), "product", None),
        (Forced("blocked"), "blocked", None),
        (Forced(preconditioned=True), None, 1),
        (Forced(preconditioned=True, sample=0.25), None, 0.25),
    ],
    ids=repr,
)
def test_a_forced_strategy_is_the_one_that_ends_the_fit(forced, kind, share):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=2000), "g": rng.integers(0, 6, 2000), "y": rng.poisson(2, 2000)}
    with forcing(forced):
        solution = mp.fit(
            "y ~ x + C(g)" if kind else "y ~ x", table, family="poisson", prior=mp.Normal(0, 1), cov=None
        )._refittable.solution
    assert (
        solution.iterate.form and solution.iterate.form.kind,
        solution.preconditioner and solution.preconditioner.share,
    ) == (kind, share)
    assert solution.bound <= 1e-6


@pytest.mark.parametrize("family", ["gaussian", "binomial", "softmax"])
@pytest.mark.parametrize("prior", [None, mp.Normal(0, 1), mp.Laplace(0, 0.3)], ids=repr)
def test_the_strategies_agree_on_one_small_problem(family, prior):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=1500), "g": rng.integers(0, 8, 1500), "h": rng.integers(0, 35, 1500)}
    y = table["x"] / 2 + np.sin(table["g"]) / 2 + rng.logistic(size=1500)
    table["y"] = {"gaussian": y, "binomial": y > 0, "softmax": np.digitize(y, [-0.7, 0.7])}[family]
    fits = []
    for forced in certified.STRATEGIES.values():
        with forcing(forced):
            fits.append(mp.fit("y ~ x + C(g) + C(h)", table, family=family, prior=prior))
    for fit in fits[1:]:
        # Each is within 1e-6 nats of the optimum, which is 0.0014 of an error.
        np.testing.assert_allclose(fit.params, fits[0].params, atol=3e-3 * fits[0].se.max())
        np.testing.assert_allclose(fit.se, fits[0].se, rtol=2e-3)


@pytest.mark.parametrize(("l1", "l2"), [(0, 1), (1, 0)])
def test_unix_times_among_many_sparse_columns(l1, l2):
    rng = np.random.default_rng(0)
    start, durations = 1.7e9 + rng.uniform(0, 3e7, 6000), rng.exponential(0.5, 6000)
    thin = sparse.random_array((6000, 900), density=0.005, format="csr", rng=rng)
    y = rng.random(6000) < special.expit(2 * durations - 1)
    problem = posed(np.column_stack([start, start + durations]), y, "binomial", "logit", thin, l1=l1, l2=l2)
    assert not faults(certified.trials(problem, {"default": None}, with_path=False))


@pytest.mark.parametrize("seed", [11, 13, 20])
def test_a_far_row_that_the_sample_misses(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300_000, 4))
    y = rng.gamma(2, np.exp(X @ rng.normal(0, 0.2, 4) if seed % 2 else X[:, :3] @ rng.normal(0, 0.2, 3)) / 2)
    X[rng.integers(len(y)), 3] = 99999
    assert not faults(certified.trials(posed(X, y, "gamma", "log"), {"default": None}, with_path=False))


def test_the_dual_form_gives_way_where_its_kernel_loses_columns():
    problem = replace(small_problem(113), family="gaussian", link="identity", l2=30.0)
    problem.y = np.random.default_rng(0).normal(size=len(problem.dense))
    assert not faults(certified.trials(problem, {"default": None}, with_path=False))


@pytest.mark.parametrize("prior", [None, mp.Normal(0, 5), mp.Laplace(0, 5)], ids=repr)
@pytest.mark.parametrize("far", [1e4, 1e10, 1e15, 1e38])
def test_a_far_row_is_no_separation_and_hides_no_pull(far, prior):
    x, y = [1, 2, 3, 4, 5, 6], [1, 1, 0, 1, 0, 0]
    expected = mp.fit(x, y, family="binomial", prior=prior).params
    np.testing.assert_allclose(mp.fit([*x, far], [*y, 0], family="binomial", prior=prior).params, expected, rtol=1e-7)


@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize("label", ["A", "d"])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_class_seen_only_in_a_level_of_its_own(level, label, rows):
    rng = np.random.default_rng(rows)
    table = {"x": rng.normal(size=90), "g": rng.choice(list("uvw"), 90), "y": rng.choice(list("abc"), 90)}
    table["g"][:rows], table["y"][:rows] = level, label
    with pytest.raises(mp.NoEstimateError) as raised:
        mp.fit("y ~ x + g", table)
    assert raised.value.columns == ["g"]


@pytest.mark.parametrize("status", [1, 4])
def test_a_linear_programme_that_fails_settles_nothing(monkeypatch, status):
    X = np.random.default_rng(1).normal(size=(40, 4))
    y, real = X[:, 0] + X[:, 3] > 0, optimize.linprog

    def failing(*arguments, **options):
        return optimize.OptimizeResult(status=status, x=None)

    monkeypatch.setattr(optimize, "linprog", failing)
    # The descent's own direction proves this separation. Where there are ties only a programme can.
    with pytest.raises(mp.NoEstimateError, match="'x0', 'x1', 'x2', 'x3' can predict"):
        mp.fit(X, y)
    undecided = faults(trial for seed in range(60) for trial in certified.borderline_trials(seed))
    assert undecided
    assert all("near separation" in fault for fault in undecided)
    monkeypatch.setattr(optimize, "linprog", lambda *a, **k: (failing if k["method"] == "highs" else real)(*a, **k))
    with pytest.raises(mp.NoEstimateError, match="'x0', 'x3' can predict"):
        mp.fit(X, y)


def test_a_dispersion_that_never_settles_is_an_error(monkeypatch):
    rng, again = np.random.default_rng(0), solving.solve_again

    def wavering(solution, **changes):
        found = again(solution, **changes)
        found.iterate.sums = found.iterate.sums._replace(pearson=rng.uniform(10, 20))
        return found

    monkeypatch.setattr(dispersions, "solve_again", wavering)
    with pytest.raises(mp.ConvergenceError, match="dispersion still changes"):
        mp.fit(rng.normal(size=20), rng.normal(size=20))
