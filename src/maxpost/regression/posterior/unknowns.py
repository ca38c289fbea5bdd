"""What a regression's posterior is over, and its density at given values.

The *scales* are all that the coefficients' approximate law depends on: the dispersion; theta, df or a power; and those
of the learned terms. A constant such as a Weibull law's sigma counts among the coefficients, as it does in the fit.
"""

from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.errors import InputError, NoEstimateError, listed
from maxpost.estimate.posterior.defaults import FAR_START, TOWARDS_A_LIMIT, PositivePrior, priors_from, with_stated
from maxpost.estimate.posterior.target import Priors
from maxpost.families.base import LinearPredictor
from maxpost.families.scalar import POWERS
from maxpost.priors.densities import log_densities, log_mass
from maxpost.priors.grouped import GroupCovariance
from maxpost.priors.learned import LearnedTerm, ScaledMatrix
from maxpost.regression.hyper.integrated.constants import Constants
from maxpost.regression.inference.refits import Refits
from maxpost.regression.model.batch import Batch
from maxpost.regression.model.information import block_hessian
from maxpost.regression.model.names import coefficient_names, named_coefficients
from maxpost.regression.model.problem import Problem
from maxpost.regression.model.scores import scores
from maxpost.regression.posterior.scales import DrawnTerm, drawn_term

# A category under "auto" with fewer levels needs a proper prior on their sd (Gelman 2006).
_FEWEST_FOR_FLAT = 5
_MOST_LATENT_COLUMNS = 2500


class Constant(NamedTuple):
    """One of the family's, with its place among the coefficients. Without a `prior` it has the fit's, on its link."""

    place: int
    predictor: LinearPredictor
    prior: PositivePrior | None


