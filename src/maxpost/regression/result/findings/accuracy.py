"""How well a fit predicts rows that were left out, or the rows that the report was given."""

from typing import NamedTuple

import numpy as np

from maxpost.arrays import Array, made_finite
from maxpost.designs.sources import spread_out
from maxpost.regression.model.averaging import mean_over_levels
from maxpost.regression.result.diagnostics.diagnosis import diagnosis_of
from maxpost.regression.result.diagnostics.measures import measures_of, names_for, tally
from maxpost.regression.result.diagnostics.rows import FittedRows, first
from maxpost.regression.result.findings.marks import grouped, like_groups
from maxpost.regression.result.findings.measure import event_of, response_of
from maxpost.regression.result.findings.model import Model
from maxpost.report.records import Curve, KeyFigure, Panel, Points, Section
from maxpost.report.wording import counted, name, percent, plain

_HEADING = "How well it predicts"
_MOST_GROUPS, _ROWS_A_GROUP, _MOST_DOTS, _MOST_CELLS = 12, 15, 600, 2_000_000
# With fewer distinct predictions, a picture of them would repeat that of the columns.
_FEWEST_PREDICTIONS = 3
_NO_ROWS = (
    "This needs rows, which a loaded or streamed fit does not hold. report(path, data=rows) measures it on any that "
    "you have, and draws each column's curve."
)


class Accuracy(NamedTuple):
    """`sentence` is for the opening."""

    sentence: str
    section: Section


class _Predictions(NamedTuple):
    """Of the rows that have one. Those with equal `keys` cannot be told apart, and are never parted."""

    rows: FittedRows
    means: Array
    keys: Array
    measures: dict[str, float]
    remark: str


@np.errstate(all="ignore")
def accuracy(model: Model) -> Accuracy:
    if model.cases is None:
        return Accuracy("", Section(_HEADING, [], _NO_ROWS))
    found = _left_out(model) if model.cases.are_own else _given(model)
    sentences, figures = _in_words(model, found) if len(found.rows) else ([], [])
    if not sentences:
        reason = "The other rows cannot predict one that is left out" if model.cases.are_own else "These rows cannot"
        remedy = "report(path, data=rows) measures it on rows that were kept aside."
        return Accuracy("", Section(_HEADING, [], f"{reason}{' measure it' * (not model.cases.are_own)}. {remedy}"))
    where = "For rows left out of the fit" if model.cases.are_own else "For the rows given to this report"
    sentences[0] = f"{where}, {sentences[0]}"
    heading = f"{_HEADING} {'rows left out' if model.cases.are_own else 'the rows given'}"
    return Accuracy(sentences[0], Section(heading, _panels(model, found), found.remark, sentences, figures))


def _left_out(model: Model) -> _Predictions:
    fit, diagnosis = model.fit, diagnosis_of(model.fit)
    rows, means, keys = diagnosis.rows, diagnosis.left_out.mean, diagnosis.left_out_ranks
    parts = ["Each row is predicted by the model as it would be without that row."]
    if fit._groupings or fit.clusters:
        parts.append("The other rows of its group stay in, so rows of a new group may be predicted less well.")
    if lost := int(np.isnan(keys).sum()):
        parts.append(f"The others cannot predict {counted(lost, 'row')}, which these figures leave out.")
        known = np.flatnonzero(~np.isnan(keys))
        if not len(known):
            return _Predictions(rows.take(known) if not rows.law.couples_rows else rows, means, keys, {}, "")
        rows, means, keys = (
            (rows, means, keys) if rows.law.couples_rows else (rows.take(known), means[..., known], keys[known])
        )
    elif diagnosis.caveat and np.isfinite(diagnosis.left_out.loss).all():
        parts.append("Many rows move this fit far, so the figures are rough, and may flatter it.")
    return _Predictions(rows, means, keys, diagnosis.left_out_measures(), " ".join(parts))


def _given(model: Model) -> _Predictions:
    assert model.cases is not None
    rows, unseen = model.cases.rows, model.cases.rows.responses.rows.unseen
    means = rows.mean if unseen is None else mean_over_levels(rows.family, rows.eta, made_finite(unseen.T))
    names = names_for(rows.law, bool(rows.is_censored.any()))
    measures = measures_of(names, rows.law, tally(names, rows, means, first(rows.eta)))
    remark = f"The report was given {counted(len(rows), 'row')}. They are a fair test only if the fit never saw them."
    return _Predictions(rows, means, first(rows.eta), measures, remark)


