"""What a regression says of itself in a summary."""

import math

import numpy as np

from maxpost.errors import listed
from maxpost.estimate.auxiliary import Auxiliary
from maxpost.estimate.record import stated_priors
from maxpost.families import UserFamily
from maxpost.families.zeros import WithZeros
from maxpost.regression.inference.auxiliary import dispersion_row
from maxpost.regression.result.censored_summary import observation_facts, with_censoring
from maxpost.regression.result.group_display import group_facts, group_notes, group_tables, scale_rows
from maxpost.regression.result.record import RegressionRecord
from maxpost.regression.result.sets import with_sets
from maxpost.regression.result.smooths import smooth_notes, smooth_tables
from maxpost.report.numbers import count, number
from maxpost.report.records import Description

_ERRORS = {"robust": "robust (HC3 sandwich)", "HC0": "robust (HC0 sandwich)", "cluster": "clustered sandwich"}
_SPELLINGS = {"student_t": "Student-t", "quasipoisson": "Quasi-Poisson", "quasibinomial": "Quasi-binomial"}
_OF_ZEROS = {"zero": "the logit of a structural zero", "hurdle": "the logit of a zero"}


def describe(fit: RegressionRecord) -> Description:
    encoder, family = fit._predictor.encoder, fit._predictor.family
    columns = encoder.n_columns - encoder.intercept
    columns = sum(map(bool, encoder.columns_by_submodel[0])) if encoder.submodels else columns
    facts = {"Model": fit.formula or f"{encoder.response} on {columns:,} column{'s' * (columns != 1)}"}
    for submodel, predictor in zip(encoder.submodels[1:], family.predictors[1:], strict=False):
        meaning = _OF_ZEROS.get(submodel.option, f"the {predictor.link.name} of {predictor.name}")
        facts[submodel.option.capitalize()] = f"{submodel.formula} (for {meaning.removeprefix('the identity of ')})"
    if family.has_classes:
        reference = "; the first is the reference"
        if family.is_shift_invariant:
            reference = "; the data measure only the differences between them"
        facts["Classes"] = listed(fit.classes or ()) + reference
    elif family.has_cuts:
        facts["Classes"] = f"{listed(fit.classes or ())}, in rising order; a positive effect moves a row upwards"
    elif encoder.labels:
        facts["Event"] = f"{encoder.labels[-1]!r}, against {encoder.labels[0]!r}"
    facts["Rows"] = f"{fit.rows:,} used"
    if fit.n != fit.rows:
        facts["Rows"] += f" (their weights add up to {count(fit.n)})"
    if fit.dropped:
        facts["Rows"] += f", {fit.dropped:,} dropped for missing values"
    facts |= observation_facts(fit)
    if fit._predictor.has_offset:
        facts["Offset"] = "an array"
    facts |= {role.capitalize(): column for role, column in encoder.extra_columns.items()}
    if units := _time_units(fit):
        facts["Times"] = units
    if fit.cov_kind in _ERRORS:
        facts["Errors"] = _ERRORS[fit.cov_kind] + _allowance(fit)
    facts |= group_facts(fit)
    learned = ["the bends of each smooth"] * bool(encoder.curves) + ["the groups' levels"] * bool(encoder.groups)
    if learned and not stated_priors(fit._prior()):
        facts["Prior"] = f"flat, but on {' and '.join(learned)}"
    tables, notes = [*smooth_tables(fit), *group_tables(fit)], [*smooth_notes(fit), *group_notes(fit)]
    description = Description(_title(fit), facts, _noise(fit) | _bits(fit), tables, notes)
    return with_sets(description, fit) if family.couples_rows else with_censoring(fit, description)


def _time_units(fit: RegressionRecord) -> str:
    """The unit of each date or duration that has a slope of its own."""
    encoder = fit._predictor.encoder
    sloped = {name: time for name, time in encoder.times.items() if name in encoder.fixed_names}
    return "; ".join(f"{name} in {'years' if time.kind == 'date' else 'days'}" for name, time in sloped.items())


