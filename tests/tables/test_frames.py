"""Every kind of table gives the same features, or says why not."""

import datetime
import decimal
import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import jaxbounds as jb
from jaxbounds._tables.columns import Number, encoded, learn_encodings
from jaxbounds._tables.frames import as_labels, as_table, stacked

pytestmark = pytest.mark.filterwarnings("error")
KEY, RNG, N = jax.random.key(0), np.random.default_rng(0), 30
STEPS = RNG.integers(0, 900, N)
GAP = np.arange(N) % 7 == 3
TYPED = pa.table(
    {
        "size": pa.array(STEPS, mask=GAP),
        "when": pa.array(STEPS * 10**9, pa.timestamp("us", "Europe/Paris"), mask=GAP),
        "day": pa.array(STEPS.astype("datetime64[D]"), mask=GAP),
        "wait": pa.array(STEPS.astype("timedelta64[ms]"), mask=GAP),
        "time": pa.array([datetime.time(k // 60, k % 60) for k in STEPS], mask=GAP),
        "price": pa.array([decimal.Decimal(int(k)) / 100 for k in STEPS], mask=GAP),
        "flag": pa.array(STEPS > 400, mask=GAP),
        "zone": pa.array((STEPS % 2).astype(str), mask=GAP).dictionary_encode(),
        "town": pa.array(np.where(STEPS % 3, "Bonn", "Ulm"), mask=GAP),
    }
)
FORMS = {
    "arrow": lambda: TYPED,
    "pandas": TYPED.to_pandas,
    "pandas on arrow": lambda: TYPED.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(TYPED),
    "lazy polars": lambda: pl.DataFrame(TYPED).lazy(),
    "other units": lambda: pl.DataFrame(TYPED).with_columns(
        pl.col("when").dt.cast_time_unit("ms").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("wait").dt.cast_time_unit("ns"),
        pl.col("zone").cast(pl.Enum(["1", "0"])),
    ),
}


def learn_encoding(label, cells):
    return learn_encodings(pd.DataFrame({label: cells}))[0]


@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_features_of_the_plain_table(form):
    steps = np.where(GAP, np.nan, STEPS)
    plain = pd.DataFrame(dict.fromkeys(TYPED.column_names[:6], steps)).assign(
        flag=np.where(GAP, np.nan, STEPS > 400),
        zone=pd.Categorical(steps % 2),
        town=TYPED["town"].to_pylist(),
    )
    expected, found = jb.prepare(KEY, plain), jb.prepare(KEY, FORMS[form]())
    assert found.feature_map.names == expected.feature_map.names
    np.testing.assert_allclose(found.X, expected.X, atol=1e-9)
    np.testing.assert_allclose(found.feature_map(TYPED), expected.X, atol=1e-9)


def test_numbered_columns_are_matched_by_name_and_arrays_by_position():
    X = pd.DataFrame(RNG.normal(size=(N, 3)))
    for table in (X, X.to_numpy(), X[[2, 0, 1]]):
        prepared = jb.prepare(KEY, table)
        for form in (X, X[[2, 1, 0]], X[[1, 2, 0]].rename(columns=str), np.asarray(table)):
            np.testing.assert_array_equal(prepared.feature_map(form), prepared.X)
    with pytest.raises(ValueError, match=r"columns \[0, 1, 2\], got \[3, 2, 1\]"):
        jb.prepare(KEY, X).feature_map(X.set_axis([3, 2, 1], axis=1))


def test_rows_that_name_their_cells_are_matched_by_name():
    X = pd.DataFrame(RNG.normal(size=(N, 3)), columns=list("abc"))
    rows = [row[:: (-1) ** k] for k, (_, row) in enumerate(X.iterrows(), 1)]
    prepared = jb.prepare(KEY, X)
    for form in (rows, list(map(dict, rows))):
        np.testing.assert_array_equal(prepared.feature_map(form), prepared.X)


@pytest.mark.parametrize("codes", [["01", "02"], ["1.50", "2e3"], ["true", "FALSE"], ["07", "NA"]])
def test_codes_match_after_a_reader_has_guessed_their_type(codes):
    encoding = learn_encoding("code", pd.Series([*codes, "K", "L"] * 3))
    reread = pd.read_csv(io.StringIO("\n".join(["code", *codes])))["code"]
    assert encoding.encode(reread).sum() == 2
    np.testing.assert_array_equal(encoding.encode(reread), encoding.encode(pd.Series(codes)))


def test_mostly_unknown_categories_get_a_warning_unless_that_was_expected():
    few = learn_encoding("code", pd.Series(["01", "001", "K"] * 9))
    for unknown in ([1, 1, "K"], ["L", "M", "K"]):
        with pytest.warns(UserWarning, match="'code' has an unknown category in 2 of 3 rows"):
            encoded([few], pd.DataFrame({"code": unknown}))
    assert encoded([few], pd.DataFrame({"code": ["L", "K", "K"]})).sum() == 2
    many = learn_encoding("code", pd.Series([f"c{k // 2}" for k in range(900)]))
    assert not encoded([many], pd.DataFrame({"code": ["L", "M"]})).any()


def test_text_that_hardly_repeats_is_a_name_unless_it_is_declared():
    names = pd.Series([f"w{k % 57}" for k in range(60)])
    with pytest.warns(UserWarning, match="'who' holds text that hardly ever repeats"):
        assert learn_encoding("who", names).names == []
    assert len(learn_encoding("who", names.astype("category")).names) == 57


@pytest.mark.parametrize("gap", ["", "?", "NA", "n/a", "NULL", "#N/A", "<NA>", "nan"])
def test_frames_know_the_gaps_of_files(gap):
    assert learn_encoding("a", pd.Series(["x", gap, None])).categories == ("", "x")
    assert learn_encoding("a", pd.Series(["1", gap, "3"])).encode(pd.Series([gap])).item() == 2


@pytest.mark.parametrize("dtype", [float, int, str])
def test_a_masked_cell_is_a_gap(dtype):
    cells, mask = RNG.integers(99, size=(N, 2)), np.c_[GAP, GAP[::-1]]
    masked = np.ma.array(cells.astype(dtype), mask=mask)
    expected = jb.prepare(KEY, np.where(mask, np.nan, cells)).X
    for form in (masked, list(masked)):
        np.testing.assert_array_equal(jb.prepare(KEY, form).X, expected)
    np.testing.assert_array_equal(pd.isna(as_labels(masked[:, 0])), GAP)


@pytest.mark.parametrize("dtype", [">f8", ">i2", "float16", "longdouble", jnp.bfloat16, jnp.int4])
def test_any_type_of_number_is_read(dtype):
    cells = RNG.integers(7, size=(N, 2))
    typed, expected = cells.astype(dtype), jb.prepare(KEY, cells).X
    for form in (typed, list(typed), list(map(list, typed)), pd.DataFrame(typed)):
        np.testing.assert_array_equal(jb.prepare(KEY, form).X, expected)
    for form in (typed[:, 0], list(typed[:, 0]), pd.Series(typed[:, 0])):
        assert pd.Series(as_labels(form)).tolist() == cells[:, 0].tolist()


def test_sparse_rows_are_their_dense_form():
    rows = sparse.random(N, 4, 0.5, random_state=0)
    for form in (rows, sparse.csr_array(rows), pd.DataFrame.sparse.from_spmatrix(rows).fillna(0)):
        np.testing.assert_array_equal(jb.prepare(KEY, form).X, jb.prepare(KEY, rows.toarray()).X)


@pytest.mark.parametrize("offset", [10**15, 2**62, 2**70])
def test_large_integers_keep_their_differences(offset):
    expected = jb.prepare(KEY, np.where(GAP, np.nan, STEPS)[:, None]).X
    large = [None if gap else offset + int(step) for step, gap in zip(STEPS, GAP, strict=True)]
    forms = [[[x] for x in large], [[str(x or "")] for x in large]]
    if offset < 2**63:
        forms += [pl.DataFrame({"a": large}), pd.DataFrame({"a": pd.array(large)})]
    for form in forms:
        np.testing.assert_allclose(jb.prepare(KEY, form).X, expected, atol=1e-12)


def test_a_huge_cell_leaves_the_others_their_spread():
    cells = pd.Series([*RNG.normal(size=200), 1e30])
    features = learn_encoding("a", cells).encode(cells)[:, 0]
    assert features[:-1].std() > 0.5
    assert features[:-1].max() < features[-1] < 20


def test_a_column_of_vectors_is_an_embedding():
    E = np.where(GAP[:, None], np.nan, RNG.normal(size=(N, 3)))
    cells = [None if gap else row for row, gap in zip(E, GAP, strict=True)]
    lists = {"e": [row if row is None else row.tolist() for row in cells]}
    fixed = pl.DataFrame(lists, {"e": pl.Array(pl.Float64, 3)})
    for form in (pd.DataFrame({"e": cells}), pl.DataFrame(lists), pa.table(lists), fixed):
        prepared = jb.prepare(KEY, form)
        assert prepared.feature_map.names == ["e[0]", "e[1]", "e[2]", "intercept"]
        np.testing.assert_array_equal(prepared.X, jb.prepare(KEY, E).X)
        np.testing.assert_array_equal(prepared.feature_map(pd.DataFrame(lists)), prepared.X)


def test_a_declared_order_is_kept():
    levels, cells = ["low", "high"], ["high", "low"] * 9
    ordered = pd.DataFrame({"dose": pd.Categorical(cells, levels, ordered=True)})
    enum = pl.DataFrame({"dose": cells}, {"dose": pl.Enum(levels)})
    for form in (ordered, enum, pa.table(ordered)):
        table = stacked([pd.DataFrame({"dose": cells}), as_table("X", form)])
        assert learn_encodings(table)[0].order == ("low", "high")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([{"k": k} for k in range(N)], "holds text that hardly ever repeats"),
        ([None] * N, "is empty"),
        (np.arange(N), "looks like an id"),
    ],
)
def test_a_column_that_gives_no_feature_is_named(cells, cause):
    with pytest.warns(UserWarning, match=f"'user_id' {cause}"):
        prepared = jb.prepare(KEY, pd.DataFrame({"user_id": cells, "size": STEPS}))
    assert prepared.feature_map.names == ["size", "intercept"]


def test_dates_whose_order_no_row_shows_are_refused():
    with pytest.raises(ValueError, match="whether the day or the month comes first"):
        learn_encoding("day", pd.Series(["01/02/2024", "03/04/2024"]))


def test_an_encoding_without_a_notation_reads_only_plain_numbers():
    """Stored models have such encodings, and their certificates are about this reading."""
    with pytest.warns(UserWarning, match="2 of its cells are text"):
        found = Number("a", fill=7.0, spread=1.0).encode(pd.Series([" 2.5", "1,234", "$5", "NA"]))
    assert found[:, 0].tolist() == [2.5, 7, 7, 7]


@pytest.mark.parametrize("labels", [["b", "a", "b"], [2, 7, 2], [True, False, True]])
def test_labels_of_every_library(labels):
    series, arrow = pl.Series(labels), pa.chunked_array([labels])
    pandas = (pd.Series(labels, dtype=d) for d in ("category", pd.ArrowDtype(arrow.type)))
    for form in (labels, series, series.to_frame(), arrow, arrow.dictionary_encode(), *pandas):
        assert as_labels(form).ravel().tolist() == labels


def test_labels_may_be_a_list_of_numpy_scalars():
    assert set(as_labels(list(np.array([2, 7, 2])))) == {2, 7}


def test_indexes_that_disagree_are_refused():
    X = pd.DataFrame({"a": [1, 2, 3]}, index=[5, 6, 7])
    for y in (X.a[::-1], X.a.set_axis([6, 7, 8])):
        with pytest.raises(ValueError, match=r"different indexes. Pass y.loc\[X.index\]"):
            as_labels(y, X)
    with pytest.raises(ValueError, match="different indexes"):
        as_labels(X.a.reset_index(drop=True), X.set_axis([2, 0, 1]))
    for y in (X.a, X.a.reset_index(drop=True), [1, 2, 3]):
        assert as_labels(y, X).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (pl.DataFrame({"a": [[1, 2], [3]] * 9}), ValueError, "'a' holds vectors, but not all of"),
        (sparse.eye(10**6, format="csr"), ValueError, "it would take 8,000 GB"),
        (pa.table([[1] * 9] * 2, names=["a", "a"]), ValueError, "two columns called 'a'"),
    ],
)
def test_a_bad_frame_is_named(table, error, message):
    with pytest.raises(error, match=message):
        jb.prepare(KEY, table)


