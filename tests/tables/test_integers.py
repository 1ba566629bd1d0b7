"""Integers above 2⁵³ keep their digits, whatever holds them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxbounds._tables.columns import learn_encodings
from jaxbounds._tables.frames import as_labels, as_table
from tests.tables.samples import saved


def test_large_integers_of_an_arff_file_keep_their_digits(read):
    rows = "".join(f"{2**60 + k},{2**60 + k % 2}\n" for k in range(4))
    data = read(f"@relation r\n@attribute a integer\n@attribute b numeric\n@data\n{rows}1,?\n")
    assert [a - 2**60 for a in data.X.a] == [0, 1, 2, 3]
    assert [b - 2**60 for b in data.y] == [0, 1, 0, 1]


BASE = 2**60
STEPS = [[0, 7], [1, 5], [3, 6], [2, 4]]
ROWS = [[BASE + step for step in row] for row in STEPS]


def parquet(cells, kind):
    return saved(lambda file: pq.write_table(pa.table({"e": pa.array(cells, kind)}), file))


FILES = {
    "csv": lambda: "".join(f"{a},{b}\n" for a, b in ROWS),
    "libsvm": lambda: "".join(f"1 1:{a} 2:{b} # 1:0\n" for a, b in ROWS) + "0 3:0.5\n",
    "written vectors": lambda: "e,b\n" + "".join(f'"{row}",1\n' for row in ROWS),
    "vectors with a gap": lambda: parquet([*ROWS, [None, 1]], pa.list_(pa.int64())),
    "unsigned vectors": lambda: parquet(ROWS, pa.list_(pa.uint64(), 2)),
    "decimal vectors": lambda: parquet(ROWS, pa.list_(pa.decimal128(20))),
    "npz with floats": lambda: saved(lambda file: np.savez(file, X=ROWS, U=[[0.5, np.nan]])),
}


@pytest.mark.parametrize("form", FILES)
def test_files_keep_them(read, form):
    X = read(FILES[form](), no_label=True).X
    assert [[int(cell) - BASE for cell in row] for row in X.iloc[:4, :2].to_numpy()] == STEPS


def test_they_stay_beside_fractions_a_gap_and_another_file(read):
    data = read(
        f"a,y\n{BASE + 1},{BASE + 1}\n{BASE + 2},0.5\n", "a\n0.5\n", missing=[str(BASE + 2)]
    )
    assert (int(data.X.a[0]), int(data.y[0])) == (BASE + 1, BASE + 1)
    assert data.X.a.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: pd.DataFrame({"e": rows}),
        lambda rows: pd.DataFrame({"e": [*np.array(rows[:-1]), None]}),
        lambda rows: pd.DataFrame({"e": rows}).e,
        lambda rows: pl.DataFrame({"e": rows}),
        lambda rows: pa.table({"e": rows}),
    ],
)
def test_vectors_in_frames_keep_them(form):
    table = as_table("X", form([*ROWS, [None, BASE]]))
    assert [[int(cell) - BASE for cell in row] for row in table[:4].to_numpy()] == STEPS


def test_a_category_is_not_taken_for_the_next_integer():
    [encoding] = learn_encodings(pd.DataFrame({"c": pd.Categorical([BASE, 1])}))
    assert encoding.encode(pd.Series([BASE, BASE + 1])).sum(1).tolist() == [1, 0]


@pytest.mark.parametrize("form", [list, lambda c: pl.Series(c, dtype=pl.Int128)])
def test_labels_and_values_of_other_types_keep_them(form):
    cells = form(np.array(ROWS)[:, 0])
    assert [int(cell) - BASE for cell in as_labels(cells)] == [0, 1, 3, 2]
    column = as_table("X", pd.DataFrame({"e": [[cell] for cell in cells]})).iloc[:, 0]
    assert [int(cell) - BASE for cell in column] == [0, 1, 3, 2]


def test_a_kept_column_keeps_them(read):
    assert int(read(FILES["csv"](), keep=["1"]).X.iloc[1, 0]) == BASE + 1
