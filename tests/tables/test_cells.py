"""Numbers, dates, gaps and levels are read as they were meant."""

import numpy as np
import pandas as pd
import pytest

from tests.tables.samples import CLEAN, TABLE, csv, with_cell


@pytest.mark.parametrize("gap", ["", "?", "NA", "n/a", "NaN", "-", "#DIV/0!"])
@pytest.mark.parametrize("row", [0, 7])
def test_gaps_among_numbers(read, gap, row):
    data = read(with_cell("income", row, gap).partition("\n")[2])
    np.testing.assert_array_equal(data.X["2"], TABLE.income.mask(TABLE.index == row))
    assert "1 missing cell, in column 2 (1)" in data.sheet.notes


@pytest.mark.parametrize("form", ["({:.2f})", "(${:,.2f})", "$({:,.2f})", "{:.2f}-", "-${:,.2f}"])
def test_negative_numbers_as_accountants_write_them(read, form):
    income = TABLE.income * np.resize([-1, 1], 30)
    cells = [form.format(-x) if x < 0 else f"{x:.2f}" for x in income]
    assert read(csv(TABLE.assign(income=cells))).X.income.tolist() == income.tolist()


DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
TIMES = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M"]


@pytest.mark.parametrize("form", DATES + TIMES)
@pytest.mark.parametrize("first", [121, 140])
def test_dates_are_days(read, form, first):
    days = pd.Series(first + 9 * np.arange(30)).mask(TABLE.index == 5)
    content = csv(TABLE.assign(city=pd.to_datetime(days, unit="D").dt.strftime(form)))
    data = read(content, content)
    for table in (data.X, data.unlabeled):
        np.testing.assert_array_equal(table.city, pd.to_datetime(days, unit="D"))
    assert read(content, categorical=["city"]).X.city.nunique() == 29


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="its dates end in 2262")
def test_the_last_day_of_the_calendar_is_a_date(read):
    assert read("end,b\n1970-01-02,1\n9999-12-31,0\n").X.end.dt.year.tolist() == [1970, 9999]


def test_times_and_durations_are_seconds(read):
    spans = pd.to_timedelta(TABLE.price * np.resize([-1, 7], 30), unit="s")
    times = pd.to_datetime(TABLE.price // 2, unit="s").dt.time
    data = read(csv(TABLE.assign(city=spans, weight=times)))
    assert data.X.city.tolist() == spans.dt.total_seconds().tolist()
    assert data.X.weight.tolist() == (TABLE.price // 2).tolist()


def test_a_dash_can_be_a_class(read):
    assert set(read(CLEAN.replace("yes", "+").replace("no\n", "-\n")).y) == {"+", "-"}


def test_levels_that_start_with_a_number_are_categories_and_it_says_so(read):
    data = read(csv(TABLE.assign(city=["2", "4", "5more"] * 10)))
    assert data.X.city.tolist() == ["2", "4", "5more"] * 10
    assert any("mixes numbers with text such as '5more'" in note for note in data.sheet.notes)
