"""What there is to show, free of how it is shown. All text here is plain: the renderers escape it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from maxpost.arrays import Array


class Legend(str):
    """A note that only says how to read the summary. A report opens with all the other notes."""


@dataclass(frozen=True)
class Table:
    """`columns` maps a heading to a cell for each of `names`, which stand under the `title`."""

    title: str
    names: Sequence[str]
    columns: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Description:
    """What only one kind of estimate can say about itself.

    Attributes:
        title: Such as "Poisson regression, log link".
        facts: Label to text, shown above the parameters: what was fitted, and to which data.
        measures: Label to text, shown below them: how well it fits.
        tables: Shown after the parameters.
        notes: Shown after the estimate's own.
    """

    title: str
    facts: Mapping[str, str] = field(default_factory=dict)
    measures: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Curve:
    """A line, within a band if `lower` and `upper` are given. A `guide` is a thin grey reference line.

    Layers of one `series` share a colour.
    """

    x: Array
    y: Array
    label: str = ""
    lower: Array | None = None
    upper: Array | None = None
    steps: bool = False
    guide: bool = False
    series: int | None = None


@dataclass(frozen=True, eq=False)
class Points:
    """Markers, a few thousand at most, with vertical bars from `lower` to `upper` if these are given.

    Those that `are_data` lie behind the estimates, in grey unless they belong to a `series`. A `bound` says that the
    true values lie above (1) or below (−1) the marks.
    """

    x: Array
    y: Array
    label: str = ""
    lower: Array | None = None
    upper: Array | None = None
    series: int | None = None
    are_data: bool = False
    bound: int = 0


@dataclass(frozen=True, eq=False)
class Bars:
    """A histogram: one more edge than heights."""

    edges: Array
    heights: Array
    label: str = ""


@dataclass(frozen=True, eq=False)
class IntervalBars:
    """A row for each name, with its estimate and interval along the horizontal axis.

    `captions` say what the axis cannot. Without a `common_scale` the rows share only their zero.
    """

    names: Sequence[str]
    estimate: Array
    lower: Array
    upper: Array
    captions: Sequence[str] = ()
    common_scale: bool = True


@dataclass(frozen=True, eq=False)
class Surface:
    """Contours of `heights`, shape (x, y). If it `is_signed`, the colours part at 0."""

    x: Array
    y: Array
    heights: Array
    is_signed: bool = False


Layer = Curve | Points | Bars | IntervalBars | Surface


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes. `caption` says in a sentence how to read it; `diagonal` adds the line y = x.

    The `x` of its layers may be datetime64. `x_levels` name the places 0, 1, 2 and so on. An axis in `percent` takes
    shares.
    """

    title: str
    x_label: str
    y_label: str
    layers: Sequence[Layer]
    caption: str = ""
    diagonal: bool = False
    log_x: bool = False
    log_y: bool = False
    x_percent: bool = False
    y_percent: bool = False
    x_levels: Sequence[str] = ()


@dataclass(frozen=True)
class Summary:
    """Everything that a summary says, as text."""

    title: str
    facts: Mapping[str, str]
    tables: Sequence[Table]
    measures: Mapping[str, str]
    notes: Sequence[str]


@dataclass(frozen=True)
class KeyFigure:
    """A number that the page sets large."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True, eq=False)
class Section:
    """What stands under one heading: sentences, key figures, tables and panels, in that order.

    `caption` says how to read them, or why there are none. One that `is_technical` follows the summary.
    """

    heading: str
    panels: Sequence[Panel]
    caption: str = ""
    sentences: Sequence[str] = ()
    figures: Sequence[KeyFigure] = ()
    tables: Sequence[Table] = ()
    is_technical: bool = False


@dataclass(frozen=True, eq=False)
class Findings:
    """What a report opens with. `wording.name` marks the user's names in its text.

    Attributes:
        sentences: The first is the headline.
        subject: The page's heading, where there is a better one than the kind of model.
        caveat: What the sentences do not claim.
        sections: Those that show the findings at length, before any others.
    """

    sentences: Sequence[str]
    figures: Sequence[KeyFigure] = ()
    tables: Sequence[Table] = ()
    subject: str = ""
    caveat: str = ""
    sections: Sequence[Section] = ()


@dataclass(frozen=True, eq=False)
class Report:
    """`cautions` are what a reader must know before trusting the findings."""

    findings: Findings
    cautions: Sequence[str]
    sections: Sequence[Section]
    summary: Summary