class Unknowns:
    """Attributes:
    problem: The fit's, with every estimated parameter but a plain dispersion among its coefficients.
    origin: The fit in its coordinates, which are not turned.
    noise: The prior of that dispersion, or of its root `sigma`; None unless it is estimated.
    shapes: The constants that count among the scales.
    stated: The part of the prior that was not learned.
    """

    def __init__(self, refits: Refits, stated: object) -> None:
        _refuse_what_has_none(refits)
        self.refits, learned = refits, _learned(refits)
        self.problem, self.values, self.dispersion = _with_all_free(refits, bool(learned))
        problem, basis, family = self.problem, self.problem.basis, self.problem.family
        self.stated = refits.penalty.among(~refits.learned).padded(basis.size - len(refits.penalty.centre))
        information = basis.coefficients.spread(problem.column_squares) * problem.typical_curvature if learned else None
        self.terms = [self._drawn(term, logs, np.asarray(information)[term.places]) for term, logs in learned]
        places = enumerate(family.predictors[len(basis.coefficients.columns) :], basis.coefficients.regressed.stop)
        constants = [
            Constant(place, each, None if self.stated.covered[place] else _default_prior(each))
            for place, each in places
            if not family.has_cuts and place not in basis.frozen
        ]
        noise = PositivePrior("dispersion" if family.variance_power else "sigma", is_noise=True)
        noises = [noise] * (family.has_dispersion and refits.fitted.noise.dispersion is None)
        defaults = [*noises, *(each.prior for each in constants if each.prior)]
        self.positives = with_stated([*defaults, *(prior for term in self.terms for prior in term.priors)], stated)
        by_name = {each.name: each for each in self.positives}
        self.noise = by_name[noise.name] if noises else None
        self.constants = [each._replace(prior=each.prior and by_name[each.prior.name]) for each in constants]
        for term in self.terms:
            term.priors = [by_name[each.name] for each in term.priors]
        self.shapes = [each for each in self.constants if each.prior and not each.prior.is_noise]
        self.origin = basis.from_user(self.values)
        sizes = accumulate((len(term.names) for term in self.terms), initial=len(noises) + len(self.shapes))
        self.spans = [slice(*ends) for ends in pairwise(sizes)]
        self._lay_out()

    def _drawn(self, term: LearnedTerm, logs: Array, information: Array) -> DrawnTerm:
        written = {group.name for group in self.problem.encoder.groups}
        is_flat = isinstance(term, GroupCovariance) and (term.group in written or term.n_levels >= _FEWEST_FOR_FLAT)
        return drawn_term(term, logs, information, self.dispersion, is_flat=is_flat)

    def _lay_out(self) -> None:
        encoder, family, layout = self.problem.encoder, self.problem.family, self.problem.basis.coefficients
        is_latent = named_coefficients(encoder, family)[1]
        is_latent = np.zeros(layout.size, bool) if is_latent is None else is_latent
        self.every_name = coefficient_names(encoder, family)
        self.shown: IntArray = np.flatnonzero(~is_latent[: layout.shown.stop])
        self.latent: IntArray = np.flatnonzero(is_latent)[int(family.has_cuts) :]
        self.drawn_latent = self.latent[: 0 if len(self.latent) > _MOST_LATENT_COLUMNS else None]
        names = [self.every_name[place] for place in self.shown]
        others = [each.predictor.name for each in self.constants] + ([self.noise.name] if self.noise else [])
        others += [name for term in self.terms for name in term.names]
        taken = set(names)  # a column of the data may be called "sigma"
        others = [name + "_" * (name in taken) for name in others]
        self.names = (*names, *others, *(self.every_name[place] for place in self.drawn_latent))

    def columns(self, values: Array, scales: Array) -> Array:
        """The draws as the user sees them, from the user's coefficients."""
        values[:, self.problem.basis.unestimated] = np.nan
        constants = [each.predictor.link.mean(values[:, each.place]) for each in self.constants]
        noise, learned = scales[:, : bool(self.noise)], scales[:, bool(self.noise) + len(self.shapes) :]
        return np.column_stack([values[:, self.shown], *constants, noise, learned, values[:, self.drawn_latent]])

    def from_columns(self, columns: dict[str, Array], count: int) -> tuple[Array, Array]:
        """The inverse of `columns`. What is left out is at its estimate."""
        fitted = self.columns(self.values[None].copy(), self.fitted_scales[None])[0]
        table = np.tile(fitted, (count, 1))
        for place, name in enumerate(self.names):
            table[:, place] = columns.get(name, fitted[place])
        sizes = [len(self.shown), len(self.constants), bool(self.noise), sum(len(term.names) for term in self.terms)]
        shown, constants, noise, learned, latent = np.split(table, np.cumsum(sizes), axis=1)
        values = np.tile(self.values, (count, 1))
        values[:, self.shown], values[:, self.drawn_latent] = shown, latent
        for each, own in zip(self.constants, constants.T, strict=True):
            values[:, each.place] = each.predictor.link.of_mean(own)
        values[:, self.problem.basis.unestimated] = 0
        shapes = [each.predictor.link.mean(values[:, each.place]) for each in self.shapes]
        return values, np.column_stack([noise, *shapes, learned])

    @cached_property
    def fitted_scales(self) -> Array:
        noise = [self.dispersion ** (1 / self._noise_power)] * bool(self.noise)
        shapes = [each.predictor.link.mean(self.values[each.place]) for each in self.shapes]
        return np.concatenate([noise, shapes, *(term.fitted for term in self.terms)])

    def dispersions(self, scales: Array) -> Array:
        return scales[:, 0] ** self._noise_power if self.noise else np.full(len(scales), self.dispersion)

    @property
    def _noise_power(self) -> int:
        return 1 if self.problem.family.variance_power else 2

    def log_prior(self, values: Array, scales: Array, integrated: tuple[DrawnTerm, ...] = ()) -> Array:
        """A density in the `columns`, which leaves out the coefficients of the `integrated` terms."""
        logs = log_densities(self.stated, values) + (self.noise.log_density(scales[:, 0]) if self.noise else 0)
        for place, (_, link, _), prior in self.constants:
            own, slope, _ = link.jet(values[:, place], "mean")
            logs += prior.log_density(own) if prior else -np.log(np.abs(slope))
        for term, span in zip(self.terms, self.spans, strict=True):
            logs += term.log_prior(scales[:, span])
            logs += 0 if term in integrated else term.log_density(scales[:, span], values[:, term.places])
        if power := self.refits.penalty.information_power:
            logs += power * self._log_information(values)
        return logs

    def _log_information(self, values: Array) -> Array:
        """Jeffreys' prior is the fit's own, so it has the family's held parameters at their estimates."""
        problem = self.refits.whole
        free = np.ix_(*[np.ones(problem.basis.size, bool) if problem.basis.free is None else problem.basis.free] * 2)
        logs = np.empty(len(values))
        for draw, own in enumerate(values[:, : problem.basis.size]):
            [matrix] = problem.batches.total(partial(_block_information, problem.basis.from_user(own)))
            sign, size = np.linalg.slogdet(matrix[free])
            logs[draw] = size if sign > 0 else -np.inf
        return logs

    @cached_property
    def log_arrangements(self) -> float:
        if not self.problem.family.has_trials or self.problem.totals.is_plain:
            return 0.0
        return scores(self.problem.batches, self.origin, []).log_arrangements

    def priors(self) -> Priors:
        """As in the fit's own evidence, a flat intercept or cut counts as a density of 1."""
        basis, layout, is_flat = self.problem.basis, self.problem.basis.coefficients, self.stated.improper.copy()
        for each in self.terms:
            is_flat[each.places] = isinstance(each.term, ScaledMatrix) and each.term.whole.rank < len(each.places)
        is_flat[layout.places([0] * self.problem.intercept, constants=layout.has_cuts)] = False
        is_flat[[*basis.unestimated, *basis.frozen, *(each.place for each in self.constants if each.prior)]] = False
        mass = log_mass(self.stated, *np.outer([-np.inf, np.inf], np.ones(len(is_flat))))
        if self.refits.penalty.information_power:
            mass, is_flat = np.nan, is_flat[:0]
        mass, notes = priors_from(mass, self.positives, [self.every_name[place] for place in np.flatnonzero(is_flat)])
        if self.problem.family.couples_rows:
            notes += ("The likelihood is the partial one, which leaves out the baseline.",)
        if len(self.latent) > len(self.drawn_latent):
            notes += (f"The {len(self.latent):,} levels are integrated out, and too many to be given columns.",)
        return Priors(mass, notes)


