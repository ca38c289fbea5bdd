"""Bayes' rule for a list of hypotheses, in logarithms."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from maxpost.arrays import Array, finite_floats, floats, refuse_first
from maxpost.errors import InputError, NoEstimateError, listed
from maxpost.information.inputs.alignment import places_of
from maxpost.information.inputs.operands import Operand, read
from maxpost.information.inputs.tiles import log_probabilities
from maxpost.laws import Law
from maxpost.report.numbers import number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """The result of `bayes`. It keeps logarithms, so a hypothesis that underflows can still come back.

    Attributes:
        hypotheses: Their labels, in the prior's order. A tie for `map` or `mle` goes to the first.
        log_evidence: log Σ prior · likelihood, in nats.
    """

    hypotheses: tuple[Hashable, ...]
    log_evidence: float
    _log_prior: Array
    _log_likelihood: Array
    _log_posterior: Array

    @property
    def posterior(self) -> pd.Series:
        """The probability of each hypothesis, given the observations."""
        with np.errstate(under="ignore"):
            return self._series(np.exp(self._log_posterior), "posterior")

    @property
    def log_posterior(self) -> pd.Series:
        return self._series(self._log_posterior, "log_posterior")

    @property
    def map(self) -> Hashable:
        """The most probable hypothesis."""
        return self.hypotheses[self._log_posterior.argmax()]

    @property
    def mle(self) -> Hashable:
        """The hypothesis under which the observations are most probable."""
        return self.hypotheses[self._log_likelihood.argmax()]

    @property
    def evidence(self) -> float:
        """The probability of the observations. With many it underflows to 0: use `log_evidence`."""
        with np.errstate(all="ignore"):
            return float(np.exp(self.log_evidence))

    def update(self, likelihood: Any = None, *, log_likelihood: Any = None, data: Any = None) -> Belief:
        """`bayes` on more observations, with this posterior as the prior."""
        return bayes(self, likelihood, log_likelihood=log_likelihood, data=data)

    def table(self) -> pd.DataFrame:
        """`prior`, `log_likelihood` in nats and `posterior`, a row for each hypothesis."""
        table = self._series(np.exp(self._log_prior), "prior").to_frame()
        return table.assign(log_likelihood=self._log_likelihood, posterior=self.posterior.to_numpy())

    def __repr__(self) -> str:
        return (
            f"{self.table().to_string(max_rows=20, float_format='{:.4g}'.format)}\n"
            f"Most probable: {self.map!r}. Log-evidence: {number(self.log_evidence)} nats."
        )

    def _series(self, values: Array, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(values, index=pd.Index(self.hypotheses, tupleize_cols=False), name=name, copy=True)


def bayes(prior: Any, likelihood: Any = None, *, log_likelihood: Any = None, data: ArrayLike | None = None) -> Belief:
    """Bayes' rule: posterior = prior · likelihood / evidence, for hypotheses that exclude each other.

    Args:
        prior: Probabilities that sum to 1: a dict or Series by hypothesis, or an array, whose hypotheses are
            0, 1, …. Also `Counts`, `Logits`, an earlier result, or None for equal probabilities.
        likelihood: By hypothesis, the probability or density of what was observed, or a list of them for
            independent observations. Also a list of such dicts, a table or an array with a row for each
            observation; or, with `data`, a law for each hypothesis.
        log_likelihood: The same as natural logarithms, in place of `likelihood`.
        data: Independent observations, to which the laws give their likelihoods.
    """
    if (likelihood is None) == (log_likelihood is None):
        raise InputError("Pass either likelihood or log_likelihood, such as likelihood={'ill': 0.9, 'well': 0.05}.")
    name = "log_likelihood" if likelihood is None else "likelihood"
    with np.errstate(all="ignore"):
        labels, logs = _log_likelihoods(log_likelihood if likelihood is None else likelihood, name, data)
        hypotheses, log_prior = _log_prior(prior, labels or tuple(range(len(logs))))
        logs = _aligned(logs, labels, hypotheses, name)
        # Taking out the common part first keeps the prior's digits beside a log-likelihood of −1e15.
        common = logs[log_prior > -np.inf].max()
        if common == -np.inf:
            raise NoEstimateError(
                "The observations are impossible under every hypothesis that the prior allows, so there is "
                "no posterior. Add the missing hypothesis; if the numbers underflowed, pass log_likelihood."
            )
        joint = logs - common + log_prior
    log_posterior = log_probabilities(Operand("posterior", "logits", joint))
    return Belief(hypotheses, float(common + joint.max() - log_posterior.max()), log_prior, logs, log_posterior)


def _log_prior(prior: Any, default: tuple[Hashable, ...]) -> tuple[tuple[Hashable, ...], Array]:
    if isinstance(prior, Belief):
        return prior.hypotheses, prior._log_posterior
    if prior is None:
        return default, np.full(len(default), -np.log(len(default)))
    operand = read(prior, "prior")
    if operand.values.ndim != 1:
        raise InputError("prior must give a probability to each hypothesis, such as {'ill': 0.01, 'well': 0.99}.")
    labels = range(len(operand.values)) if operand.labels is None else operand.labels.tolist()
    return tuple(places_of(list(labels), "prior")), log_probabilities(operand)


def _log_likelihoods(given: Any, name: str, data: Any) -> tuple[tuple[Hashable, ...] | None, Array]:
    """The labels, if there are any, and each hypothesis's log-likelihood of all the observations."""
    if isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given):
        if any(row.keys() != given[0].keys() for row in given):
            raise InputError(f"Every dict in {name} must name the same hypotheses.")
        given = {label: [row[label] for row in given] for label in given[0]}
    labels = tuple(places_of(list(given.keys()), name)) if hasattr(given, "keys") else None
    entries = given.values() if isinstance(given, Mapping) else given
    laws = [entry for entry in entries if isinstance(entry, Law)] if isinstance(given, Mapping | list) else []
    if laws or data is not None:
        if data is None or not laws or len(laws) < len(given):
            raise InputError("With data=, likelihood must be a law for each hypothesis; and laws need data=.")
        if len({law.discrete for law in laws}) > 1:
            raise InputError("A law of counts cannot be weighed against a density, which depends on the units.")
        observed = finite_floats(data, "data")
        logs = np.array([law.logpdf(observed).sum() for law in laws])
        refuse_first(logs, ~(logs < np.inf), name, "A law has infinite density at one of the data.")
        return labels, logs
    if isinstance(given, Mapping):
        columns = [_logs(entry, f"{name}[{label!r}]", name).reshape(-1) for label, entry in given.items()]
        if len({len(column) for column in columns}) != 1:
            raise InputError(f"{name} must have hypotheses, and the same number of observations for each.")
        return labels, np.array([column.sum() for column in columns])
    logs = _logs(given, name, name)
    if logs.ndim not in (1, 2) or not logs.shape[-1]:
        raise InputError(f"{name} needs an entry for each hypothesis, and a row for each observation.")
    return labels, np.ascontiguousarray(np.atleast_2d(logs).T).sum(axis=1)


def _logs(given: object, where: str, name: str) -> Array:
    if name == "log_likelihood":
        logs = floats(given, where)
        refuse_first(logs, ~(logs < np.inf), where, "It must be finite, or -inf for what is impossible.")
        return logs
    values = finite_floats(given, where)
    refuse_first(values, values < 0, where, "A likelihood cannot be negative. Pass logarithms as log_likelihood=.")
    return np.asarray(np.log(values))


def _aligned(logs: Array, labels: tuple[Hashable, ...] | None, hypotheses: tuple[Hashable, ...], name: str) -> Array:
    if labels is None:
        if len(logs) != len(hypotheses):
            raise InputError(
                f"prior has {len(hypotheses):,} hypotheses, and {name} has {len(logs):,} on its last axis."
            )
        return logs
    places, known = {label: place for place, label in enumerate(labels)}, set(hypotheses)
    if strays := [label for label in (*hypotheses, *labels) if label not in places or label not in known]:
        raise InputError(f"prior and {name} must name the same hypotheses, but only one has {listed(strays)}.")
    return logs[[places[label] for label in hypotheses]]
