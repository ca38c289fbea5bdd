"""`mp.fit`: regression and classification."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from maxpost.errors import InputError
from maxpost.families import Family
from maxpost.formula.encoder import Encoder
from maxpost.formula.learning import Learned, learn
from maxpost.priors.forms import JointNormal, Prior
from maxpost.priors.parsing import parse_prior
from maxpost.regression.checks.groups import check_groups
from maxpost.regression.hyper.fitted import Chosen, Fitted, fit_stated, with_constants_freed
from maxpost.regression.model.further import further_formulas
from maxpost.regression.model.posing import posed, working_on
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.specification import (
    FamilyChoice,
    Noise,
    PriorPlan,
    checked_strata,
    cluster_roles,
    covariance_kind,
    is_pooled,
    plan_prior,
    pooled_by_name,
    respelt,
    tied_levels,
)
from maxpost.regression.result.assembly import Request, assemble
from maxpost.regression.result.estimate import RegressionEstimate
from maxpost.regression.result.new_data import levels_to_lend
from maxpost.regression.result.new_levels import fit_with_new_levels, with_scales_of


def fit(
    X: Any,
    y: Any = None,
    *,
    family: str | Family | None = None,
    link: str | None = None,
    prior: object = None,
    weights: Any = None,
    precision: Any = None,
    trials: Any = None,
    offset: Any = None,
    event: Any = None,
    upper: Any = None,
    entry: Any = None,
    strata: Any = None,
    zero: str | None = None,
    hurdle: str | None = None,
    scale: str | None = None,
    intercept: bool = True,
    dispersion: float | None = None,
    theta: float | None = None,
    power: float | None = None,
    df: float | None = None,
    reml: bool = True,
    cov: str | None = "model",
    cluster: Any = None,
) -> RegressionEstimate:
    """Minimise negative log-likelihood + negative log-prior of a generalised linear model.

    Call it as `fit("y ~ a + b", table)` or `fit(X, y)`.

    Args:
        X: A formula; or an array, sparse matrix, Dask array or table with a column for each predictor.
        y: With a formula, the table: pandas, Polars, Arrow, Dask, a dict of columns, or a file's path or glob.
            Otherwise the response, which may be an `mp.Censored`.
        family: `gaussian`, `student_t`; `binomial`, `quasibinomial`, `beta`, `softmax`, `ordinal`; `poisson`,
            `quasipoisson`, `negative_binomial`; `gamma`, `inverse_gaussian`, `tweedie`; `weibull`, `lognormal`,
            `loglogistic`, `exponential`, `cox`; or a `Family`.
            Left out, labels give `binomial` or `softmax`, a response of only 0 and 1 `binomial` (unless `dispersion`
            is stated), and other numbers `gaussian`. An earlier fit as the prior lends its family and link.
        link: `identity`, `logit`, `probit`, `cloglog`, `log` or `inverse`. The default is `identity` for
            gaussian and student_t, `logit` for shares and ordered classes, and `log` for the rest.
        prior: None for maximum likelihood; a law or `ElasticNet` on every coefficient but the intercept;
            `"auto"`; `"jeffreys"`; an earlier estimate; any of these as text; or a dict of them by name.
        weights: How many times each row counts. Like the next three and `cluster`, values or a column's name.
        precision: Divides each row's variance, and adds no rows.
        trials: The number of trials behind each binomial count of successes.
        offset: Added to the linear predictor, such as the logarithm of an exposure: `"log(years)"`.
        event: False, 0 or "no" where the response is only a lower bound. Like the next three and `offset`, it may
            also be an expression, such as `"status == 2"`.
        upper: The value lies in (response, upper]. A gap in either is an open end, and equal ends are an exact value.
        entry: The row could not have been seen with a response below this.
        strata: The sets of rows that each have a baseline of their own: a hazard under `cox`, and under `binomial` an
            intercept, which is conditioned out.
        zero: A formula such as `"~ x"` for the logit of a structural zero, beside those that the counts have by chance.
        hurdle: A formula for the logit of any zero. The other rows follow the family, given that they are not 0.
        scale: A formula for the logarithm of the sd, or of the family's theta, phi or dispersion.
        intercept: Whether to add one to the mean's formula.
        dispersion: Of a family that has one, such as a gaussian fit's noise variance. Left out, it is estimated.
        theta: The negative binomial's variance is mean + mean²/theta. Left out, it is estimated.
        power: The tweedie variance is dispersion · mean**power, with a power between 1 and 2. Left out, it is
            estimated.
        df: The degrees of freedom of student_t noise. Left out, they are estimated.
        reml: Whether a gaussian fit learns its scales by REML. False gives maximum likelihood, as other families use.
        cov: `"model"`, `"robust"` (the HC3 sandwich), `"HC0"`, or None to skip the covariance.
        cluster: Gives the clustered sandwich covariance. A list of two columns clusters in both ways.

    Raises:
        InputError: The data or an argument cannot be used as given.
        NoEstimateError: No finite optimum exists, as under separation.
        ConvergenceError: The optimum was not reached.
    """
    choice, parsed = FamilyChoice(family, link, dispersion, theta, power, df).following(prior), parse_prior(prior)
    cov_kind = covariance_kind(cov, cluster)
    if not isinstance(reml, bool | np.bool_):
        raise InputError(f"reml must be True or False; got {reml!r}.")
    extras = {"weights": weights, "precision": precision, "trials": trials, "offset": offset, **cluster_roles(cluster)}
    extras |= {"event": event, "upper": upper, "entry": entry, "strata": checked_strata(strata)}
    inherited = prior._predictor.level_variances if isinstance(prior, RegressionEstimate) else {}
    rule = choice.rule(trials is not None, hurdle is not None, has_strata=strata is not None)
    lent, every_level = (
        levels_to_lend(prior) if isinstance(prior, RegressionEstimate) else None,
        is_pooled(parsed, inherited),
    )
    learned = learn(
        X,
        y,
        intercept=intercept,
        extras=extras,
        rule=rule,
        further=further_formulas(zero, hurdle, scale),
        every_level=every_level,
        pooled_by_name=pooled_by_name(parsed, inherited),
        lent_levels=lent,
        tied_levels=tied_levels(parsed),
    )

    def pose(rows: Learned) -> tuple[Problem, PriorPlan, Noise]:
        likelihood, noise = choice.resolved(rows.encoder, extras)
        plan = plan_prior(parsed, rows.encoder, likelihood)
        return posed(rows, plan), plan, noise._replace(reml=reml) if plan.automatic else noise

    with working_on(learned):
        parsed = respelt(_with_earlier_fits(prior, learned.encoder) or parsed, learned.encoder)
        problem, plan, noise = first = pose(learned)
        if plan.automatic:
            from maxpost.regression.smooths.fitting import fit_growing

            check_groups(*first)
            fitted, chosen = fit_growing(learned, first, pose)
        elif integrated := _after(prior, parsed, problem, noise):
            fitted, chosen = integrated
        else:
            # A stream's evidence and effective number are computed at once, and need the exact information too.
            exact = bool(cov) or (problem.source.costly and not plan.penalty.is_flat)
            fitted, chosen = fit_stated(problem, plan.penalty, noise, exact=exact), None
        request = Request(choice.name(plan.family), parsed, cov_kind, offset is not None, inherited)
        estimate = assemble(RegressionEstimate, with_constants_freed(fitted), request, learned, chosen)
    return reduce(with_scales_of, _earlier_fits(prior).values(), estimate)


def _after(prior: object, parsed: Prior, problem: Problem, noise: Noise) -> tuple[Fitted, Chosen] | None:
    """Where the whole prior is an earlier fit whose groups have new levels here."""
    if not (isinstance(prior, RegressionEstimate) and isinstance(parsed, JointNormal)):
        return None
    return fit_with_new_levels(problem, parsed, noise, prior._predictor)


def _earlier_fits(prior: object) -> dict[Any, RegressionEstimate]:
    singles = prior if isinstance(prior, Mapping) else {"*": prior}
    return {key: each for key, each in singles.items() if isinstance(each, RegressionEstimate)}


def _with_earlier_fits(prior: object, encoder: Encoder) -> Prior:
    """The prior with each earlier regression checked against this model's columns; None if it holds none."""
    earlier = {key: each._as_prior_of(encoder) for key, each in _earlier_fits(prior).items()}
    if not earlier:
        return None
    return parse_prior({**prior, **earlier}) if isinstance(prior, Mapping) else earlier["*"]
