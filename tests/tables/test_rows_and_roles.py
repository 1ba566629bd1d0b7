"""The header, the rows, the separator and the label are found wherever they stand."""

import numpy as np
import pandas as pd
import pytest

from jaxbounds._tables.sheet import InputError
from tests.tables.samples import TABLE, csv, values, with_cell


@pytest.mark.parametrize("header", ["", "a,b,c\n", "0,1,2\n", "# a b c\n"])
@pytest.mark.parametrize("rows", [[[1, 2, 0], [1, 5, 1], [4, 2, 0]], [[0.5, 1e-9, -3.25]] * 2])
def test_small_tables_of_numbers_keep_every_row(read, header, rows):
    separator = "  " if "#" in header else ","
    data = read(header + "".join(separator.join(map(str, row)) + "\n" for row in rows))
    assert values(data.X.assign(y=data.y)) == rows


@pytest.mark.parametrize("header", ["", "edible,cap,smell\n"])
def test_a_table_of_letters(read, header):
    data = read(header + "e,x,a\np,b,n\ne,x,f\np,b,a\n" * 3, label="1")
    assert data.y.tolist() == ["e", "p"] * 6


@pytest.mark.parametrize(("first", "label"), [("ep", "1"), ("epq", "3")])
def test_the_label_of_a_table_of_letters_is_the_end_with_two_values(read, first, label):
    table = pd.DataFrame({k: np.resize(list(v), 40) for k, v in enumerate([first, "ab", "uvwx"])})
    assert read(csv(table, header=False)).y.name == label


@pytest.mark.parametrize("first", [np.arange(1, 31), 10**5 + 7 * (np.arange(30) // 1.05)])
def test_a_nameless_first_column_that_rises_numbers_the_rows(read, first):
    content = csv(TABLE.set_axis(first), index=True, header=False)
    assert (read(content).X.shape[1], read(content, keep=["1"]).X.shape[1]) == (4, 5)


@pytest.mark.parametrize("above", ["Ward 3, spring\n\n", "Body,\n"])
def test_the_names_come_from_the_header_and_not_from_a_title_or_the_units(read, above):
    data = read(f"{above}weight,sick\nkg,\n70.5,1\n80.5,0\n60.5,0\n90.5,1\n")
    assert (list(data.X), data.y.name, len(data.y)) == (["weight"], "sick", 4)


def test_a_spreadsheet_error_at_the_start_is_a_gap_and_no_comment(read):
    data = read(with_cell("price", 0, "#DIV/0!").partition("\n")[2])
    np.testing.assert_array_equal(data.X["1"], TABLE.price.mask(TABLE.index == 0))


def test_totals_are_no_class_and_a_category_may_be_called_total(read):
    rows = "kind,size,ill\nsome,2.5,1\nnone,3.5,0\nsome,1.5,1\n"
    assert read(f"{rows}Total,7.5,2\n").y.tolist() == [1, 0, 1]
    assert read(f"{rows}total,4.5,0\ntotal,5.5,1\n").y.tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("separator", ", \t")
@pytest.mark.parametrize(
    "columns", ["income weight", "income sick", "income bars sick", "tags sick"]
)
def test_a_second_separator_in_every_row_is_never_misread(
    read, columns, separator, decimal, header
):
    more = {"bars": ["a|b|c|d", "e|f|g|h"] * 15, "tags": ["a;b;c", "d;e;f"] * 15}
    table = TABLE.assign(weight=TABLE.weight.round(1), **more)[columns.split()]
    content = csv(table, sep=separator, decimal=decimal, header=header)
    try:
        data = read(content)
    except InputError as error:
        data = read(content, separator=separator) if "--separator" in str(error) else None
    assert values(data.X.assign(y=data.y)) == values(table)


@pytest.mark.parametrize(
    "rows",
    [
        ["1.5 a;b 0", "2.5 c;d 1"],
        ["1.5 a|b|c 0", "2.5 d|e|f 1"],
        ["71,26 139,5", "12,75 250,5"],
        ["big red 1,5 tall old yes", "big blue 2,5 low new no"],
        ['a|b|c  12 "new york" 1', "d|e|f 130      paris 0"],
    ],
)
def test_cells_between_spaces_are_never_joined(read, rows):
    content = "\n".join(rows * 6)
    expected = read(content, separator=" ", header=0)
    try:
        assert read(content, header=0).X.equals(expected.X)
    except InputError as error:
        assert "could be several cells. Pass --separator" in str(error)


def test_two_words_beside_numbers_are_one_cell(read):
    assert read("Ann Lee,1.5,yes\nBo Diaz,2.5,no\n" * 3).X.shape == (6, 2)


def test_aligned_columns_may_have_decimal_commas(read):
    data = read("size   weight  ill\n" + "1,5     70,25    1\n12,25    8,5     0\n" * 3)
    assert (data.X.weight.tolist(), data.y.name) == ([70.25, 8.5] * 3, "ill")


@pytest.mark.parametrize("last", ["q,a,w\n", "e,a,w\n"])
def test_a_rare_value_does_not_choose_the_label(read, last):
    rows = "e,a,u\np,b,v\n" * 6 + ("e,b,w\n" * 3 if last[0] == "q" else "")
    with pytest.raises(InputError, match="the first or the last column could be the label"):
        read(rows + last, header=0)
