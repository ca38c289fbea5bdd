"""`mp.Family`: what a user writes to bring a law of their own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar


class Family(ABC):
    """Subclass it, and pass an instance as `family=`. Only `parameters` and `log_probability` are needed.

    Each method gets read-only arrays with an entry for each row: first the responses, then the parameters in their
    order. It may be called from several threads, and with Dask in other processes.

    Attributes:
        parameters: Each parameter's name and link: `identity`, `log`, `logit`, `probit`, `cloglog` or `inverse`.
            The first depends on the columns, and is what `predict` gives. The others are the same in every row, and
            are in `fit.auxiliary`.
        discrete: Whether `log_probability` is of a probability, as for counts, and not of a density.
    """

    parameters: ClassVar[Mapping[str, str]]
    discrete: ClassVar[bool] = False

    @abstractmethod
    def log_probability(self, y: Any, *parameters: Any) -> Any:
        """Each row's log-probability or log-density, with all its constants. It must be smooth in the parameters."""

    def derivatives(self, y: Any, *parameters: Any) -> Any:
        """Optional, for speed: the list of `log_probability`'s slopes in the parameters, and the nested list of its
        second derivatives. They are checked against differences, which otherwise take their place.
        """
        raise NotImplementedError

    def quantile(self, probability: Any, *parameters: Any) -> Any:
        """Optional, for `predict_interval(kind="observation")`: the response at each probability."""
        raise NotImplementedError

    def start(self, y: Any) -> Any:
        """Optional: a rough value of each parameter, from some of the responses. Otherwise they are searched for."""
        raise NotImplementedError
