"""A file of new rows gets the features that the same rows had in training."""

import io
from argparse import Namespace

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbounds as jb
from jaxbounds._cli import inputs
from jaxbounds._tables.sheet import InputError

pytestmark = pytest.mark.filterwarnings("error")
KEY, RNG, N = jax.random.key(0), np.random.default_rng(0), 40
TABLE = pd.DataFrame(
    {
        "id": np.arange(1, N + 1),
        "class": RNG.choice(["p", "n"], N),
        "day": pd.date_range("2024-01-02", periods=N, freq="9D"),
        "size": [1.234, -999, *RNG.uniform(1, 9, N - 2).round(2)],
        "town": RNG.choice(["Köln", "Ulm", "?"], N),
        "smokes": RNG.random(N) < 0.5,
    }
)
GERMAN = {"index": False, "sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}


@pytest.fixture
def features(tmp_path):
    def features(feature_map, content, **options):
        (tmp_path / "new").write_bytes(content.encode() if isinstance(content, str) else content)
        return feature_map(inputs.read_rows(tmp_path / "new", Namespace(**options), feature_map)[0])

    return features


def trained(data):
    prepared = jb.prepare(KEY, data.X)
    return inputs.with_notation(prepared.feature_map, data), prepared.X


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("dropped", [[], ["class"], ["id", "class"]])
def test_a_model_from_a_file_remembers_its_notation_and_layout(read, features, header, dropped):
    content = TABLE.to_csv(header=header, **GERMAN)
    feature_map, X = trained(read(content, label="2", missing=["-999"]))
    table = TABLE.drop(columns=dropped)
    # By themselves, these rows show neither the decimal mark nor the order of day and month.
    for rows, named in [(1, header), (2, False)]:
        found = features(feature_map, table[:rows].to_csv(header=named, **GERMAN))
        np.testing.assert_array_equal(found, X[:rows])
    np.testing.assert_allclose(features(feature_map, table.to_csv(index=False, header=header)), X)
    np.testing.assert_allclose(feature_map(TABLE.iloc[:, 2:].to_numpy()), X)


def test_a_model_from_a_frame_reads_the_file_of_that_frame(features):
    prepared = jb.prepare(KEY, TABLE.iloc[:, 2:])
    for content in (TABLE.iloc[:, ::-1].to_csv(), TABLE.to_csv(**GERMAN), TABLE.to_parquet()):
        np.testing.assert_allclose(features(prepared.feature_map, content), prepared.X)
    bare = TABLE.iloc[:, 1:].to_csv(index=False, header=False)
    np.testing.assert_allclose(features(prepared.feature_map, bare, label="1"), prepared.X)
    for content, message in [
        (bare, "5 columns for 4 features"),
        (TABLE.drop(columns="town").to_csv(), "lacks the column town"),
        (TABLE.to_csv().replace("-999", "x"), r"line 3, column 5 \(size\) holds 'x.0'"),
    ]:
        with pytest.raises(InputError, match=message):
            features(prepared.feature_map, content)


def test_a_header_above_a_row_of_text_is_no_row(features):
    prepared = jb.prepare(KEY, TABLE[["class", "town"]])
    found = features(prepared.feature_map, TABLE[["class", "town"]][:1].to_csv(index=False))
    np.testing.assert_array_equal(found, prepared.X[:1])


@pytest.mark.parametrize("row", [0, 5, N - 1])
@pytest.mark.parametrize("columns", [["who", "size", "town"], ["town", "size"], ["size"]])
def test_a_record_of_gaps_keeps_its_place(features, row, columns):
    table = TABLE.assign(who=[f"P{k}" for k in range(N)])[columns]
    used = [name for name in columns if name != "who"]
    feature_map = jb.prepare(KEY, table[used]).feature_map
    table.loc[row, used] = None
    workbook = io.BytesIO()
    table.to_excel(workbook, index=False)
    contents = [table.to_csv(index=False), table.to_csv(index=False) + "\n\n"]
    if row == N - 1 and len(columns) == 2:
        with pytest.raises(InputError, match="line 41 could be a record of gaps, or the end"):
            features(feature_map, contents[0])
        contents = [table.to_csv(index=False, na_rep="?")]
    if row < N - 1:
        contents += [workbook.getvalue(), table.to_csv(index=False).replace('""', "")]
    for content in contents:
        np.testing.assert_array_equal(features(feature_map, content), feature_map(table[used]))


def test_what_is_no_record_is_skipped_and_what_may_be_one_is_refused(features):
    table = TABLE[["class", "size", "town"]]
    prepared = jb.prepare(KEY, table)
    header, _, body = table.to_csv(index=False).partition("\n")
    content = f"Ward 3,,\n{header}\n,kg,\n{body},,\nSource: the ward,,\n"
    np.testing.assert_array_equal(features(prepared.feature_map, content), prepared.X)
    padded = TABLE[["id", *table]].to_csv(index=False) + ",,,\n" * 2
    np.testing.assert_array_equal(features(prepared.feature_map, padded), prepared.X)
    for content, message in [
        (f"{header}\n,-,-\n{body}", "line 2 could be units or a record"),
        (f"{header}\np,kg,Ulm\n{body}", "line 2"),
        (f"Patients,,\n{body}", "line 1 could be a title or a record"),
    ]:
        with pytest.raises(InputError, match=message):
            features(prepared.feature_map, content)
    assert len(features(prepared.feature_map, f"{header}\n,-,-\n{body}", header=1)) == N + 1


def test_sparse_rows_need_not_mention_every_feature(read, features):
    data = read("".join(f"{k % 2} 1:{k} 2:{k % 5} 3:{k % 3}\n" for k in range(N)))
    for feature_map in (trained(data)[0], jb.prepare(KEY, data.X.to_numpy()).feature_map):
        np.testing.assert_array_equal(features(feature_map, "1 2:4\n"), feature_map([[0, 4, 0]]))


def test_a_known_category_is_neither_a_total_nor_a_footnote(features):
    table = pd.DataFrame({"grade": ["good", "average", "very poor"] * 10, "a": 1.5, "b": 2.5})
    feature_map = jb.prepare(KEY, table).feature_map
    for last, count in [("average,1,2", 2), ("very poor,,", 2), ("Total,1,2", 1)]:
        assert len(features(feature_map, f"grade,a,b\ngood,1,2\n{last}\n")) == count
    with pytest.raises(InputError, match="line 3 has 1 cells"):
        features(feature_map, "grade,a,b\ngood,1,2\naverage\ngood,1,2\n")
