"""Whatever the user passes as `prior=`, in its one internal form. Text is read as data, never run."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Any

from maxpost.errors import InputError, unknown
from maxpost.laws import LAWS, Law
from maxpost.priors.forms import Auto, ElasticNet, JointNormal, Key, Prior, SinglePrior
from maxpost.priors.matrices import PenaltyMatrix
from maxpost.priors.multivariate import MultivariateNormal
from maxpost.priors.terms import Jeffreys, PriorTerm

MAX_TEXT_LENGTH = 200

_FORMS: dict[str, Any] = {"auto": Auto, "jeffreys": Jeffreys, "elastic_net": ElasticNet, **LAWS}
_FORMS |= dict.fromkeys(("flat", "none"), lambda: None)
_OTHER_NAMES = {"firth": "jeffreys", "cauchy": "student_t(1, 0, 2.5)"}
_OTHER_NAMES |= dict.fromkeys(("ridge", "l2", "gaussian"), "normal(0, 1)") | dict.fromkeys(
    ("lasso", "l1"), "laplace(0, 1)"
)
_CALL = re.compile(r"([a-z][\w -]*?)\s*(?:\((.*)\))?", re.DOTALL)
_EXAMPLES = "Write it like 'normal(0, 2.5)', 'elastic_net(1, 0.5)', 'auto', 'auto(laplace)' or 'jeffreys'."


def parse_prior(prior: object) -> Prior:
    """Turn text into prior objects and an earlier estimate into its posterior, also inside a dict."""
    if not isinstance(prior, Mapping):
        return _parse_single(prior)
    parsed: dict[Key, SinglePrior] = {}
    for key, given in prior.items():
        names = key if isinstance(key, tuple) else (key,)
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"The keys of prior must be names, such as 'x0', or tuples of names; got {key!r}.")
        single = _parse_single(given)
        for each in (
            [key] if isinstance(single, JointNormal | MultivariateNormal | PenaltyMatrix | PriorTerm) else names
        ):
            if each in parsed:
                raise InputError(f"The prior names {each!r} twice. Give it one prior.")
            parsed[each] = single
    return parsed


def _parse_single(prior: object) -> SinglePrior:
    if prior is None or isinstance(prior, Law | ElasticNet | Auto | JointNormal | MultivariateNormal | PenaltyMatrix):
        return prior
    if isinstance(prior, PriorTerm):
        return copy(prior)  # limits call it again, when a loop may have set its attributes anew
    if isinstance(prior, type) and issubclass(prior, PriorTerm):
        raise InputError(f"prior= takes an instance, and not the class. Pass {prior.__name__}().")
    if isinstance(prior, str):
        return parse_prior_text(prior)
    if hasattr(prior, "_as_prior"):
        posterior: JointNormal = prior._as_prior()
        return posterior
    raise InputError(
        f"A prior cannot be a {type(prior).__name__}. Pass a law such as mp.Normal(0, 1), its text, 'auto', "
        "'jeffreys', an earlier estimate, mp.PenaltyMatrix(matrix), an instance of your own mp.PriorTerm, or a dict "
        "of these by name."
    )


def parse_prior_text(text: str) -> SinglePrior:
    """Read `name` or `name(number, …)`. Letter case and underscores in the name do not matter."""
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"A prior's text has at most {MAX_TEXT_LENGTH} characters. {_EXAMPLES}")
    call = _CALL.fullmatch(text.strip().lower())
    if call is None:
        raise InputError(f"The prior {text!r} cannot be read. {_EXAMPLES}")
    name, forms = call[1], {_letters(known): form for known, form in _FORMS.items()}
    if name in _OTHER_NAMES:
        raise InputError(f"There is no prior {name!r} by that name. Write it like {_OTHER_NAMES[name]!r}.")
    if (form := forms.get(_letters(name))) is None:
        raise unknown("prior", name, _FORMS)
    arguments = [part.rpartition("=") for part in (call[2] or "").split(",") if call[2] and not call[2].isspace()]
    positional = [_literal(value) for _, equals, value in arguments if not equals]
    named = {key.strip(): _literal(value) for key, equals, value in arguments if equals}
    try:
        prior: SinglePrior = form(*positional, **named)
    except TypeError:
        parameters = ", ".join(getattr(form, "__match_args__", ()))
        raise InputError(f"The prior {text!r} has the wrong arguments. Write {name}({parameters}).") from None
    return prior


def _letters(name: str) -> str:
    return re.sub(r"[_ -]", "", name)


def _literal(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip().strip("'\"")
