"""The entropy of each column of a table, and what each tells about a chosen one, in one pass over batches."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from maxpost.blocks import row_blocks
from maxpost.errors import InputError, unknown
from maxpost.information.dependence import tally_information, tally_remainder
from maxpost.information.discrete.chance import chance_information
from maxpost.information.inputs.tally import Tally
from maxpost.information.kinds import Counts
from maxpost.information.measures import entropy
from maxpost.information.sketches import ColumnSketch
from maxpost.information.units import nats_per_unit, unit_name
from maxpost.threads import map_threads

_AMOUNTS = ("entropy", "mutual_information", "chance", "beyond_chance", "conditional_entropy")
_ROWS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class ColumnInformation:
    """One column's figures, in nats. Rows with a missing value are left out.

    Attributes:
        kind: `categories`, `binned`, `identifier` or `empty`.
        how: How the column was read, as a phrase to print.
        outcomes: The number of values or bins.
        pairs: The rows in which both this column and the target have a value.
        mutual_information: With the target, by the plug-in estimate.
        chance: The mean of that estimate over all shuffles of the column.
        beyond_chance: The difference of these two, or 0.
        share: `beyond_chance` over the most that it could be, which is the target's entropy less `chance`.
        conditional_entropy: Of the target given this column, by the plug-in estimate.
    """

    name: str
    kind: str
    how: str
    missing: int
    outcomes: int | None = None
    entropy: float | None = None
    pairs: int | None = None
    mutual_information: float | None = None
    chance: float | None = None
    beyond_chance: float | None = None
    share: float | None = None
    conditional_entropy: float | None = None


@dataclass(frozen=True)
class TableInformation:
    """The columns of a table, in its order."""

    rows: int
    target: str | None
    columns: tuple[ColumnInformation, ...]

    def ranked(self) -> list[ColumnInformation]:
        """The columns other than the target, the most informative first."""
        others = [column for column in self.columns if column.name != self.target]
        return sorted(others, key=lambda column: 1 if column.beyond_chance is None else -column.beyond_chance)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader needs to know, as sentences."""
        kinds = {column.kind for column in self.columns}
        notes = {
            "The figures of a binned column are those of its bins, not of its exact values.": "binned" in kinds,
            "An identifier would seem to explain any column, so it is not compared.": (
                self.target is not None and "identifier" in kinds
            ),
            "Information beyond chance leaves out what the same column would score if it were shuffled.": (
                self.target is not None
            ),
            "Each figure leaves out the rows in which a value that it needs is missing.": any(
                column.missing for column in self.columns
            ),
        }
        return tuple(note for note, applies in notes.items() if applies)

    def to_dict(self, base: float | None = None) -> dict[str, Any]:
        """Plain JSON, in nats, or in bits with `base=2`."""
        unit = nats_per_unit(base)
        columns = [
            {key: value / unit if key in _AMOUNTS and value else value for key, value in asdict(column).items()}
            for column in self.columns
        ]
        facts = {"unit": unit_name(base), "rows": self.rows, "target": self.target}
        return {**facts, "columns": columns, "notes": list(self.notes)}


def survey(batches: Iterable[Any], target: str | None = None) -> TableInformation:
    """Measure every column of some Arrow tables or record batches, which all have the same columns.

    Memory does not grow with the rows, and their order does not affect the result.
    """
    sketches: dict[str, ColumnSketch] = {}
    rows = 0
    for batch in batches:
        if not sketches:
            sketches = {name: ColumnSketch(name) for name in batch.column_names}
            if target is not None and target not in sketches:
                raise unknown("column", target, sketches)
        for span in row_blocks(batch.num_rows, _ROWS_AT_ONCE):
            _add(batch[span], sketches, target)
        rows += batch.num_rows
    if not rows:
        raise InputError("The table has no rows.")
    described = {name: _describe(sketch, rows) for name, sketch in sketches.items()}
    if target is not None:
        if described[target].kind in ("identifier", "empty"):
            raise _unfit_target(described[target])
        for name, sketch in sketches.items():
            if name != target and described[name].kind in ("categories", "binned"):
                described[name] = _compare(described[name], sketch.grouped_pairs(sketches[target]))
    return TableInformation(rows, target, tuple(described.values()))


def _add(batch: Any, sketches: dict[str, ColumnSketch], target: str | None) -> None:
    partner = None if target is None else sketches[target].add(batch[target], None)
    if target is not None and sketches[target].overflowed:
        raise _unfit_target(_describe(sketches[target], 0))
    others = [sketch for name, sketch in sketches.items() if name != target]

    def add_column(sketch: ColumnSketch) -> None:
        sketch.add(batch[sketch.name], partner)

    map_threads(add_column, others)


def _unfit_target(column: ColumnInformation) -> InputError:
    return InputError(
        f"Nothing can be measured about column {column.name!r} ({column.how}). "
        "Choose a column of measurements, or one whose values repeat."
    )


def _describe(sketch: ColumnSketch, rows: int) -> ColumnInformation:
    kind, how, counts = sketch.reading()
    described = ColumnInformation(sketch.name, kind, how, rows - sketch.present)
    return described if counts is None else replace(described, outcomes=len(counts), entropy=entropy(Counts(counts)))


def _compare(column: ColumnInformation, pairs: Tally | None) -> ColumnInformation:
    if pairs is None:
        return replace(column, how=f"{column.how}; not compared, for too many distinct pairs or none")
    information, chance = tally_information(pairs), chance_information(pairs.margin(0), pairs.margin(1))
    beyond, room = max(information - chance, 0.0), entropy(Counts(pairs.margin(1))) - chance
    return replace(
        column,
        pairs=int(pairs.counts.sum()),
        mutual_information=information,
        chance=chance,
        beyond_chance=beyond,
        share=min(beyond / room, 1.0) if room > 1e-12 else 0.0,
        conditional_entropy=tally_remainder(pairs),
    )
