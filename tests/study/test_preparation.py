import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import jaxbounds as jb

KEY = jax.random.key(0)
pytestmark = pytest.mark.filterwarnings("error")


def people(n, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "colour": random.choice(["red", "blue", None], n),
            "age": np.where(random.random(n) < 0.1, np.nan, random.normal(40, 10, n)),
            "income": random.lognormal(10, 1, n),
        }
    )


@pytest.mark.parametrize("features", ["linear", "rbf", "manifold"])
@pytest.mark.parametrize(("unlabeled_rows", "counted"), [(0, 60), (10, 70), (50, 100)])
def test_counted_rows_do_not_shape_the_feature_map(features, unlabeled_rows, counted):
    X, probe = people(100), people(30, seed=2)
    unlabeled = people(unlabeled_rows, seed=1) if unlabeled_rows else None
    before = jb.prepare(KEY, X, unlabeled=unlabeled, features=features)
    assert len(before.counted) == counted
    changed = X.copy()
    changed.loc[before.counted, "age"] = 1e6 + before.counted
    changed.loc[before.counted, ["colour", "income"]] = ["green", np.nan]
    after = jb.prepare(KEY, changed, unlabeled=unlabeled, features=features)
    np.testing.assert_array_equal(after.feature_map(probe), before.feature_map(probe))
    np.testing.assert_array_equal(after.U, before.U)
    np.testing.assert_array_equal(after.counted, before.counted)


def test_the_split_is_a_shuffle_and_the_second_part_is_counted():
    prepared = jb.prepare(KEY, people(100), unlabeled=people(10, seed=1))
    assert sorted([*prepared.first, *prepared.second]) == list(range(100))
    assert set(prepared.second) < set(prepared.counted)
    assert prepared.first.max() > 50 > prepared.second.min()
    assert set(jb.prepare(jax.random.key(1), people(100)).first) != set(prepared.first)
    np.testing.assert_array_equal(
        jb.prepare(jax.random.PRNGKey(0), people(100)).first, prepared.first
    )


@pytest.mark.parametrize("features", ["linear", "rbf", "manifold"])
def test_features_are_centred_with_a_mean_squared_norm_of_one(features):
    U = jb.prepare(KEY, people(50), unlabeled=people(80, seed=1), features=features).U
    np.testing.assert_allclose(U[:, :-1].mean(0), 0, atol=1e-9)
    assert np.square(U[:, :-1]).sum(1).mean() == pytest.approx(1)
    assert (U[:, -1] == 1).all()


def test_rbf_features_reproduce_the_kernel():
    X, U = np.random.default_rng(0).normal(size=(2, 40, 3))
    mapped = jb.prepare(KEY, X, unlabeled=U, features="rbf", intercept=False).U
    scaled = U / U.std(0)
    width = np.median(pdist(scaled, "sqeuclidean"))
    kernel = np.exp(-cdist(scaled, scaled, "sqeuclidean") / width)
    np.testing.assert_allclose(mapped @ mapped.T, kernel, atol=1e-6)


def test_gaps_get_the_median_and_units_do_not_matter():
    X, U = people(50), people(80, seed=1)
    feature_map = jb.prepare(KEY, X, unlabeled=U).feature_map
    np.testing.assert_allclose(feature_map(X), feature_map(X.fillna({"age": U.age.median()})))
    for factor in (1e-200, 1e200):
        X2, U2 = (t.assign(income=t.income * factor) for t in (X, U))
        np.testing.assert_allclose(jb.prepare(KEY, X2, unlabeled=U2).X, feature_map(X), atol=1e-12)


def test_every_form_of_a_table_gives_the_same_features():
    X = people(50)
    prepared = jb.prepare(KEY, X)
    feature_map = pickle.loads(pickle.dumps(prepared.feature_map))
    assert feature_map.names == [
        "colour=",
        "colour=blue",
        "colour=red",
        "age",
        "income",
        "intercept",
    ]
    as_text = X.map(str).where(X.notna(), "?")
    for form in (X.iloc[:, ::-1], X.to_numpy(), X.to_numpy().tolist(), as_text, X.convert_dtypes()):
        np.testing.assert_allclose(feature_map(form), prepared.X)
    np.testing.assert_allclose(jb.prepare(KEY, as_text).X, prepared.X)


