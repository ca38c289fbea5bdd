"""Shorthands for the tests of `maxpost.tables`."""

import numpy as np

from maxpost.designs.groups import stacked
from maxpost.designs.sources import InMemory
from maxpost.formula.learning import ResponseRule, learn


def learned(first, second, kind="infer", *, intercept=True, auto=(), **extras):
    rule = kind if isinstance(kind, ResponseRule) else ResponseRule(kind)
    return learn(first, second, intercept=intercept, extras=extras, rule=rule, every_level=auto.__contains__)


def all_rows(result, count=None):
    source = result.source.sampled(count or result.source.n_rows)
    return source.rows if isinstance(source, InMemory) else stacked(source.blocks().total(lambda rows: ([rows],))[0])


def dense(design):
    columns = [np.ones((design.n_rows, int(design.intercept)))] + [part.to_dense() for part in design.parts]
    return np.hstack(columns)


def matrix(first, second, **options):
    """The names and the model matrix."""
    result = learned(first, second, **options)
    return list(result.encoder.names), dense(all_rows(result).design)


def predicted(encoder, data, **extras):
    return np.vstack([dense(chunk.rows.design) for chunk in encoder.chunks(data, extras)])
