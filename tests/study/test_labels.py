"""Labels and cells of any type, and what the default learner makes of them."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import jaxbounds as jb
from jaxbounds.sklearn import CertifiedClassifier, ManifoldClassifier
from tests.study.samples import clouds, true_error

KEY = jax.random.key(0)
(X, Y), (U, _) = clouds(0, 250), clouds(1, 100)
pytestmark = pytest.mark.filterwarnings("error")


def holdout(X, y, **options):
    return jb.compare(KEY, X, y, methods="holdout", **options)


@pytest.mark.parametrize("names", [(2**53, 2**53 + 1, 1.0), (2**63 + 1, 2**63 + 2, -2)])
def test_large_integers_stay_classes_of_their_own(names):
    y = [names[k] for k in X.argmax(1)]
    for model in (holdout(X, y).best, CertifiedClassifier().fit(X, y)):
        assert model.predict(9 * np.eye(3)).tolist() == list(names)


def test_large_real_labels_keep_their_digits():
    y = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(100, size=250)
    for entry in jb.compare(KEY, X, y, clip=100.0).values():
        errors = [min(abs(int(f) - int(t)), 100) for f, t in zip(entry.predict(X), y, strict=True)]
        assert entry.risk > np.mean(errors)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, ">f8", np.longdouble, ">i2"])
def test_any_number_type_is_read(dtype):
    plain = (4 * X).round()
    typed, y = plain.astype(dtype), (Y > 0).astype(dtype)
    assert holdout(typed, y).best.risk == holdout(plain, Y).best.risk
    assert holdout(plain, typed[:, 0], clip=1.0).best.risk < 0.05
    assert CertifiedClassifier().fit(typed, y).score(typed, Y > 0) > 0.9


def test_sparse_rows_give_what_dense_ones_do():
    rows = np.where(abs(X) > 1, X, 0)
    dense, found = holdout(rows, Y).best, holdout(sparse.csr_array(rows), Y).best
    np.testing.assert_allclose(found.beta, dense.beta)
    np.testing.assert_array_equal(found.predict(sparse.coo_matrix(rows)), dense.predict(rows))


@pytest.mark.parametrize("unlabeled", [None, U], ids=["alone", "unlabeled"])
@pytest.mark.parametrize("size", [1e9, 1e300])
def test_a_few_huge_cells_do_not_spoil_the_model(size, unlabeled):
    rows, prepared = X.copy(), jb.prepare(KEY, X)
    rows[[prepared.first[0], prepared.second[0]], 0] = size
    entry = holdout(rows, Y, unlabeled=unlabeled).best
    assert true_error(entry) < min(entry.risk, 0.09)


def test_a_huge_real_label_does_not_spoil_the_model():
    y = X[:, 0].copy()
    y[jb.prepare(KEY, X).first[0]] = 1e30
    assert holdout(X, y, clip=1.0).best.risk < 0.1


def test_minus_one_is_a_class_where_that_is_clear():
    y = X.argmax(1) - 1
    for labels in (pd.Series(y, dtype="category"), np.where(y == 1, -2, y)):
        assert -1 in holdout(X, labels).best.classes


def test_signs_follow_declared_orders():
    def ordered(flags):
        return pd.Categorical(np.where(flags, "high", "low"), ["low", "high"], ordered=True)

    options, y = {"signs": {"dose": +1}}, pd.Series(ordered(Y > 0))
    assert holdout(pd.DataFrame({"dose": ordered(X[:, 0] > 0)}), Y, **options).best.risk < 0.15
    frame = pd.DataFrame({"dose": X[:, 0]})
    model = CertifiedClassifier(**options).fit(frame, y)
    assert model.certificate_.risk < 0.15 and model.classes_.tolist() == ["high", "low"]
    np.testing.assert_array_equal(model.decision_function(frame) > 0, model.predict(frame) == "low")


def test_labels_stay_text_in_a_terminal():
    report = holdout(X, np.where(Y > 0, "\x1b[2Jill", "we\nll"), balanced=True)
    for text in (str(report), str(report.best)):
        assert "\x1b" not in text and r"we\nll" in text


def test_the_randomized_classifier_draws_anew_unless_it_gets_a_key():
    entry = jb.compare(KEY, X[:, :1], Y, methods="pac_bayes_gibbs").best
    zero, one = entry.feature_map([[0.0], [1.0]]) @ entry.beta
    boundary = np.full((100, 1), zero / (zero - one))
    assert (entry.predict(boundary) != entry.predict(boundary)).any()
    np.testing.assert_array_equal(*(entry.predict(boundary, key=KEY) for _ in range(2)))


def test_the_report_says_how_many_more_rows_would_halve_the_gap():
    report = holdout(X, Y)
    more = int(str(report).split("About ")[1].split()[0])
    risk, error, n = report.best.risk, report.best.certificate.empirical, 150 + more
    halved = stats.beta.ppf(0.95, error * n + 1, n - error * n) - error
    assert halved == pytest.approx((risk - error) / 2, rel=0.15)
    assert "About" not in str(holdout(*clouds(0, 5000)))


@pytest.mark.parametrize(
    ("n", "p", "classes", "spread"), [(40, 100, 8, 0.5), (600, 2, 8, 4.0), (1000, 30, 150, 2.0)]
)
def test_the_default_learner_keeps_up_with_logistic_regression(n, p, classes, spread):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=n + 2000)
    rows = spread * random.normal(size=(classes, p))[y] + random.normal(size=(len(y), p))
    report = holdout(rows[:n], y[:n])
    first = report.preparation.first
    with warnings.catch_warnings(action="ignore"):
        rival = LogisticRegression(C=100, max_iter=2000).fit(rows[first], y[first])
    ours, theirs = (np.mean(one.predict(rows[n:]) != y[n:]) for one in (report.best, rival))
    assert ours < theirs + 0.02


ROWS = np.random.default_rng(0).normal(size=(120, 3))
IS_HIGH = ROWS[:, 0] > 0


@pytest.mark.parametrize("form", [pd.array, lambda y: np.array(y, "datetime64[ns]")])
def test_estimators_keep_large_labels_apart(form):
    y = form((2**60 + IS_HIGH).tolist())
    assert CertifiedClassifier(GaussianNB()).fit(ROWS, y).certificate_.risk < 0.25
    assert len(ManifoldClassifier().fit(ROWS, y).classes_) == 2


def test_the_mark_for_no_label_is_no_class_of_a_semi_supervised_estimator():
    y = np.where(np.arange(120) % 3, np.where(IS_HIGH, "high", "low"), "-1")
    model = CertifiedClassifier(ManifoldClassifier())
    assert model.fit(ROWS, y).classes_.tolist() == ["high", "low"]
    with pytest.raises(ValueError, match="only one class"):
        model.fit(ROWS, np.where(IS_HIGH, 0, -1))


@pytest.mark.parametrize("model", [CertifiedClassifier(GaussianNB()), ManifoldClassifier()])
def test_estimators_refuse_numbered_columns_in_another_order(model):
    table = pd.DataFrame(ROWS)
    assert model.fit(table, IS_HIGH).score(ROWS, IS_HIGH) > 0.85
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="Feature 0 is 0 in the training rows, but 2 in X"):
            method(table[[2, 1, 0]])