@pytest.mark.parametrize(
    ("cells", "other", "cause"),
    [
        (["1.5", "2.25"], "3,5", "other cells have a decimal point"),
        (["13.01.2024", "14.02.2024"], "2024-03-15", "other dates have the format %d.%m.%Y"),
    ],
)
def test_a_value_in_another_notation_is_no_gap(cells, other, cause):
    with pytest.raises(ValueError, match=f"'a' holds '{other}', but {cause}"):
        learn_encoding("a", pd.Series(cells)).encode(pd.Series([other]))


@pytest.mark.parametrize("start", ["2024-01-01", "1969-07-20 20:17:39.9999995"])
def test_dates_keep_their_nanoseconds(tmp_path, start):
    times = pd.Series(pd.Timestamp(start).as_unit("ns") + pd.to_timedelta(STEPS)).mask(GAP)
    expected = jb.prepare(KEY, np.where(GAP, np.nan, STEPS)[:, None]).X
    table = pd.DataFrame({"when": times})
    forms = [table, pl.DataFrame(table), table.astype(object), [[t] for t in times.to_numpy()]]
    forms.append(table.assign(when=times.dt.tz_localize("Asia/Tokyo")))
    forms.append(table.assign(when=times - times[0]).astype(object))
    for name, write in {"a.csv": pd.DataFrame.to_csv, "a.parquet": pd.DataFrame.to_parquet}.items():
        write(table.assign(label=STEPS % 2), tmp_path / name, index=False)
        forms.append(jb.read_table(tmp_path / name)[0])
    for form in [*forms, pd.read_csv(tmp_path / "a.csv")[["when"]]]:
        np.testing.assert_allclose(jb.prepare(KEY, form).X, expected, atol=1e-6)


@pytest.mark.parametrize("row", [0, 1, 2, N - 1])
def test_text_among_numbers_is_refused_as_in_a_file(tmp_path, row):
    table = pd.DataFrame({"size": STEPS, "label": STEPS % 2}, dtype=object)
    table.loc[row, "size"] = "12O"
    table.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="holds '12O'"):
        jb.read_table(tmp_path / "a.csv", header=1)
    with pytest.raises(ValueError, match="'size' holds '12O', but its other cells are numbers"):
        jb.prepare(KEY, table)
    assert "size" in jb.prepare(KEY, table.astype(str).replace("12O", "")).feature_map.names
    assert "size" not in jb.prepare(KEY, table.astype("category")).feature_map.names


def test_daily_periods_are_dates():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=N)})
    periods = days.assign(day=days.day.dt.to_period("D"))
    np.testing.assert_allclose(jb.prepare(KEY, periods).X, jb.prepare(KEY, days).X)