def _in_words(model: Model, found: _Predictions) -> tuple[list[str], list[KeyFigure]]:
    """The first sentence lacks its opening."""
    known = {key: value for key, value in found.measures.items() if np.isfinite(value)}
    rows, response, sentences, figures = found.rows, name(response_of(model.fit)), [], []
    if "auc" in known:
        share = percent(known["auc"])
        sentences.append(
            f"the model gives the higher chance to the right one in {share} of pairs with different outcomes; "
            "a coin would in 50%."
        )
        figures.append(KeyFigure("Pairs in the right order (AUC)", share, "50% by chance"))
    if "accuracy" in known:
        shares = np.atleast_2d(rows.y) @ rows.outcomes / rows.outcomes.sum()
        share, usual = percent(known["accuracy"]), percent(max(shares.max(), 1 - shares.sum()))
        sentence = f"the model's likeliest {response} is right {share} of the time; "
        sentence += f"always naming the commonest is right {usual}."
        sentences.insert(
            0 if known["accuracy"] > max(shares.max(), 1 - shares.sum()) + 0.01 else len(sentences), sentence
        )
        figures.append(KeyFigure("Outcomes named rightly", share, f"{usual} by naming the commonest"))
    if "rmse" in known and "r2" in known:
        miss, alone, plainest = known["rmse"], known["rmse"] / np.sqrt(1 - known["r2"]), "the mean alone"
        variation = f"the variation in {response}"
        if model.measure.per_exposure:  # which would else take the credit for knowing each row's size
            alone, plainest = _miss_of_one_rate(rows), "one rate for all"
            variation += " that exposure leaves"
        texts = [f"{plain(100 * each)} points" if model.measure.is_share else plain(each) for each in (miss, alone)]
        r2 = 1 - (miss / alone) ** 2 if miss else 1.0
        explained = percent(r2) if r2 > 0 else "none"
        sentences.append(f"the model accounts for {explained} of {variation}, and typically misses by {texts[0]}.")
        figures.append(KeyFigure("Typical miss (RMSE)", texts[0], f"{texts[1]} by {plainest}" * (miss > 0)))
        figures.append(KeyFigure("Variation explained (R²)", percent(max(r2, 0))))
    if "concordance" in known:
        share = percent(known["concordance"])
        sentences.append(f"the model puts {share} of pairs in the right order of {response}; a coin would put 50%.")
        figures.append(KeyFigure("Pairs in the right order (concordance)", share, "50% by chance"))
    gain = known.get("baseline_cross_entropy", np.nan) - known.get("cross_entropy", np.nan)
    if not sentences and np.isfinite(gain):  # censoring hides both the values and their order
        times = f"{plain(np.exp(gain))} times as likely as a model without any columns does"
        return [f"the model makes a typical row's outcome {times}."], []
    sentences[1:] = (each[0].upper() + each[1:] for each in sentences[1:])
    if sentences and known.get("cross_entropy", -np.inf) >= known.get("baseline_cross_entropy", np.inf):
        sentences.append("Overall, it predicts them no better than a model without any columns.")
    return sentences, figures


def _miss_of_one_rate(rows: FittedRows) -> float:
    assert rows.responses.rows.offset is not None
    exposures, copies = np.exp(rows.responses.rows.offset - rows.responses.rows.offset.max()), rows.copies
    residuals = rows.y - exposures * (copies @ rows.y) / (copies @ exposures)
    return np.sqrt(np.average(np.square(residuals), weights=copies))  # type: ignore[no-any-return]


