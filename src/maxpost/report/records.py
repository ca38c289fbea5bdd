"""What there is to show, free of how it is shown. All text here is plain: the renderers escape it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from maxpost.arrays import Array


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
    """A line, within a band if `lower` and `upper` are given. A `guide` is a thin grey reference line."""

    x: Array
    y: Array
    label: str = ""
    lower: Array | None = None
    upper: Array | None = None
    steps: bool = False
    guide: bool = False


@dataclass(frozen=True, eq=False)
class Points:
    """Markers, a few thousand at most, with vertical bars from `lower` to `upper` if these are given."""

    x: Array
    y: Array
    label: str = ""
    lower: Array | None = None
    upper: Array | None = None


@dataclass(frozen=True, eq=False)
class Bars:
    """A histogram: one more edge than heights."""

    edges: Array
    heights: Array
    label: str = ""


@dataclass(frozen=True, eq=False)
class IntervalBars:
    """A row for each name, with its estimate and interval along the horizontal axis.

    Where `captions` are given, the rows share only their zero, and these say what the axis cannot.
    """

    names: Sequence[str]
    estimate: Array
    lower: Array
    upper: Array
    captions: Sequence[str] = ()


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

    The `x` of its layers may be datetime64.
    """

    title: str
    x_label: str
    y_label: str
    layers: Sequence[Layer]
    caption: str = ""
    diagonal: bool = False
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Summary:
    """Everything that a summary says, as text."""

    title: str
    facts: Mapping[str, str]
    tables: Sequence[Table]
    measures: Mapping[str, str]
    notes: Sequence[str]


@dataclass(frozen=True, eq=False)
class Section:
    """Panels under one heading. `caption` holds for all of them, or says why there are none."""

    heading: str
    panels: Sequence[Panel]
    caption: str = ""
