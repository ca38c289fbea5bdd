"""Maximum-likelihood and maximum a posteriori estimation.

Data + likelihood + prior → the most probable answer, how sure it is, and how many bits it explains.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from maxpost.errors import ConvergenceError, Error, FitWarning, InputError, NoEstimateError

if TYPE_CHECKING:
    from maxpost.distribution import Censored, fit_distribution, rank_distributions
    from maxpost.estimate.base import Estimate
    from maxpost.estimate.comparison import compare
    from maxpost.families import Family
    from maxpost.fusion import bayes, fuse, maximize
    from maxpost.information import (
        Counts,
        Logits,
        Samples,
        calibrate,
        conditional_entropy,
        cross_entropy,
        entropy,
        entropy_interval,
        feature_information,
        js,
        kl,
        log_loss,
        max_entropy,
        mutual_information,
        surprisal,
    )
    from maxpost.laws import (
        GEV,
        Bernoulli,
        Beta,
        Exponential,
        Gamma,
        GeneralisedPareto,
        Gumbel,
        Laplace,
        Law,
        Logistic,
        LogLogistic,
        LogNormal,
        NegativeBinomial,
        Normal,
        Pareto,
        Poisson,
        StudentT,
        Weibull,
    )
    from maxpost.loading import load
    from maxpost.mixture import fit_mixture
    from maxpost.priors.forms import Auto, ElasticNet
    from maxpost.priors.matrices import PenaltyMatrix
    from maxpost.priors.multivariate import MultivariateNormal
    from maxpost.priors.terms import PriorTerm
    from maxpost.regression.fitting import fit
    from maxpost.regression.path import path
    from maxpost.tables.files import File

__version__ = "0.1.0"

# A room is imported when one of its names is first used, so that a short script starts quickly.
_ROOMS = {
    "distribution": "Censored fit_distribution rank_distributions",
    "estimate.base": "Estimate",
    "estimate.comparison": "compare",
    "families": "Family",
    "fusion": "bayes fuse maximize",
    "information": "Counts Logits Samples calibrate conditional_entropy cross_entropy entropy entropy_interval "
    "feature_information js kl log_loss max_entropy mutual_information surprisal",
    "laws": "Bernoulli Beta Exponential Gamma GeneralisedPareto GEV Gumbel Laplace Law Logistic LogLogistic "
    "LogNormal NegativeBinomial Normal Pareto Poisson StudentT Weibull",
    "loading": "load",
    "mixture": "fit_mixture",
    "priors.forms": "Auto ElasticNet",
    "priors.matrices": "PenaltyMatrix",
    "priors.multivariate": "MultivariateNormal",
    "priors.terms": "PriorTerm",
    "regression.fitting": "fit",
    "regression.path": "path",
    "tables.files": "File",
}
_ROOM_OF = {name: room for room, names in _ROOMS.items() for name in names.split()}

__all__ = [
    "GEV",
    "Auto",
    "Bernoulli",
    "Beta",
    "Censored",
    "ConvergenceError",
    "Counts",
    "ElasticNet",
    "Error",
    "Estimate",
    "Exponential",
    "Family",
    "File",
    "FitWarning",
    "Gamma",
    "GeneralisedPareto",
    "Gumbel",
    "InputError",
    "Laplace",
    "Law",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "Logits",
    "MultivariateNormal",
    "NegativeBinomial",
    "NoEstimateError",
    "Normal",
    "Pareto",
    "PenaltyMatrix",
    "Poisson",
    "PriorTerm",
    "Samples",
    "StudentT",
    "Weibull",
    "bayes",
    "calibrate",
    "compare",
    "conditional_entropy",
    "cross_entropy",
    "entropy",
    "entropy_interval",
    "feature_information",
    "fit",
    "fit_distribution",
    "fit_mixture",
    "fuse",
    "js",
    "kl",
    "load",
    "log_loss",
    "max_entropy",
    "maximize",
    "mutual_information",
    "path",
    "rank_distributions",
    "surprisal",
]


def __dir__() -> list[str]:
    return __all__


def _load_name(name: str) -> Any:
    if name not in _ROOM_OF:
        raise AttributeError(f"module 'maxpost' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"maxpost.{_ROOM_OF[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _load_name
