"""A file that cannot be read gets a message that names the cause, and options settle it."""

import gzip
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from jaxbounds._tables import formats, sheet
from jaxbounds._tables.sheet import InputError
from tests.tables.samples import ARFF, BODY, CLEAN, HEADER, SAME, TABLE, csv, saved, with_cell


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("income", 3, "12O.5"), r"line 5, column 2 \(income\) holds '12O.5'.*--missing"),
        (with_cell("income", 3, "1_2"), "line 5, column 2"),
        (with_cell("income", 0, "x").partition("\n")[2], "line 1, column 2 holds 'x'"),
        (with_cell("income", 3, "12,5"), "line 5, .* other cells have a decimal point"),
        (with_cell("income", 3, "12%"), "line 5, .* percentage"),
        (with_cell("income", 3, "inf"), "line 5, .* not finite"),
        ("a,b\n1,0\n2,1\n3,o\n", r"line 4, column 2 \(b\) holds 'o'"),
        ("a;b\n1,234;x\n2,500;y\n", "line 2, column 1 .*--decimal"),
        ("a;b\n1.234;x\n987;y\n", "line 2, column 1 .*decimal point.*--decimal"),
        ("a,b\n01/02/2024,1\n03/04/2024,0\n", "line 2, column 1 .*the day or the month"),
        (with_cell("income", 0, "x"), r"line 2, column 2 .* --ignore 2\.$"),
        (CLEAN + "1,2,paris,3\n", "line 32 has 4 cells, but the others have 5"),
        (CLEAN + "1,2,paris,3,no,4\n", "line 32 has 6 cells"),
        ("1,2\n" + BODY, "line 1 has 2 cells"),
        (CLEAN.replace("no\n", '"no\n', 1), "line 3 opens a quote"),
        ("class,target,a\n1,2,3\n2,4,4\n", "could each be the label. Pass --label"),
        ("e,q\n" + "e,x\np,b\n" * 3, "line 1 could be a header or data. Pass --header"),
        ("", "it is empty"),
        (HEADER, "no rows of data"),
        ("a\n1\n2\n", "no column for features"),
        ("a,b\n1,\n2,\n", "is empty in every row"),
        ('[{"a": 1}]', "JSON"),
        (bytes(range(256)), "neither text nor a known format"),
        (pickle.dumps([1]), "a pickle"),
        (saved(lambda f: np.savez(f, X=np.array([[{}]]))), "pickled objects"),
        (saved(lambda f: np.savez(f, X=np.ones((3, 2)), y=np.ones(2))), r"holds X \(3, 2\).*, y"),
        (gzip.compress(CLEAN.encode())[:50], "not a valid gzip file"),
        (b"PAR1 cut short", "not a valid Parquet file"),
        (b"PK\x03\x04 cut short", "not a valid .npz or .xlsx file"),
        ("1 1:2\n0 1:x\n1 1:3\n", "LIBSVM file, at line 2"),
        (ARFF + "1,2,rome,3,no\n", "ARFF file, at line 39: rome is not among"),
        ("1 1:2 99999999:1\n0 1:3\n", "the limit is 10,000 features"),
        (",".join(["1"] * 20_000) + "\n", "the limit is 10,000 features"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_the_message_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    thousands = "a;b\n1,234;x\n2,500;y\n"
    assert read(thousands, decimal=",").X.a.tolist() == [1.234, 2.5]
    assert read(thousands, decimal=".").X.a.tolist() == [1234, 2500]
    assert read(thousands.replace(",", "."), decimal=",").X.a.tolist() == [1234, 2500]
    typo = with_cell("income", 3, "12O.5")
    assert read(typo, missing=["12O.5"]).X.income.isna().sum() == 1
    assert read(typo, categorical=["income"]).X.income.dtype == "category"
    assert list(read(typo, ignore=["2,CITY"]).X) == ["price", "weight"]
    assert read(with_cell("income", 3, "-999"), missing=["-999"]).X.income.isna().sum() == 1
    assert read(csv(index=True), keep=["1"]).X.shape == (30, 5)
    assert read(CLEAN, no_label=True).X.shape == (30, 5)
    assert read("1,2\n3,4\n", header=1).y.tolist() == [4]
    assert read("a,b\nя,1\nю,0\n".encode("cp1251"), encoding="cp1251").X.a.tolist() == ["я", "ю"]


@pytest.mark.parametrize("form", ["clean", "gzip", "parquet", "xlsx", "npz", "arff"])
@pytest.mark.parametrize("limit", ["MOST_CELLS", "MOST_BYTES"])
def test_every_format_keeps_the_limits(read, monkeypatch, form, limit):
    module, value = {"MOST_CELLS": (sheet, 100), "MOST_BYTES": (formats, 800)}[limit]
    is_binary = form in ("parquet", "npz")
    monkeypatch.setattr(module, limit if is_binary else limit.replace("_", "_TEXT_"), value)
    with pytest.raises(InputError, match="limit"):
        read(SAME[form]())


@pytest.mark.parametrize(
    ("form", "module", "extra"),
    [("parquet", "pyarrow.parquet", "parquet"), ("xlsx", "openpyxl", "excel")],
)
def test_a_missing_extra_is_named(read, monkeypatch, form, module, extra):
    content = SAME[form]()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"jaxbounds\[{extra}\]"):
        read(content)


def test_na_among_words_is_ambiguous_where_other_gaps_are_empty(read):
    content = "size,region\n" + "1.5,Asia\n,Europe\n2.5,NA\n" * 3
    with pytest.raises(InputError, match=r"line 4, .*--missing=NA .*--categorical 2"):
        read(content)
    assert set(read(content, missing=["NA"]).y) == {"Asia", "Europe"}
    assert set(read(content, categorical=["2"]).y) == {"Asia", "Europe", "NA"}


def test_the_numbers_of_vectors_count_towards_the_limit(read):
    with pytest.raises(InputError, match="the limit is 10,000 features"):
        read(pd.DataFrame({"e": [np.zeros(20_000)], "y": 1}).to_parquet(), ignore=["y"])


@pytest.mark.parametrize(
    ("last", "cause"),
    [({"id": range(30)}, "looks like an id"), ({"state": "seen"}, "holds the same")],
)
def test_an_id_or_a_remark_in_the_last_place_is_not_taken_for_the_label(read, last, cause):
    with pytest.raises(InputError, match=f"would be the label, but {cause}"):
        read(csv(TABLE.assign(**last)))
