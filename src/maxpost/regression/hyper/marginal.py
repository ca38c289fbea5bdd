"""The marginal likelihood as a function of the prior's scales, and of the dispersion.

With every coefficient integrated out by Laplace's method, minus its logarithm is

    objective at the mode + ½·log det A − ½·log det Q (+ n/2·log dispersion),

where A is the objective's observed curvature and Q the learned precision. For a linear normal model that is REML.
The gradient is exact (Wood 2011): it follows the mode, and the rows' curvatures as they move with it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from maxpost.arrays import EPSILON, Array, BoolArray
from maxpost.priors.penalty import Penalty
from maxpost.regression.hyper.dispersion import refuse_too_few_rows
from maxpost.regression.hyper.scales import Scales, Trial
from maxpost.regression.hyper.traces import ExactTraces, LevelTraces, ProbedTraces, Traces, factor_among, probed_inverse
from maxpost.regression.model.posterior import Iterate, Posterior
from maxpost.regression.solve.solution import Solution

# An effective number is a rank less a trace, and is lost in their rounding below this share of the rank.
_LEAST_DF_SHARE = 1e-14
# A coefficient on a kink counts as this share of its prior's scale away from it.
_KINK_DISTANCE = 1e-12
# As a share of the mode's move with a log scale.
_DIFFERENCE_STEP = 1e-4
# Of a residual. The moves make only a small part of the gradient.
_MOVE_ACCURACY = 1e-4


@dataclass(frozen=True, eq=False)
class Marginal(Scales):
    """Unless it `is_restricted`, only the learned terms' coefficients are integrated out, and the others are at their
    best. That is maximum likelihood, and is for a linear normal model and for frailties.
    """

    stated: Penalty = field(kw_only=True)
    is_restricted: bool = field(default=True, kw_only=True)
    least_loss: float | None = field(default=None, kw_only=True)
    """That of a perfect fit. Where it is given, the dispersion is the deviance's, and not Pearson's."""

    @cached_property
    def integrated(self) -> BoolArray | None:
        """Which of the user's coefficients; None for all."""
        if self.is_restricted:
            return None
        integrated = np.zeros(len(self.stated.centre), bool)
        for term in self.terms:
            integrated[term.places] = True
        return integrated

    def posterior(self, earlier: Posterior, logs: Array) -> Posterior:
        penalty = self.stated
        for term, own in self.by_term(logs):
            penalty = penalty.plus(term.places, term.prior(own))
        dispersion = float(np.exp(logs[-1])) if self.has_dispersion else earlier.dispersion
        return replace(earlier, penalty=penalty, dispersion=dispersion)


