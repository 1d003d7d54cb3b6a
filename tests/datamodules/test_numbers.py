import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.errors import InputError
from datamodules.files.table import Table
from datamodules.files.values import DATE, Style, numbers


def read(cells, decimal=None, trained=None):
    return numbers(Table(pd.DataFrame({"x": cells}, dtype="str"), decimal=decimal), "x", trained)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "", "NA", "?", "-2e3"], [1.5, np.nan, np.nan, np.nan, -2000]),
        (["1,5", "1.234,5", "−3"], [1.5, 1234.5, -3]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["$1,200.50", "-$3", "$7"], [1200.5, -3, 7]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["12.5%", "100 %", "0"], [0.125, 1, 0]),
        (["Yes", "no", "", "TRUE"], [1, 0, np.nan, 1]),
        (["12.345", "6.789"], [12.345, 6.789]),
        (["0,125", "1,234"], [0.125, 1.234]),
    ],
)
def test_numbers_as_people_type_them(cells, values):
    np.testing.assert_array_equal(read(cells), values)


def test_an_ambiguous_comma_is_refused_until_the_user_says():
    with pytest.raises(InputError, match="decimal comma or a thousands separator"):
        read(["1,234", "7"])
    assert read(["1,234", "7"], ",").tolist() == [1.234, 7]
    assert read(["1,234", "7"], ".").tolist() == [1234, 7]


@pytest.mark.parametrize("cell", ["twelve", "inf"])
def test_a_cell_that_is_no_number_is_named(cell):
    with pytest.raises(InputError, match=f"row 1, column 'x': '{cell}'"):
        read(["1", cell])


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1))
def test_both_conventions_read_back_what_was_written(cents):
    english = [f"{value / 100:,.2f}" for value in cents]
    german = [cell.translate(str.maketrans(",.", ".,")) for cell in english]
    assert read(english).tolist() == read(german).tolist() == [value / 100 for value in cents]


def test_thousands_with_dots_are_refused_until_the_user_or_training_says():
    with pytest.raises(InputError, match="--data.decimal"):
        read(["1.250", "850"])
    assert (
        read(["1.250", "850"], ",").tolist() == read(["1.250", "850"], trained=Style(mark=",")).tolist() == [1250, 850]
    )
    assert read(["1.5", "2.25"], trained=Style(mark=",")).tolist() == [1.5, 2.25]


@pytest.mark.parametrize(("cells", "unit"), [(["3 kg", "500 g"], "kg"), (["$3", "4 €"], "$"), (["30%", "35"], "%")])
def test_another_unit_than_in_training_is_refused(cells, unit):
    with pytest.raises(InputError, match="row 1"):
        read(cells, trained=Style(unit))


@pytest.mark.parametrize(
    "cells",
    [
        ["1970-01-31", "1970-02-02 12:00"],
        ["31.01.1970", "02.02.1970 12:00"],
        ["1/31/1970", "2/2/1970 12:00"],
        ["Jan 31, 1970", "2 Feb 1970 12:00"],
    ],
)
def test_dates_count_days(cells):
    assert read(cells, trained=Style(DATE)).tolist() == [30, 32.5]


def test_an_ambiguous_date_is_refused_unless_training_settles_it():
    with pytest.raises(InputError, match="day or the month first"):
        read(["01/02/1970"], trained=Style(DATE))
    assert read(["01/02/1970"], trained=Style(DATE, "day")).tolist() == [31]