def _allowance(fit: RegressionRecord) -> str:
    counts = " and ".join(f"{each:,}" for each in np.atleast_1d(fit.clusters or ()))
    text, pivot = f", {counts} clusters" if counts else "", fit._pivot()
    if pivot is None or pivot.df is None or not len(df := pivot.df[np.isfinite(pivot.scale * pivot.df)]):
        return text
    ends = dict.fromkeys(f"{each:,.0f}" if each >= 10 else f"{each:.2g}" for each in (df.min(), df.max()))
    return f"{text}; intervals on {' to '.join(ends)} degrees of freedom"


def _title(fit: RegressionRecord) -> str:
    if isinstance(family := fit._predictor.family, WithZeros):
        return f"{family.part.capitalize()} {fit.family.replace('_', ' ')} regression ({fit.link} link)"
    if fit.family == "softmax":
        return "Softmax regression"
    if (fit.family, fit.link) == ("binomial", "logit"):
        return "Logistic regression (binomial, logit link)"
    if isinstance(family, UserFamily):
        first = fit._predictor.family.predictors[0]
        return f"{fit.family} regression ({fit.link} link for {first.name})"
    power = "" if fit.power is None else f"power {fit.power:g}, "
    return (
        f"{_SPELLINGS.get(fit.family, fit.family.replace('_', ' ').capitalize())} regression ({power}{fit.link} link)"
    )


def _noise(fit: RegressionRecord) -> dict[str, str]:
    """A line for each parameter that is no coefficient, whether it was stated or estimated."""
    scales, lines = scale_rows(fit), {}
    rows = {name: row for name, row in fit._auxiliary_rows().items() if name not in scales}
    if fit.theta is not None:
        row = rows.pop("theta", Auxiliary(fit.theta))
        lines["Theta"] = f"{number(fit.theta)} (variance = mean + mean^2 / theta){_errors(row)}"
    if fit._predictor.family.has_dispersion:
        [(name, row)] = dispersion_row(fit._predictor.family, Auxiliary(fit.dispersion)).items()
        df = f" on {count(fit.residual_df)} degree{'s' * (fit.residual_df != 1)} of freedom"
        text = number(row.estimate) + df * math.isfinite(fit.residual_df) + _errors(rows.pop(name, row), with_se=False)
        lines["Residual sd" if name == "sigma" else "Dispersion"] = text
    if fit.df is not None and "df" not in rows:
        rows["df"] = Auxiliary(fit.df)
    return lines | {name: number(row.estimate) + _errors(row) for name, row in rows.items()}


def _errors(row: Auxiliary, *, with_se: bool = True) -> str:
    se = f"; se {number(row.se)}" * (with_se and not math.isnan(row.se))
    return se + f"; 95% limits {number(row.lower)} to {number(row.upper)}" * (not math.isnan(row.lower))


def _bits(fit: RegressionRecord) -> dict[str, str]:
    family = fit._predictor.family
    own, baseline = fit.cross_entropy / math.log(2), fit.baseline_cross_entropy / math.log(2)
    unit = "bits per trial" if family.has_trials and _has_trials(fit) else "bits per row"
    lines = {"Cross-entropy": f"{number(own)} {unit}"}
    if math.isfinite(baseline):
        alone = "intercept and offset" if fit._predictor.has_offset else "intercept"
        others = "without the terms" if family.couples_rows else f"with the {alone} alone"
        lines["Cross-entropy"] += f" ({number(baseline)} {others})"
        explained = 0.0 if math.isclose(baseline, own, rel_tol=1e-9) else baseline - own
        lines["Explained"] = f"{number(explained)} {unit}"
        # A density's cross-entropy has no natural zero, and so no shares.
        if not family.has_dispersion and np.all(family.is_discrete(np.ones(1))) and baseline > 0:
            lines["Explained"] += f" ({explained / baseline:z.1%})"
    return lines


def _has_trials(fit: RegressionRecord) -> bool:
    """Only a row of several trials has a binomial coefficient, which `loglik` counts."""
    if fit._method:  # which has integrated the levels out of it
        return not fit._predictor.encoder.labels
    return not math.isnan(fit.loglik) and not math.isclose(-fit.loglik, fit.cross_entropy * fit.n, rel_tol=1e-9)
