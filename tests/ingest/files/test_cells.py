from datetime import UTC, datetime

import pytest

from support.events import VALUED, configure
from tensortide.errors import InputError

APRIL_3 = datetime(2020, 4, 3, tzinfo=UTC).timestamp()
AFTERNOON = APRIL_3 + 15.5 * 3600


def table(times=None, values=None, separator="\t"):
    count = len(times or values)
    rows = zip(times or ["2020-01-01"] * count, values or ["1"] * count, strict=True)
    lines = [["u", "i", "t", "v"], *(["a", "b", *row] for row in rows)]
    return "\n".join(separator.join(line) for line in lines)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["03/04/2020", "13/04/2020"], APRIL_3),
        (["4/3/20", "4/13/20"], APRIL_3),
        (["03.04.2020 15:30", "13.04.2020 00:00"], AFTERNOON),
        (["4/3/2020 3:30:00 PM", "4/13/2020 1:00:00 AM"], AFTERNOON),
        (["April 3, 2020 12:00 a.m."], APRIL_3),
        (["2020/4/3 15:30"], AFTERNOON),
        (["3-Apr-20"], APRIL_3),
        (["Fri, 03 Apr 2020 17:30:00 +0200"], AFTERNOON),
        (["Fri Apr  3 15:30:00 UTC 2020"], AFTERNOON),
        (["03/Apr/2020:15:30:00 +0000"], AFTERNOON),
        (["2020年4月3日"], APRIL_3),
        (["Apr 2020"], APRIL_3 - 2 * 86_400),
        (["20200403", "20201231"], APRIL_3),
        (["20200403153000"], AFTERNOON),
        (["1971", "2020"], 365 * 86_400),
        (["1971", "5", "700000"], 1971),
        ([" 1585872000000 "], APRIL_3),
    ],
    ids=str,
)
def test_dates(read, cells, seconds):
    found = read(table(times=cells))
    assert (found.events.whole().times[0] / 1e6, found.skipped) == (seconds, [])


@pytest.mark.parametrize(
    ("cells", "cause", "time_format"),
    [
        (["03/04/2020", "05/05/2020"], "line 2.* day or the month", "%d/%m/%Y"),
        (["04/03/2020", "13/04/2020", "04/13/2020"], "line 3.* day first.*line 4", "%m/%d/%Y"),
        (["20-04-03", "20-04-13"], "year", "%y-%m-%d"),
        (["43924", "43925.5"], "spreadsheet", "spreadsheet"),
    ],
)
def test_ambiguous_dates_need_a_format(read, cells, cause, time_format):
    with pytest.raises(InputError, match=f"{cause}.*--time-format"):
        read(table(times=cells))
    assert (
        read(table(times=cells), time_format=time_format).events.whole().times[0] / 1e6 == APRIL_3
    )


def test_what_is_no_date_is_skipped(read):
    slips = ["2020-04-31", "43924", "2020-04-03 25:00", "3 Apr 2020 10:00 EST", "13:00 PM", "Total"]
    found = read(table(times=["2020-04-03", *slips]))
    assert (found.events.whole().times.tolist(), found.rejected) == ([APRIL_3 * 1e6], len(slips))


def test_dates_without_an_offset_are_local(read):
    found = read(table(times=["3 Apr 2020 17:30"]), configure(timezone="Europe/Paris", **VALUED))
    assert found.events.whole().times[0] / 1e6 == AFTERNOON


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234", "1.234,5"], [1.5, 1234, 1234.5]),
        (["1.5", "1,234", "12,34,567"], [1.5, 1234, 1_234_567]),
        (["1 234 567,5", "0,125"], [1_234_567.5, 0.125]),
        (["1,200.50", "−4", "1'000"], [1200.5, -4, 1000]),
        (["TRUE", "no"], [1, 0]),
    ],
    ids=str,
)
def test_numbers(read, cells, values):
    assert read(table(values=cells, separator=";")).events.whole().values.tolist() == values


@pytest.mark.parametrize("cell", ["$12", "12 €", "USD 12", "(3)", "5-", "50%"])
def test_a_sign_around_a_number_is_taken_off_by_an_expression(read, cell):
    with pytest.raises(InputError, match=r"line 3.* more than a number.*--field"):
        read(table(values=["1", cell]))
    config = configure(fields={"v": "replace(v, '$', '')"}, **VALUED)
    assert read(table(values=["$1,200.50"]), config).events.whole().values.tolist() == [1200.5]


def test_what_is_no_number_is_skipped(read):
    found = read(table(values=["1.234", "n/a", "#DIV/0!", "about 3", "inf", "", "true"]))
    assert (found.events.whole().values.tolist(), found.rejected) == ([1.234, 1], 5)


@pytest.mark.parametrize(
    ("cells", "separator", "with_comma", "with_point"),
    [
        (["1,234", "7"], "\t", [1.234, 7], [1234, 7]),
        (["1.234", "7"], ";", [1234, 7], [1.234, 7]),
        (["1,5", "2.5"], ";", [1.5], [2.5]),
    ],
)
def test_ambiguous_numbers_need_the_decimal_mark(read, cells, separator, with_comma, with_point):
    text = table(values=cells, separator=separator)
    with pytest.raises(InputError, match=r"line 2.*--decimal"):
        read(text)
    assert read(text, decimal=",").events.whole().values.tolist() == with_comma
    assert read(text, decimal=".").events.whole().values.tolist() == with_point


@pytest.mark.parametrize(
    ("time_format", "cause"),
    [("%d/%m/%Y", "not a time in the format %d/%m/%Y"), ("dd/mm/yyyy", "neither a pattern")],
)
def test_a_wrong_time_format_is_named(read, time_format, cause):
    with pytest.raises(InputError, match=cause):
        read("u,i,t,v\na,b,01/02/2020 10:00,1\n", time_format=time_format)


def test_time_steps_do_not_collapse_into_the_first_day_of_1970(read):
    steps = "u,i,t,v\na,b,1,1\na,b,2,1\n"
    with pytest.raises(InputError, match="set --window 1 for steps"):
        read(steps)
    assert len(read(steps, time_format="unix-s").events) == 2