def _refuse_what_has_none(refits: Refits) -> None:
    problem = refits.whole
    if not problem.family.has_likelihood:
        other = "family='binomial' with a term (1 | row)" if problem.family.has_trials else "family='negative_binomial'"
        raise InputError(f"A posterior needs a likelihood, and {problem.family.name} has none. Use {other}.")
    if refits.fitted.is_exact:
        raise NoEstimateError(
            "The fit is exact, so the posterior of the noise is improper. State its variance, as in dispersion=1."
        )
    if problem.basis.endless:
        names = [coefficient_names(problem.encoder, problem.family)[place] for place in problem.basis.endless]
        raise NoEstimateError(
            f"The posterior is improper: the likelihood is greatest with {listed(names, 4)} at infinity. Fit again "
            f"with a proper prior, as in prior={{{names[0]!r}: mp.Normal(0, 2.5)}}.",
            names,
        )
    if refits.learned[problem.basis.coefficients.places(problem.basis.sum_to_zero)].any():
        raise InputError(
            "In a softmax model, posterior() needs a singular penalty matrix's strength. State it in the fit."
        )


def _learned(refits: Refits) -> list[tuple[LearnedTerm, Array]]:
    if (scales := refits.fitted.scales) is not None:
        return scales.optimum.scales.by_term(scales.optimum.trial.logs)
    if (pool := refits.fitted.pool) is None:
        return []
    strength = pool.strength_in(refits.penalty)
    return [(pool, np.log([2 / strength**2 if pool.law == "laplace" else 1 / strength]))]


def _with_all_free(refits: Refits, is_learned: bool) -> tuple[Problem, Array, float]:
    """The problem, the user's coefficients in it, and the dispersion that is not among them."""
    problem, noise, values = refits.whole, refits.fitted.noise, refits.solution.values
    basis, dispersion = problem.basis.unturned, refits.solution.posterior.dispersion
    if is_learned:  # a learned term's coefficients must be coordinates
        basis = replace(basis, corrections=None, replaced=basis.replaced[:0])
    problem = problem if not (problem.basis.turns or is_learned) else replace(problem, basis=basis)
    if noise.estimated:
        problem, added, dispersion = Constants(problem, noise, dispersion).freed(True)
        values = np.append(values, added)
    values = values.copy()
    for place, each in enumerate(problem.family.predictors, -len(problem.family.predictors)):
        is_stated = len(values) == len(refits.penalty.covered) and each.columns == () and refits.penalty.covered[place]
        if each.columns == () and each.name in TOWARDS_A_LIMIT and not is_stated:
            values[place] = min(values[place], np.log(FAR_START))
    return problem, values, dispersion


def _default_prior(predictor: LinearPredictor) -> PositivePrior | None:
    if predictor.link.name == "log":
        return PositivePrior(predictor.name, law := TOWARDS_A_LIMIT.get(predictor.name), is_noise=law is None)
    return PositivePrior("power", None, *POWERS) if predictor.link.name == "shifted_logit" else None


@np.errstate(all="ignore")
def _block_information(beta: Array, batch: Batch) -> tuple[Array]:
    return (block_hessian(batch, batch.terms(beta).expected),)