def test_odd_columns():
    n = 400
    X = pd.DataFrame(
        {
            "id": [f"row {i}" for i in range(n)],
            "constant": 0.1,
            "empty": np.nan,
            "flag": np.arange(n) % 2 == 0,
            "day": pd.date_range("2020-01-01", periods=n, tz="UTC"),
            "zone": pd.Categorical(np.arange(n) % 2, categories=[0, 1, 7]),
        }
    )
    with pytest.warns(UserWarning, match="'id' .* 'empty' is empty"):
        prepared = jb.prepare(KEY, X)
    names = ["constant", "flag", "day", "zone=0", "zone=1", "intercept"]
    assert prepared.feature_map.names == names
    assert not prepared.X[:, 0].any()
    assert (np.diff(prepared.X[:, 2]) > 0).all()
    np.testing.assert_array_equal(prepared.feature_map(X.astype({"zone": float})), prepared.X)


@pytest.mark.parametrize("code", [2, 7], ids=["known code", "new code"])
@pytest.mark.parametrize("dtype", ["category", int])
@pytest.mark.parametrize("unlabeled_rows", [6, 60])
def test_numbered_categories_stay_so_whatever_the_other_rows_hold(code, dtype, unlabeled_rows):
    codes = np.arange(100) % 3
    U = pd.DataFrame({"zone": codes[:unlabeled_rows]}).astype(dtype)
    codes[jb.prepare(KEY, people(100)).second[0]] = code
    prepared = jb.prepare(KEY, pd.DataFrame({"zone": pd.Categorical(codes)}), unlabeled=U)
    assert prepared.feature_map.names == ["zone=0", "zone=1", "zone=2", "intercept"]


def test_dates_are_numbers_also_as_python_objects():
    days = pd.Series(pd.date_range("2020-01-01", periods=50)).mask(np.arange(50) == 3)
    days = days.astype("datetime64[s]")
    days[7] = pd.Timestamp("9999-12-31")
    X = pd.DataFrame({"day": days, "wait": days - days[0]})
    prepared = jb.prepare(KEY, X)
    for form in (X.astype(object), X.assign(day=days.dt.date)):
        np.testing.assert_allclose(prepared.feature_map(form), prepared.X)
        np.testing.assert_allclose(jb.prepare(KEY, form).X, prepared.X)


def test_a_typo_turns_no_numbers_into_categories():
    U = people(80, seed=1).astype({"income": object})
    U.loc[3, "income"] = "1O0"
    with pytest.raises(ValueError, match="holds '1O0', but its other cells are numbers"):
        jb.prepare(KEY, people(50), unlabeled=U)


def test_copied_rows_are_noticed_and_chance_repeats_are_not():
    X = people(100)
    for copy in (X, X[:30], pd.concat([people(500, seed=1), X])):
        with pytest.warns(UserWarning, match="unlabeled repeats"):
            jb.prepare(KEY, X, unlabeled=copy)
    for bits in range(4, 11):
        X, U = np.random.default_rng(bits).integers(2, size=(2, 200, bits))
        jb.prepare(KEY, X, unlabeled=U)
        with pytest.warns(UserWarning, match="unlabeled repeats"):
            jb.prepare(KEY, X, unlabeled=X)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": people(4)}, ValueError, "too few rows to split"),
        ({"X": np.ones(9)}, ValueError, "X must be a table"),
        ({"X": [[1, 2], [3]]}, ValueError, "(the same|one) length"),
        ({"X": np.ones((9, 0))}, ValueError, "at least one row and one column"),
        ({"X": np.full((9, 2), np.inf)}, ValueError, "Column 0 must be finite"),
        ({"X": np.ones((9, 2), complex)}, TypeError, "complex"),
        ({"X": people(9)[["age", "age"]]}, ValueError, "two columns called 'age'"),
        ({"X": [[f"row {i}"] for i in range(400)]}, ValueError, "no usable column"),
        ({"unlabeled": np.ones((9, 2))}, ValueError, "unlabeled must have the 3 columns"),
        ({"unlabeled": people(9).drop(columns="age")}, ValueError, r"lacks \['age'\]"),
        ({"features": "cubic"}, ValueError, "features must be"),
        ({"key": 0}, TypeError, "jax.random.key"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message), warnings.catch_warnings(action="ignore"):
        jb.prepare(**{"key": KEY, "X": people(20), **change})