def _panels(model: Model, found: _Predictions) -> list[Panel]:
    rows = found.rows
    if rows.law.couples_rows or rows.is_censored.any() or not np.isfinite(found.means).all():
        return []
    if found.means.size > _MOST_CELLS:
        some = spread_out(max(_MOST_CELLS * len(rows) // found.means.size, 1), len(rows))
        found = found._replace(rows=(rows := rows.take(some)), means=found.means[..., some], keys=found.keys[some])
    if len(np.unique(found.keys[spread_out(min(_MOST_DOTS, len(rows)), len(rows))])) < _FEWEST_PREDICTIONS:
        return []
    if rows.law.has_trials or rows.law.predicts_classes:
        pooled = _pooled(found)
        return [_calibration(model, found, pooled), _separation(model, found, pooled)]
    return [_against_predictions(model, found), _calibration(model, found, _pooled(found))]


def _pooled(found: _Predictions) -> Array:
    """One prediction for the rows that the fit cannot tell apart. Their own would sort them by their outcomes."""
    ties, copies = np.unique(found.keys, return_inverse=True)[1], found.rows.copies
    sums = np.array([np.bincount(ties, copies * each) for each in np.atleast_2d(found.means)])
    return np.asarray((sums / np.bincount(ties, copies))[:, ties].reshape(found.means.shape))


def _source(model: Model) -> str:
    return "rows left out" if model.cases and model.cases.are_own else "the rows given"


def _calibration(model: Model, found: _Predictions, pooled: Array) -> Panel:
    """The mean outcome against the mean prediction, in groups of rows with like predictions."""
    rows, are_shares = found.rows, found.rows.law.has_trials or found.rows.law.predicts_classes
    parts = rows.y, found.means, pooled, rows.copies, rows.outcomes / rows.copies
    y, means, keys, copies, sizes = (np.broadcast_to(part, rows.y.shape).ravel() for part in parts)
    count = int(np.clip(rows.outcomes.sum() / _ROWS_A_GROUP, 3, _MOST_GROUPS))
    if rows.y.ndim == 2:  # most of the probabilities are near 0, so groups of one size would say little
        edges = np.arange(1, count) / count
    else:
        some = spread_out(min(len(y), 50_000), len(y))
        weights = (copies * sizes)[some]
        edges = np.quantile(keys[some], np.arange(1, count) / count, weights=weights, method="inverted_cdf")
    # The rows of a group differ in their predictions too, which is no noise.
    found_means = grouped(
        like_groups(keys, edges), means, y - means * (not are_shares), copies, sizes, are_shares=are_shares
    )
    points = (found_means if are_shares else found_means.raised(found_means.x)).points()
    caption = (
        f"Rows with like predictions are grouped{', over all the classes' * (rows.y.ndim == 2)}. "
        "If the predictions can be taken at their word, most of the 95% bars cross the line."
    )
    response, is_share = name(response_of(model.fit)), model.measure.is_share
    labels = ("predicted chance", "observed share") if are_shares else (f"predicted {response}", f"observed {response}")
    title = f"Calibration, on {_source(model)}"
    return Panel(title, *labels, [points], caption, diagonal=True, x_percent=is_share, y_percent=is_share)


def _separation(model: Model, found: _Predictions, pooled: Array) -> Panel:
    """How the predicted probabilities are spread where the event happened, and where it did not."""
    rows, labels = found.rows, ["the true class", "other classes"]
    if rows.y.ndim == 1:
        named = model.fit._predictor.encoder.labels
        labels = [str(named[-1]), str(named[0])] if named else ["events", "non-events"]
    edges, curves = np.linspace(0, min(1.05 * pooled.max(), 1), 21), []
    for label, share in zip(labels, (rows.y, 1 - rows.y), strict=True):
        heights = np.histogram(pooled, 20, (0, edges[-1]), weights=share * rows.outcomes)[0]
        if heights.any():
            curves.append(Curve(edges, np.r_[heights, heights[-1]] / heights.sum(), label, steps=True))
    caption = "The less the two overlap, the better the model tells the outcomes apart."
    x_label = "predicted chance" + (f" {event_of(model.fit)}" if rows.y.ndim == 1 else "")
    return Panel(
        "Predictions by outcome", x_label, "share of those rows", curves, caption, x_percent=True, y_percent=True
    )


def _against_predictions(model: Model, found: _Predictions) -> Panel:
    response, count, is_share = name(response_of(model.fit)), len(found.rows), model.measure.is_share
    shown = spread_out(min(_MOST_DOTS, count), count)
    caption = "The nearer the rows lie to the line, the better." + f" These are {len(shown)} of them." * (
        len(shown) < count
    )
    return Panel(
        f"Predictions of {_source(model)}",
        f"predicted {response}",
        f"observed {response}",
        [Points(found.means[shown], found.rows.y[shown])],
        caption,
        diagonal=True,
        x_percent=is_share,
        y_percent=is_share,
    )
