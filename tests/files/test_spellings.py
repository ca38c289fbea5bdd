"""Money, percentages, dates and durations as people write them. The values are what a person reads."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import maxpost as mp
from maxpost.tables.files import open_table

pytestmark = pytest.mark.usefixtures("any_chunks")
seeded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

NUMBERS = {
    "12|3,970.43": [12, 3970.43],
    "12|3.970,43": [12, 3970.43],
    "3 970,43|1,5|2\u202f000": [3970.43, 1.5, 2000],
    "1,234|987|1,234,567": [1234, 987, 1234567],
    "1.234|987|2,5": [1234, 987, 2.5],
    "$6,558.00|-$3.10|$-2|($4.00)| $ -   |7": [6558, -3.1, -2, -4, 0, 7],
    "$1,234|$987": [1234, 987],
    "7,50 €|-1.200,00 €": [7.5, -1200],
    "CHF 1'234.50|CHF 5.00": [1234.5, 5],
    "₹12,34,567.50|₹3": [1234567.5, 3],
    "17%|2.9 %|0": [0.17, 0.029, 0],
    "(436.27)|436.27-|−5": [-436.27, -436.27, -5],
    "$1.2M|$950K|($2.5bn)|$3 million|$40": [1.2e6, 950e3, -2.5e9, 3e6, 40],
    "1,2 Mio. €|850 k€|7,50 €": [1.2e6, 850e3, 7.5],
    "5 Kč|6Kč": [5, 6],
    "0,125|0,250": [0.125, 0.25],
    "8.9*|3.3|---|..|60.1#": [8.9, 3.3, None, None, 60.1],
}


@pytest.mark.parametrize("cells", NUMBERS)
def test_numbers_as_a_spreadsheet_shows_them(column, cells):
    assert column(cells.split("|")) == NUMBERS[cells]


@seeded
@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=6),
    marks=st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    forms=st.sampled_from([("{}", "-{}"), ("${}", "(${})"), ("{} €", "-{} €"), ("{}", "{}-"), ("EUR {}", "EUR -{}")]),
)
def test_any_amount_comes_back(column, cents, marks, forms):
    figures = [f"{Decimal(abs(each)) / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    cells = [forms[each < 0].format(text) for each, text in zip(cents, figures, strict=True)]
    assert column(cells, keep_last_row=True) == [each / 100 for each in cents]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("$5|$7|€6", r"mixes currencies.*'\$5' in row 1.*'€6' in row 3"),
        ("17%|18%|17", "mixes currencies or units.*'17' in row 3"),
        ("1.5|2.25|2,5", "'2,5' in row 3.*but also '1.5' in row 1"),
        ("13/01/2024|14/01/2024|01/13/2024", "'01/13/2024' in row 3.*but also '13/01/2024' in row 1"),
    ],
)
def test_a_column_that_no_one_reading_fits(column, remedies, cells, cause):
    (as_labels,) = remedies(cause, column, cells := cells.split("|"))
    assert column(cells, **as_labels) == column(cells, {"labels": ["x"]}) == cells


def test_a_unit_is_dropped_only_on_request(column, remedies):
    as_numbers, as_labels = remedies("'5 kg' in row 1", column, cells := ["5 kg", "6 kg", "7.5 kg", "8 kg", "9 kg"])
    assert (column(cells, **as_numbers), column(cells, **as_labels)) == ([5, 6, 7.5, 8, 9], cells)
    with pytest.raises(mp.InputError, match="'900 g'"):
        column([*cells, "900 g"], **as_numbers)


def test_one_message_names_all_the_dirt(column, remedies):
    cells = ["1", "2", "?", "3", "4", "n.d.", "5", "?"]
    as_missing, left_out, _ = remedies(r"'\?' in row 3.*'n.d.'", column, cells)
    assert column(cells, **as_missing) == [1, 2, None, 3, 4, None, 5, None]
    assert column(cells, **left_out) == [1, 2, 3, 4, 5]


def test_a_level_keeps_its_spelling(column):
    for cells in (["10%", "20%"], ["4*", "4"], ["09:30", "14:00"], ["01/02/2024", "01/03/2024"]):
        assert column(cells, {"labels": ["x"]}) == cells


def test_another_column_can_prove_a_thousands_mark(read, saved):
    assert read(saved('n,sales\n"1,316","36,707.39"\n'))["n"] == [1316]
    assert read(saved("n;sales\n1.316;36.707,39\n"))["n"] == [1316]
    with pytest.raises(mp.InputError, match=r"1316 or 1\.316"):
        read(saved("n;price\n1.316;2.5\n340;3\n"))


JANUARY, FEBRUARY = datetime(2024, 1, 31), datetime(2024, 2, 1)
DATES = {
    "2024-02-01|2024-01-31": [FEBRUARY, JANUARY],
    "01/02/2024|01/02/2024|31/01/2024": [FEBRUARY, FEBRUARY, JANUARY],
    "2/1/2024|2/1/24|1/31/2024": [FEBRUARY, FEBRUARY, JANUARY],
    "01.02.24|31.01.2024|2024/02/01": [FEBRUARY, JANUARY, FEBRUARY],
    "31 Jan 2024|31-Jan-24|31JAN2024|January 31, 2024|Wed, 31st of January 2024": [JANUARY] * 5,
    "1. März 2024|1er février 2024|31 de enero de 2024": [datetime(2024, 3, 1), FEBRUARY, JANUARY],
    "2024-02|2024M02|Feb-24|February 2024|2024 FEB|02/2024": [FEBRUARY] * 6,
    "2025-W01|2025W01|W01 2025|2025-W01-1": [datetime(2024, 12, 30)] * 4,
    "2024-Q2|Q2 2024": [datetime(2024, 4, 1)] * 2,
    "2/1/2024 12:00 AM|1/31/2024 2:05:07 pm": [FEBRUARY, JANUARY.replace(hour=14, minute=5, second=7)],
    "2024-02-01T00:00:00.25|NaT|": [FEBRUARY.replace(microsecond=250_000), None, None],
    "15/03/55|15/03/49": [datetime(1955, 3, 15), datetime(2049, 3, 15)],
    "1 days 02:00:00|-1 days +23:00:00|1 day, 2:00:00": [timedelta(hours=each) for each in (26, -1, 26)],
    "25:30:00|PT1H30M|2:30 PM|-0:30": [timedelta(hours=each) for each in (25.5, 1.5, 14.5, -0.5)],
}


@pytest.mark.parametrize("cells", DATES)
def test_dates_and_durations(column, cells):
    assert column(cells.split("|")) == DATES[cells]


@seeded
@given(
    days=st.lists(st.dates(date(1950, 1, 1), date(2049, 12, 31)), max_size=6),
    form=st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%m-%d-%Y", "%d %b %y", "%A, %B %d, %Y", "%Y/%m/%d"]),
)
def test_any_date_comes_back_however_late_the_deciding_one_stands(column, days, form):
    days = [*days, date(2024, 1, 31)]
    assert [each.date() for each in column([day.strftime(form) for day in days])] == days


def test_a_zone_gives_the_instant_and_the_offset(column):
    found = column(["2024-03-31T08:00:00+02:00", "2024-03-31 06:00Z", "2024/03/31 12:30:00 AM GMT-5:30", ""])
    instant = datetime(2024, 3, 31, 6, tzinfo=UTC)
    assert found == [*({"timestamp": instant, "offset_minutes": each} for each in (120, 0, -330)), None]


def test_the_order_of_day_and_month_is_not_guessed(column, remedies):
    cells = ["01/01/2024", "01/02/2024", "01/03/2024"]
    day_first, month_first, _ = remedies("'01/02/2024' in row 2.* may be 2024-02-01 or 2024-01-02", column, cells)
    assert [each.month for each in column(cells, **day_first)] == [1, 2, 3]
    assert [each.day for each in column(cells, **month_first)] == [1, 2, 3]
    with pytest.raises(mp.InputError, match=r"'31/01/2024' in row 4.*dayfirst=False"):
        column([*cells, "31/01/2024"], **month_first)


def test_a_day_that_does_not_exist(column, remedies):
    cells = ["2024-01-31", "2024-02-01", "2024-02-30"]
    assert column(cells, **remedies("'2024-02-30' in row 3", column, cells)[0]) == [JANUARY, FEBRUARY, None]


def test_another_file_can_settle_the_order(read, saved, tmp_path):
    saved("day,x\n01/02/2024,1\n", "1.csv")
    saved("day,x\n31/01/2024,2\n", "2.csv")
    assert read(tmp_path / "*.csv")["day"] == [FEBRUARY, JANUARY]


@pytest.mark.parametrize("cells", [(20240131, 20240201), (45322, 45323)])
def test_dates_that_are_written_as_numbers(read, saved, cells):
    path = saved("Date,x\n{},1\n{},2\n".format(*cells))
    with pytest.warns(mp.FitWarning, match=r"dates=\['Date'\]"):
        assert read(path)["Date"] == list(cells)
    assert read(path, dates="Date")["Date"] == [JANUARY, FEBRUARY]


def test_a_late_mark_needs_no_second_start(saved):
    """Predictions are handed out batch by batch, and cannot be taken back."""
    path = saved("x;day\n" + "1;01/02/2024\n" * 9 + "1.234;01/02/2024\n" * 9 + "2,5;31/01/2024\n")
    batches = [batch.to_pydict() for batch in open_table(path).batches()]
    assert [x for batch in batches for x in batch["x"]] == [1] * 9 + [1234] * 9 + [2.5]
    assert batches[0]["day"][0] == FEBRUARY
