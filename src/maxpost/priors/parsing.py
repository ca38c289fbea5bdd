"""Whatever the user passes as `prior=`, in its one internal form. Text is read as data, never run."""

import ast
from collections.abc import Mapping
from typing import Any

from maxpost.errors import InputError, unknown
from maxpost.laws import LAWS, Law
from maxpost.priors.forms import Auto, ElasticNet, Jeffreys, JointNormal, Prior, SinglePrior

MAX_TEXT_LENGTH = 200

_FORMS: dict[str, Any] = {**LAWS, "elastic_net": ElasticNet, "auto": Auto, "jeffreys": Jeffreys}
_FORMS |= dict.fromkeys(("flat", "none"), lambda: None)
_EXAMPLES = "Write it like 'normal(0, 2.5)', 'elastic_net(1, 0.5)', 'auto', 'auto(laplace)' or 'jeffreys'."


def parse_prior(prior: object) -> Prior:
    """Turn text into prior objects and an earlier estimate into its posterior, also inside a dict."""
    if not isinstance(prior, Mapping):
        return _parse_single(prior)
    for name in prior:
        if not isinstance(name, str):
            raise InputError(f"The keys of prior must be names, such as 'x0'; got {name!r}.")
    return {name: _parse_single(single) for name, single in prior.items()}


def _parse_single(prior: object) -> SinglePrior:
    if prior is None or isinstance(prior, Law | ElasticNet | Auto | Jeffreys | JointNormal):
        return prior
    if isinstance(prior, str):
        return parse_prior_text(prior)
    if hasattr(prior, "_as_prior"):
        posterior: JointNormal = prior._as_prior()
        return posterior
    raise InputError(
        f"A prior cannot be a {type(prior).__name__}. Pass a law such as mp.Normal(0, 1), its text, 'auto', "
        "'jeffreys', an earlier estimate, or a dict of these by name."
    )


def parse_prior_text(text: str) -> SinglePrior:
    """Read `name` or `name(number, …)`. Letter case and underscores in the name do not matter."""
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"A prior's text has at most {MAX_TEXT_LENGTH} characters. {_EXAMPLES}")
    try:
        node = ast.parse(text.strip().lower().replace("student-t", "student_t"), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        if not isinstance(call.func, ast.Name):
            raise SyntaxError
        name = call.func.id
        positional = [_literal(argument) for argument in call.args]
        named = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"The prior {text!r} cannot be read. {_EXAMPLES}") from None
    forms = {known.replace("_", ""): form for known, form in _FORMS.items()}
    if (form := forms.get(name.replace("_", ""))) is None:
        raise unknown("prior", name, _FORMS)
    try:
        prior: SinglePrior = form(*positional, **named)
    except TypeError:
        parameters = ", ".join(getattr(form, "__match_args__", ()))
        raise InputError(f"The prior {text!r} has the wrong arguments. Write {name}({parameters}).") from None
    return prior


def _literal(node: ast.expr) -> float | str:
    value = node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError
    return value if isinstance(value, str) and value != "inf" else float(value)