class Evaluation(Trial):
    """At the `solution` for these `logs`, whose iterate has the exact observed curvature.

    For a start, `is_rough` takes the rows' curvatures as fixed, and `is_probed` asks for no inverse. A number of
    `probes` asks for `LevelTraces`, which may serve to the end.

    Attributes:
        value: NaN where the determinant is not known, or where the gradient is not quite that of one function: a
            dispersion outside the linear normal model is Pearson's, and a kink has no curvature.
        squares: The sum of squares that goes with each variance. At a linear normal model's optimum it equals `df`.
        moves: How the mode's coordinates follow each entry of a change, a column for each.
        skew: Among smooths, about the variance of the predictors of rows that are fitted almost perfectly.
    """

    skew: float = 0.0
    on_accept: Callable[["Evaluation"], None] | None = None

    def __init__(
        self,
        marginal: Marginal,
        logs: Array,
        solution: Solution,
        *,
        is_rough: bool = False,
        is_probed: bool = False,
        probes: int = 0,
    ) -> None:
        self.marginal, self.logs, self.solution = marginal, logs, solution
        self._iterate = iterate = _without_kinks(solution) if marginal.is_restricted else solution.iterate
        problem, posterior, terms = solution.problem, solution.posterior, marginal.by_term(logs)
        stated = _parabolas(marginal.stated, solution) if marginal.stated.has_kinks else marginal.stated
        stated = stated if marginal.is_restricted else Penalty.flat(len(stated.centre))
        factor, count = factor_among(iterate, marginal.integrated)
        from_stated = problem.basis.curvature(stated.smooth(solution.values)[2])
        log_determinant = np.nan if is_probed or probes else factor.log_determinant()
        kind = (
            partial(LevelTraces, count=probes) if probes else ProbedTraces if np.isnan(log_determinant) else ExactTraces
        )
        traces: Traces = kind(iterate, factor, terms, from_stated)
        determinants, ranks = zip(*(term.log_determinant(own) for term, own in terms), strict=True)
        self.ranks, self.df = np.concatenate(ranks), traces.effective_numbers(np.concatenate(ranks))
        is_variance = marginal.is_variance[: len(self.df)]
        self.df = np.where(is_variance, np.maximum(np.abs(self.df), _LEAST_DF_SHARE * self.ranks), self.df)

        squares, products = zip(*(slope.square_and_product(solution.beta) for slope in traces.slopes), strict=True)
        shares = [
            traces.placed(term, each) for term, own in terms for each in term.shares(own, solution.values[term.places])
        ]
        self.squares = np.array(squares)
        self.moves, self._gram = traces.solve(np.array(products).T), traces.information(np.array(shares).T)
        if marginal.has_dispersion:
            from_prior = float((self.ranks - self.df)[is_variance].sum()) + traces.of(from_stated)
            self._add_dispersion(traces, count - from_prior)
        self.gradient, correction = (self.df - self.squares) / 2, 0.0
        has_deviance = marginal.least_loss is not None
        # Pearson's dispersion ignores how the curvature follows the mode.
        following = slice(0, len(products) + has_deviance)
        if not problem.family.is_quadratic and not is_rough:
            slope = traces.curvature_slope() / posterior.dispersion
            if not marginal.is_restricted:  # the other coefficients move the curvature too
                self.moves = iterate.factor.solve(np.array(products).T, _MOVE_ACCURACY)
            self.gradient[following] += slope @ self.moves[:, following] / 2
            correction = float(slope @ solution.step.direction)
            if problem.encoder.curves and problem.family.can_escape:
                self.skew = float(slope @ traces.solve(slope[:, None])[:, 0]) / (1 + self.df.sum())
        if stated.is_nonquadratic:
            self.gradient[following] += [self._prior_slope(traces, move) / 2 for move in self.moves.T[following]]

        is_pearsons = marginal.has_dispersion and not (
            (problem.family.is_quadratic or has_deviance) and stated.is_convex
        )
        value = solution.value + (correction - sum(determinants)) / 2
        value += marginal.has_dispersion * problem.totals.n * logs[-1] / 2
        value -= (marginal.least_loss or 0) / posterior.dispersion
        if is_pearsons or is_rough or (posterior.penalty.has_kinks and marginal.is_restricted):
            value = np.nan
        self._factor, self._without_determinant, self.value = factor, value, value + log_determinant / 2
        # The logarithm of a pivot loses as many digits as the pivot has cancelled.
        pivot = 0 if probes else iterate.factor.least_pivot
        lost = EPSILON * (len(iterate.beta) + 16 / pivot) if pivot else 0
        self.noise = iterate.noise() + lost + solution.step.gap + 16 * EPSILON * sum(map(abs, determinants))
        self.is_precise = problem.family.is_quadratic and not posterior.penalty.has_kinks and kind is not ProbedTraces
        self.information, self._variances = self._average_information(), traces.variances

    def whole_value(self) -> float:
        """Without the priors on scales, and with a determinant that the search did without."""
        if self.is_estimated:
            return self._without_determinant + probed_inverse(self._iterate, self._factor).log_determinant() / 2
        return self._without_determinant + self._factor.log_determinant() / 2

    @property
    def is_estimated(self) -> bool:
        """Whether probes must stand in for the determinant and the levels' variances too."""
        return self._variances is not None and not self._factor.is_direct

    def probe_nats(self, is_free: BoolArray) -> float:
        """What the probes' noise is expected to cost at an optimum where these scales are free to move."""
        assert self._variances is not None
        variances = np.r_[self._variances, [self._variances.sum()] * self.marginal.has_dispersion]
        return float((variances / self.information.diagonal())[is_free].sum() / 8)

    def accept(self) -> None:
        if self.on_accept is not None:
            self.on_accept(self)

    def running_away(self, share: float) -> BoolArray:
        """The scales that are pulled upwards although their sums of squares are under this share of `df`."""
        is_wide = (self.df > 0.5) & (self.squares < share * self.df)
        for term, span in zip(self.marginal.terms, self.marginal.spans, strict=True):
            is_wide[span] &= not term.scale_priors
        return np.asarray(self.marginal.is_variance & is_wide & (self.gradient < 0))

    @property
    def is_singular(self) -> bool:
        return self._iterate.factor.least_pivot == 0

    def _average_information(self) -> Array:
        """That of Gilmour, Thompson and Cullis (1995), which needs no traces.

        It grows with each sum of squares. Scaled to the expected ones, it is Fisher's for a balanced design, where
        one step in the variances reaches the optimum.
        """
        is_variance, own = self.marginal.is_variance, self._gram.diagonal()
        expected = own * np.where(is_variance & (self.squares > 0), self.df / self.squares, 1)
        # Fisher's is at least the second, by the Cauchy-Schwarz inequality.
        expected = np.maximum(expected, is_variance * self.df**2 / self._directions())
        expected = np.where(is_variance, expected, 2 * np.sqrt(expected[self.marginal.cells].prod(axis=0)))
        ratios = np.sqrt(np.where(own > 0, expected / own, 0))
        information: Array = self._gram * np.outer(ratios, ratios) / 2
        np.fill_diagonal(information, expected / 2)
        return information

    def _directions(self) -> Array:
        """How many each variance bears on. Summed matrices share theirs."""
        directions = np.maximum(self.ranks, 1)
        for term, span in zip(self.marginal.terms, self.marginal.spans, strict=True):
            if term.is_variance.all():
                directions[span] = self.ranks[span].sum()
        return directions

    def _add_dispersion(self, traces: Traces, effective: float) -> None:
        iterate, solution = self._iterate, self.solution
        n, dispersion = solution.problem.totals.n, solution.posterior.dispersion
        least = 0.0 if solution.problem.family.is_quadratic else self.marginal.least_loss
        pearson = iterate.sums.pearson if least is None else max(2 * (solution.loss - least), 0)
        score = -(iterate.sums.gradient + iterate.information.product(solution.step.direction)) / dispersion
        squares = pearson / dispersion
        move = -traces.solve(score[:, None])
        across = score @ self.moves
        self._gram = np.block([[self._gram, across[:, None]], [across, squares + score @ move]])
        refuse_too_few_rows(solution.problem, df := n - effective)
        self.df = np.r_[self.df, max(abs(df), _LEAST_DF_SHARE * n)]
        self.squares, self.ranks, self.moves = (
            np.r_[self.squares, squares],
            np.r_[self.ranks, n],
            np.c_[self.moves, move],
        )

    def _prior_slope(self, traces: Traces, move: Array) -> float:
        """Of log det A along a move, through a stated prior that is not normal. Laws give no third derivatives."""
        basis, beta = self.solution.problem.basis, self.solution.beta
        ends = (basis.to_user(beta + step * move) for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP))
        ahead, behind = (traces.of(basis.curvature(self.marginal.stated.smooth(end)[2])) for end in ends)
        return (ahead - behind) / (2 * _DIFFERENCE_STEP)


def _parabolas(penalty: Penalty, solution: Solution) -> Penalty:
    """In place of each kink, the parabola that touches it at the mode (Fan and Li 2001)."""
    distance = np.maximum(np.abs(solution.values - penalty.centre) * penalty.rate, _KINK_DISTANCE)
    return replace(penalty, precision=penalty.precision + penalty.rate**2 / distance, rate=0 * penalty.rate)


def _without_kinks(solution: Solution) -> Iterate:
    """The coefficients that a lasso holds come and go with the scales. The parabolas change smoothly."""
    iterate, posterior = solution.iterate, solution.posterior
    if not posterior.penalty.has_kinks:
        return iterate
    smooth = replace(posterior, penalty=_parabolas(posterior.penalty, solution))
    return Iterate(smooth, iterate.beta, iterate.sums, iterate.information, iterate.form)
